"""The parts of the speed benchmark that show how `sync`, appends and `export` grow."""

import numpy as np

import featurestore as fs
from workspace import featurestore, header, row

MODEL = "ViT-B-32/openai"


def _import(space, store, name, rows, **options):
    vectors = np.random.default_rng(rows.start).normal(size=(len(rows), 512)).astype(np.float32)
    np.savez(space.work / "rows.npz", ids=[f"photos/{number:07}.jpg" for number in rows], vectors=vectors)
    fs.import_vectors(store, space.work / "rows.npz", name=name, model=MODEL, **options)


def _megabytes(*folders):
    return sum(file.stat().st_size for folder in folders for file in folder.rglob("*") if file.is_file()) / 1e6


def sync(space):
    """Datasets of 20 rows each, into a new store."""
    store, times = fs.Store(space.fresh("many.zarr")), {}
    for number in range(500):
        _import(space, store, f"set-{number}", range(20 * number, 20 * number + 20))
        if number + 1 in (125, 500):
            for target in ("copy.zarr", "copy.h5"):
                (space.work / "copy.h5").unlink(missing_ok=True)
                times[target, number + 1] = featurestore("sync", store.address, space.fresh(target)).seconds
    header("Into", "125 datasets, s", "500 datasets, s", "Ratio")
    for target in ("copy.zarr", "copy.h5"):
        row(target, times[target, 125], times[target, 500], times[target, 500] / times[target, 125])


def appends(space):
    """Ten rows at a time."""
    store = fs.Store(folder := space.fresh("appended.zarr"))
    header("Appends", "History, MB", "Vectors, MB", "One more, s")
    for number in range(2000):
        _import(space, store, "set", range(10 * number, 10 * number + 10), append=True)
        if number + 1 in (500, 2000):
            sizes = _megabytes(folder / "datasets", folder / "versions"), _megabytes(folder / "cache")
            again = ["import", folder, space.work / "rows.npz", "--name", "set", "--append"]
            row(number + 1, *sizes, featurestore(*again).seconds)


def exports(space):
    store = fs.Store(space.fresh("exported.zarr"))
    for start in range(0, 1_000_000, 250_000):
        _import(space, store, "set", range(start, start + 250_000), append=True)
    header("A million rows to", "s", "GB")
    for suffix in (".npz", ".h5", ".zarr", ".parquet"):
        out = space.fresh(f"out{suffix}")
        run = featurestore("export", store.address, "set", out)
        row(suffix, run.seconds, run.gigabytes)
        space.fresh(out.name) if out.is_dir() else out.unlink()
