"""Mending names every loss, rolls nothing back, and exposes nothing sound to a prune."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import featurestore as fs
from fakes import CONCEPTS, random_vectors
from featurestore.errors import FeaturestoreError
from stores import folder, import_rows, paths, spoil


@pytest.fixture(params=["store.zarr", "store.h5"])
def local(request):
    return request.param


def stored_vectors(address):
    return fs.info(address).cache["imported"].vectors


def assert_holds(address, rows, name="set"):
    np.testing.assert_allclose(fs.read(address, name).vectors, random_vectors(rows), atol=1e-6)


@pytest.mark.parametrize("sizes", [[150], [100, 150]])
@pytest.mark.parametrize("append", [False, True])
def test_lost_rows_are_named_and_their_vectors_kept(local, cli, sizes, append):
    for start, size in zip([0, *sizes], sizes, strict=False):
        old = paths(local, "datasets/set/rows/") if start else []
        rows = range(start if append else 0, size)
        newest = import_rows(local, rows, append=append).version
    spoil(local, next(path for path in paths(local, "datasets/set/rows/") if path not in old))
    for _ in range(2):
        done = cli("verify", local, "--mend")
        assert (done.status, newest in done.out, "is whole" in done.out) == (1, True, False)
    with pytest.raises(FeaturestoreError):
        fs.read(local, "set")
    fs.compact(local, prune=True, grace="0")
    assert stored_vectors(local) == 150

    assert import_rows(local, rows, append=append).version == newest
    assert_holds(local, 150)
    assert fs.verify(local).ok


def test_an_append_does_not_paper_over_lost_rows(local):
    import_rows(local, range(50))
    spoil(local, *paths(local, "datasets/set/rows/"))
    fs.verify(local, mend=True)
    with pytest.raises(FeaturestoreError, match=r"lost.*--force"):
        import_rows(local, range(50, 60), append=True)
    assert "lost" in " ".join(import_rows(local, range(50, 60), append=True, force=True).notices)
    assert fs.verify(local).ok


@pytest.mark.parametrize("at", [0.05, 0.3, 0.5, 0.9])
def test_a_flipped_bit_in_a_marker_costs_nothing(local, at):
    import_rows(local, range(3000))
    spoil(local, *paths(local, "markers/"), at=at)
    assert fs.verify(local, mend=True).ok
    assert paths(local, "quarantine/markers/")
    fs.compact(local, prune=True, grace="0")
    assert_holds(local, 3000)


@pytest.mark.parametrize("how", ["bytes", "all"])
def test_the_chunks_of_a_ruined_marker_are_kept(local, how):
    import_rows(local, range(3000))
    chunks = paths(local, "cache/imported/")
    spoil(local, *paths(local, "markers/"), how)
    assert not fs.verify(local, mend=True).ok
    fs.compact(local, prune=True, grace="0")
    assert paths(local, "cache/imported/") == chunks

    import_rows(local, range(3000))
    fs.compact(local, prune=True, grace="0", quarantine=True)
    assert (paths(local, "quarantine/"), len(paths(local, "cache/imported/"))) == ([], len(chunks))
    assert_holds(local, 3000)


@pytest.mark.parametrize("how", ["bit", "bytes", "all"])
def test_a_damaged_middle_version_leaves_the_rest_as_it_was(local, how):
    first, middle, last = (import_rows(local, rows, force=True).version for rows in (range(9), range(9, 40), range(20)))
    spoil(local, f"versions/set/{middle}.json", how)
    mended = fs.verify(local, mend=True)
    assert (mended.ok, middle in str(mended.to_dict())) == (how == "bit", True)
    fs.compact(local, prune=True, grace="0")
    assert stored_vectors(local) == 40
    assert [(dataset.version, dataset.conflict) for dataset in fs.info(local).datasets] == [(last, False)]
    assert_holds(local, 9, f"set@{first}")
    assert_holds(local, 20)
    assert fs.verify(local).ok


def test_a_ruined_newest_version_is_no_silent_rollback(local):
    import_rows(local, range(9))
    newest = import_rows(local, range(20)).version
    fs.sync(local, "backup")
    spoil(local, f"versions/set/{newest}.json", "all")
    assert not fs.verify(local, mend=True).ok
    with pytest.raises(FeaturestoreError, match=f"{newest}.*lost"):
        fs.read(local, "set")
    fs.sync("backup", local)
    assert_holds(local, 20)
    assert fs.verify(local).ok


@pytest.mark.parametrize("gone", ["markers/imported/", "versions/set/"])
def test_a_prune_takes_nothing_that_a_deleted_record_stood_for(gone):
    first = import_rows("store", range(9)).version
    marker = paths("store", "markers/")[0]
    import_rows("store", range(9, 20), force=True)
    Path("store", marker if gone.startswith("markers") else f"{gone}{first}.json").unlink()
    before = paths("store")
    assert "verify" in " ".join(fs.compact("store", prune=True, grace="0").notices)
    assert {path for path in before if not path.startswith(("cache/", "markers/"))} <= set(paths("store"))
    chunks = [Path("store", path) for path in paths("store") if "/vectors/c/" in path]
    assert sum(chunk.stat().st_size for chunk in chunks) == random_vectors(20).nbytes


@pytest.mark.parametrize("start", ["encoder/", "setups/", "format/"])
def test_a_flipped_bit_in_an_irreplaceable_record_is_put_right(store, start):
    expected = fs.score(store, "photos", concepts=CONCEPTS, save="ours").methods
    spoil("store.zarr", *paths("store.zarr", start), at=0.12)
    with pytest.raises(FeaturestoreError):
        fs.score("store.zarr", "photos", setup="ours")
    assert fs.verify("store.zarr", mend=True).ok
    assert fs.score("store.zarr", "photos", setup="ours").methods == expected


def test_problems_have_a_kind(store):
    Path("store.zarr", paths("store.zarr", "cache/images/")[1]).unlink()
    spoil("store.zarr", *paths("store.zarr", "datasets/photos/sources/"))
    assert {problem["kind"] for problem in fs.verify(store).to_dict()["problems"]} >= {"missing", "altered"}


def test_an_import_that_fills_a_gap_follows_the_version_that_it_made_whole(local):
    import_rows(local, range(200))
    [part] = [
        p
        for p in paths(local, "datasets/")
        if pq.read_metadata(pa.BufferReader(fs.Store(local).objects.read(p))).num_rows == 64
    ]
    appended = import_rows(local, range(200, 250), append=True).version
    spoil(local, part)
    fs.verify(local, mend=True)
    assert f"set@{appended}" in " ".join(import_rows(local, range(200)).notices)
    assert_holds(local, 250, f"set@{appended}")


@pytest.mark.parametrize("how", ["bytes", "all"])
def test_two_ruined_versions_in_a_row(how):
    versions = [import_rows("store", range(rows)).version for rows in (5, 6, 7, 8)]
    for version in versions[1:3]:
        spoil("store", f"versions/set/{version}.json", how)
    assert len(fs.verify("store", mend=True).lost) == 2
    assert_holds("store", 8)


def test_a_ruined_version_is_made_again_with_its_layout(empty):
    files = {"batch0/1.png": 1, "batch1/2.png": 2}
    fs.embed(empty, folder("set", files), name="set", labels={"id": list(files), "label": ["a", "b"]})
    newest = fs.embed(empty, folder("set", files | {"batch0/3.png": 3}), name="set").version
    spoil("store.zarr", f"versions/set/{newest}.json", "all")
    fs.verify(empty, mend=True)
    assert fs.embed(empty, "set", name="set").version == newest


def test_damaged_zarr_metadata_is_mended(local):
    import_rows(local, range(9))
    spoil(local, "cache/zarr.json")
    if local.endswith(".h5"):
        Path(local).write_bytes(Path(local).read_bytes().replace(b"chunk_grid", b"chunk_grie"))
    assert "cache/zarr.json" in [problem.path for problem in fs.verify(local).problems]
    import_rows(local, range(10))
    assert fs.verify(local, mend=True).ok
    assert_holds(local, 10)


def test_a_pruned_dataset_comes_back_from_a_copy(local):
    version = import_rows(local, range(9)).version
    fs.sync(local, "backup")
    fs.remove(local, "set")
    fs.compact(local, prune=True, grace="0")
    assert "--history" in " ".join(fs.sync("backup", local).notices)
    fs.sync("backup", local, history=True)
    fs.settle(local, f"set@{version}")
    assert_holds(local, 9)
