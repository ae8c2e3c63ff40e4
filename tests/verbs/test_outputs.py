"""No output replaces an input, or a file that holds more than it would."""

import os
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr

import featurestore as fs
from fakes import CONCEPTS, random_vectors, write
from featurestore.errors import FeaturestoreError
from stores import import_rows

SUFFIXES = [".npz", ".h5", ".zarr", ".parquet"]
SCORING = ["store.zarr", "photos", "--concepts", "concepts.json"]


def content(path):
    return {file: file.read_bytes() for file in [Path(path), *Path(path).rglob("*")] if file.is_file()}


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_export_spares_a_file_that_holds_other_data(suffix):
    ids, vectors, more, file = np.array(["0", "1", "2"]), random_vectors(3), np.eye(3), f"mine{suffix}"
    if suffix == ".npz":
        np.savez(file, ids=ids, vectors=vectors, logits=more)
    elif suffix == ".parquet":
        pq.write_table(pa.table({"id": ids, "vector": vectors.tolist(), "logits": more.tolist()}), file)
    elif suffix == ".zarr":
        zarr.save_group(file, vectors=vectors, logits=more)
    else:
        with h5py.File(file, "w") as opened:
            opened["vectors"], opened["more/logits"] = vectors, more
    fs.import_vectors("store", file, name="set", model="any/model")
    before = content(file)
    with pytest.raises(FeaturestoreError, match=r"logits|more"):
        fs.export("store", "set", file)
    assert content(file) == before


@pytest.mark.parametrize(
    "theirs",
    [{"ids": ["0", "7"]}, {"vectors": 3 * random_vectors(2)}, {"vectors": random_vectors(2, seed=1)}],
    ids=["rows", "lengths", "model"],
)
def test_export_spares_other_vectors(theirs):
    import_rows("store", range(2))
    np.savez("mine.npz", **{"ids": ["0", "1"], "vectors": random_vectors(2)} | theirs)
    with pytest.raises(FeaturestoreError, match="would be overwritten"):
        fs.export("store", "set", "mine.npz")


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_export_replaces_an_earlier_export_of_the_dataset(store, photos, suffix):
    fs.export(store, "photos", f"out{suffix}")
    (photos / "red/0.png").unlink()
    fs.embed(store, photos, name="photos")
    assert fs.export(store, "photos", f"out{suffix}", where="label=red").rows == 5


@pytest.mark.parametrize(
    "arguments",
    [
        ["cluster", "store.zarr", "photos", "--sentences", "in.csv", "--out", "in.csv"],
        ["cluster", "store.zarr", "photos", "--sentences", "in.csv", "--out", "linked.csv"],
        ["cluster", "store.zarr", "photos", "--sentences", "in.html", "--report", "in.html"],
        ["explain", *SCORING, "--sentences", "in.html", "--report", "in.html"],
        ["concepts", "select", *SCORING, "--label-map", "map.json", "--out", "map.json"],
        ["concepts", "select", *SCORING, "--out", "store.zarr/format/store.json"],
        ["score", *SCORING, "--label-map", "map.csv", "--out", "map.csv"],
        ["score", *SCORING, "--out", "reviewed.csv"],
        ["score", *SCORING, "--out", "labels.csv"],
        ["score", *SCORING, "--report", "site.html"],
        ["concepts", "select", *SCORING, "--out", "settings.json"],
        ["cluster", "store.zarr", "photos", "--save-prototypes", "arrays.npz"],
    ],
    ids=lambda arguments: f"{arguments[0]}-{arguments[-1]}",
)
def test_inputs_and_other_data_are_never_overwritten(store, cli, arguments):
    for name in ("in.csv", "in.html"):
        write(name, "a photo of a red")
    os.link("in.csv", "linked.csv")
    for name in ("map.json", "map.csv"):
        write(name, '{"red": "red"}')
    write("reviewed.csv", "id,prediction,confidence,note\nred/0.png,red,1,checked\n")
    write("labels.csv", "id,label\nred/0.png,red\n")
    write("site.html", "<html><body>My page</body></html>")
    write("settings.json", '{"rate": 0.1}')
    np.savez("arrays.npz", logits=np.eye(2))
    before = content(arguments[-1])
    done = cli(*arguments)
    assert (done.status, "overwritten" in done.err, content(arguments[-1])) == (1, True, before)


def test_a_commands_own_outputs_are_replaced(store):
    for options in ({"review": 0.5}, {}):
        fs.score(store, "photos", concepts=CONCEPTS, out="out.csv", report="page.html", **options)
        fs.cluster(store, "photos", k=2, out="clusters.parquet", save_prototypes="found.npz", report="page.html")
        fs.select_concepts(store, "photos", concepts=CONCEPTS, k=2, out="chosen.json")
    assert Path("out.csv").read_text().startswith("id,prediction,confidence,label\n")


def round_trip(columns, suffix):
    table = pa.table({"id": ["a", "b"]} | columns)
    pq.write_table(table.append_column("vectors", pa.array(random_vectors(len(table)).tolist())), "in.parquet")
    fs.import_vectors("store", "in.parquet", name="set", model="any/model")
    fs.export("store", "set", f"out{suffix}")
    fs.import_vectors("store", f"out{suffix}", name="again")
    assert fs.read("store", "again").table == table.select(["id", *sorted(table.column_names[1:])])


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_columns_of_any_name_survive_an_export(suffix):
    round_trip({name: [f"{name} 1", f"{name} 2"] for name in ("ids", "_ids", "a/b", "a_b", "zarr.json", "..")}, suffix)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_an_id_with_nul_survives_an_export(suffix):
    round_trip({"id": ["a", "a\0"]}, suffix)


def test_one_long_cell_does_not_swell_an_npz():
    round_trip({"id": list(map(str, range(5000))), "caption": ["x" * 10_000] + ["short"] * 4999}, ".npz")
    assert Path("out.npz").stat().st_size < 2_000_000


@pytest.mark.parametrize("room", [300, 5000, 200_000, 290_000])
def test_an_export_to_hdf5_on_a_full_disk_is_a_clear_error(room):
    import_rows("store", range(3000))
    limit = f"import resource; resource.setrlimit(resource.RLIMIT_FSIZE, ({room},) * 2)"
    script = f"{limit}; import featurestore_cli.main as main; main.run()"
    command = [sys.executable, "-B", "-c", script, "export", "store", "set", "out/out.h5"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n"), "File too large" in done.stderr) == (1, 1, True), done.stderr
    assert list(Path("out").iterdir()) == []


@pytest.mark.parametrize("column", ["id", "label"])
def test_export_spares_an_export_that_was_edited(column):
    import_rows("store", range(400), labels={"id": list(map(str, range(400))), "label": ["a"] * 400})
    fs.export("store", "set", "out.parquet")
    table = pq.read_table("out.parquet")
    edited = pa.array([*table[column].to_pylist()[:-1], "corrected"])
    pq.write_table(table.set_column(table.column_names.index(column), column, edited), "out.parquet")
    with pytest.raises(FeaturestoreError, match="would be overwritten"):
        fs.export("store", "set", "out.parquet")
