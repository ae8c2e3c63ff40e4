"""The table of record kinds, and the kinds and keys that format 2 adds."""

import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import featurestore as fs
from fakes import CONCEPTS, random_vectors, write
from featurestore.errors import FeaturestoreError
from featurestore.keys import as_keys, derived_key, key_of
from featurestore.store import kinds, leases
from featurestore.store.datasets import load
from featurestore.store.inheritance import Draft
from featurestore.store.measures import add_measures, read_measures
from featurestore.store.publishing import Policy, publish
from featurestore.store.rows import key_column
from featurestore.view import neighbours
from stores import cells, everything, folder, paths, spoil

CHECKED = [kind for kind in kinds.RECORD_KINDS if kind.form in (kinds.Form.SEALED, kinds.Form.BLOB)]


@pytest.fixture
def full(store, photos, monkeypatch):
    monkeypatch.setattr(neighbours, "EXACT_UP_TO", 0)
    write(photos / "broken.png", b"")
    fs.embed(store, photos, name="photos", thumbnails=True)
    fs.select_concepts(store, "photos", concepts=CONCEPTS, k=1)
    fs.score(store, "photos", concepts=CONCEPTS, save="ours")
    fs.search(store, "photos", id="red/0.png")
    add_measures(store.records, "photos", load(store, "photos").keys, {"brightness": np.arange(18)})
    return store


def kinds_in(address):
    return {kinds.recognise(path).kind for path in paths(address)}


def test_all_that_commands_write_has_a_kind_and_every_kind_travels(full, serve):
    assert kinds_in("store.zarr") == {kind for kind in kinds.RECORD_KINDS if kind.form is not kinds.Form.PASSING}
    fs.sync(serve(full), "copy", ["photos"])
    assert kinds_in("copy") == kinds_in("store.zarr")


def test_a_prune_takes_every_kind_that_belongs_to_a_dataset(full):
    fs.remove(full, "photos")
    fs.compact(full, prune=True, grace="0")
    assert {kind for kind in kinds_in("store.zarr") if "dataset" in kind.compiled.groupindex} == {kinds.VERSION_RECORD}


@pytest.mark.parametrize("kind", CHECKED, ids=lambda kind: kind.pattern[-40:])
def test_every_kind_is_verified_and_comes_back_from_a_copy(full, kind):
    fs.sync(full, "copy")
    path = next(filter(kind.compiled.fullmatch, paths("store.zarr")))
    spoil("store.zarr", path, "all")
    assert path in [problem.path for problem in fs.verify("store.zarr").problems]
    fs.verify("store.zarr", mend=True)
    fs.sync("copy", "store.zarr")
    assert fs.verify("store.zarr").ok
    assert kinds_in("store.zarr") >= kinds_in("copy")


def test_measures_go_by_key_and_only_with_their_rows(empty):
    fs.embed(empty, folder("set", range(3)), name="set")
    keys = load(empty, "set").keys
    add_measures(empty.records, "set", keys, {"haze": [0.25, 0.5, 0.75]})
    add_measures(empty.records, "set", keys[:1], {"glare": [2]})
    fs.embed(empty, folder("set", range(2)), name="set")
    fs.sync(empty, "copy", ["set"])
    found = read_measures(fs.Store("copy").records, "set", keys[::-1])
    np.testing.assert_equal([found["haze"], found["glare"]], [[np.nan, 0.5, 0.25], [np.nan, np.nan, 2]])
    assert keys[2].tobytes() not in everything("copy")


def publish_boxes(store, boxes, *, decoding=None, **columns):
    file = key_of(b"a photo")
    keys = as_keys(derived_key(file, box=box, decoding=decoding) for box in boxes)
    store.cache("images").add(keys, random_vectors(len(keys)))
    rows = {"id": [f"a.jpg#{n}" for n in range(len(boxes))], "key": key_column(keys), "BOX": boxes}
    rows |= {"FILE": [file.hex()] * len(boxes), "DECODING": pa.array([decoding] * len(boxes), pa.string())}
    publish(store, Draft("images", pa.table(rows | columns)), store.versions.history("set"), Policy())
    return set(keys.tolist())


def test_a_label_follows_its_box_however_the_file_is_decoded(store):
    first = publish_boxes(store, ["0,0,4,4", "4,4,2,2"], label=["cat", "dog"])
    second = publish_boxes(store, ["4,4,2,2", "0,0,4,4", "1,1,1,1"], decoding="bands=4,3,2")
    assert len(first | second) == 5
    assert list(cells(store).values()) == ["dog", "cat", None]
    assert fs.read(store, "set").table.column_names == ["id", "label"]


def test_a_killed_writers_lease_holds_no_prune_up(store, monkeypatch):
    monkeypatch.setattr(leases, "_PRUNE_WAIT_SECONDS", 0)
    script = (
        "import featurestore as fs\nwith fs.Store('store.zarr').records.leases.writing(): print(flush=True); input()"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        with pytest.raises(FeaturestoreError, match="Another command is writing"):
            fs.compact(store, prune=True)
        writer.kill()
    assert (fs.compact(store, prune=True).pruned_objects, paths("store.zarr", "leases/")) == (1, [])


def test_a_lease_from_another_machine_runs_out(store, monkeypatch):
    monkeypatch.setattr(leases, "LIFE_SECONDS", 1.5)
    lease = write(f"store.zarr/leases/prune-{'0' * 12}-1-{'0' * 12}", b"")
    fs.remove(store, "photos")
    fs.settle(store, f"photos@{fs.versions(store, 'photos').versions[-1].version}")
    newest = max(file.stat().st_mtime for file in Path("store.zarr/versions/photos").iterdir())
    assert newest - lease.stat().st_mtime >= 1.5


def test_a_writer_that_slept_past_its_lease_publishes_nothing(store, monkeypatch):
    with store.records.leases.writing():
        later = time.time() + leases.LIFE_SECONDS
        monkeypatch.setattr(time, "time", lambda: later)
        with pytest.raises(FeaturestoreError, match="cut off"):
            fs.remove(store, "photos")
    assert fs.info(store).datasets
