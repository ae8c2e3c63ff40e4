"""Only what was named travels."""

import shutil
from pathlib import Path

import pytest

import featurestore as fs
from fakes import CONCEPTS, ColourEncoder, picture, write
from featurestore.errors import FeaturestoreError
from featurestore.keys import key_of
from featurestore.store.backends.folder import Folder
from stores import cells, everything, folder, opened, paths

SECRET = key_of(picture("red", 99))


def assert_lacks(address, *traces):
    held = everything(address)
    assert [trace for trace in (SECRET, SECRET.hex().encode(), *traces) if trace in held] == []


def test_a_broken_off_sync_leaves_nothing_in_the_next_one(store, monkeypatch):
    fs.embed(store, folder("private", [99]), name="a-private")
    write_object = Folder.write

    def interrupted(self, path, data):
        if path.startswith("versions/photos"):
            raise KeyboardInterrupt
        write_object(self, path, data)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Folder, "write", interrupted)
        fs.sync(store, "share.h5")
    fs.sync(store, "share.h5", ["photos"])
    assert_lacks("share.h5", b"private")


@pytest.mark.parametrize("weights", ["w", "other"])
def test_staged_work_is_packed_only_into_its_own_store(weights):
    for number in range(3):
        write(f"{folder('private', [99])}/{number}.jpg", b"broken")
    with pytest.raises(FeaturestoreError, match="can't be read"):
        fs.embed(opened("f.h5"), "private", name="private")
    fs.embed(opened("other.h5", weights=weights), folder("set", range(3)), name="set")
    shutil.copy("other.h5", "f.h5")
    fs.search(opened("f.h5", weights=weights), "set", "a new text")
    assert fs.info("f.h5").encoder.weights == weights
    assert_lacks("f.h5")
    assert fs.embed(opened("f.h5", weights=weights), "private", name="private", force=True).encoded == 1


def test_a_refused_embed_resumes_after_other_writes():
    fs.embed(opened("f.h5"), folder("set", range(3)), name="set")
    with pytest.raises(FeaturestoreError, match="would lose"):
        fs.embed(opened("f.h5"), folder("other", [99]), name="set")
    fs.search(opened("f.h5"), "set", "a new text")
    assert_lacks("f.h5")
    assert fs.embed(opened("f.h5"), "other", name="set", force=True).encoded == 0
    assert not Path("f.h5.staging").exists()


@pytest.mark.parametrize("how", ["removed", "refused"])
def test_thumbnails_and_sources_of_no_row_neither_travel_nor_stay(address, how):
    store = opened(address)
    if how == "removed":
        fs.embed(store, folder("private", [99]), name="set", thumbnails=True)
        fs.remove(store, "set")
    fs.embed(store, folder("public", range(4)), name="set")
    if how == "refused":
        with pytest.raises(FeaturestoreError, match="would lose"):
            fs.embed(store, folder("private", [99]), name="set", thumbnails=True)
    fs.sync(store, "copy")
    assert_lacks("copy", b"/private", b"JFIF")
    assert b"/public" in everything("copy")
    fs.compact(store, prune=True, grace="0")
    assert_lacks(address, b"/private", b"JFIF")
    assert fs.verify(address).ok


def test_a_named_dataset_travels_without_its_removed_rows(empty):
    first = fs.embed(empty, folder("set", [1, 2, 99]), name="set", thumbnails=True).version
    fs.embed(empty, folder("set", [1, 2]), name="set")
    assert "--history" in " ".join(fs.sync(empty, "copy", ["set"]).notices)
    assert_lacks("copy")
    assert everything("copy").count(b"JFIF") == 2
    assert fs.verify("copy").ok
    with pytest.raises(FeaturestoreError, match="--history"):
        fs.read("copy", f"set@{first}")

    fs.sync(empty, "copy", ["set"], history=True)
    assert len(cells("copy", f"set@{first}")) == 3
    assert everything("copy").count(b"JFIF") == 2


def test_of_a_removed_dataset_only_the_removal_travels(store):
    fs.embed(store, folder("x", [99]), name="set", labels={"id": ["99.png"], "diagnosis": ["flu"]})
    fs.sync(store, "theirs")
    fs.remove(store, "set")
    fs.sync(store, "copy")
    assert_lacks("copy", b"diagnosis")
    fs.sync("theirs", "copy")
    assert [dataset.name for dataset in fs.info("copy").datasets] == ["photos"]


def test_texts_and_setups_of_other_datasets_stay_behind(store, torchless):
    fs.embed(store, folder("private", {"tumour/1.png": 99, "healthy/2.png": 98}), name="private")
    fs.search(store, "private", "a secret query")
    fs.score(store, "private", concepts={"tumour": ["a lump"], "healthy": []}, save="diagnosis")
    both = {"concepts": CONCEPTS, "prompt": "a patch of {}"}
    fs.score(store, "private", **both, label_map={"tumour": "red", "healthy": "blue"})
    fs.score(store, "photos", **both)
    fs.compact(store)
    fs.sync(store, "copy", ["photos"])
    texts = ["a secret query", "a photo of a tumour", "a photo of a tumour, a lump"]
    assert_lacks("copy", b"tumour", b"diagnosis", b"private", *(key_of(text.encode()) for text in texts))
    for prompt in ([], ["--prompt", "a patch of {}"]):
        assert torchless("explain", "copy", "photos", "--concepts", "concepts.json", *prompt).status == 0


def test_the_service_serves_only_the_stores_records(store, serve):
    write("store.zarr/datasets/photos/notes.txt", "private")
    write("store.zarr/cache/mine.txt", "private")
    url = serve(fs.Store("store.zarr", encoder=ColourEncoder()))
    assert b"private" not in everything(url)
    assert len(paths(url, "versions/")) == 1


def test_a_resumed_embed_packs_only_what_its_source_still_has():
    fs.embed(opened("f.h5"), folder("set", range(4)), name="set")
    with pytest.raises(FeaturestoreError, match="would lose"):
        fs.embed(opened("f.h5"), folder("set", [98, 99]), name="set")
    assert fs.embed(opened("f.h5"), folder("set", [0, 1, 2, 98]), name="set").encoded == 0
    assert_lacks("f.h5")


def test_a_removed_datasets_folder_stays_behind_even_where_pictures_recur(empty):
    fs.embed(empty, folder("private", [1, 99]), name="set")
    fs.remove(empty, "set")
    fs.embed(empty, folder("public", [1]), name="set")
    fs.sync(empty, "copy")
    assert_lacks("copy", b"/private")
