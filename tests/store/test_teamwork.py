"""Several people, clocks and commands at work on one store."""

import errno
import os
import shutil
import stat
import threading
import time
from datetime import datetime, timedelta
from pathlib import Path
from types import SimpleNamespace

import filelock
import h5py
import numpy as np
import pytest

import featurestore as fs
from fakes import CONCEPTS, ColourEncoder, picture, write
from featurestore.errors import FeaturestoreError
from featurestore.plumbing import atomic
from featurestore.store import versions
from featurestore.store.backends.folder import Folder
from stores import age, cells, folder, import_rows, opened, paths


def test_a_prune_leaves_other_files_alone(store):
    names = ["datasets/mine/cat/1.png", "datasets/photos/rows/mine.csv", "cache/images/.draft.tmp", "versions/a/b.txt"]
    names += [f"{paths('store.zarr', 'cache/images/')[0].rpartition('/keys')[0]}/notes.txt"]
    for name in names:
        write(f"store.zarr/{name}", b"mine")
    Path("store.zarr/datasets/linked").symlink_to(Path("photos").absolute())
    fs.remove(store, "photos")
    age("store.zarr")
    assert fs.compact(store, prune=True).pruned_vectors == 18
    assert [Path("store.zarr", name).read_bytes() for name in names] == [b"mine"] * len(names)
    assert fs.verify(store).ok


def test_other_data_in_and_beside_an_hdf5_store_is_kept():
    import_rows("store.h5", range(3))
    with h5py.File("store.h5", "a") as file:
        file.create_dataset("datasets/mine/table", data=np.eye(3), compression="gzip").attrs["unit"] = "m"
        file.attrs["owner"] = "me"
    beside = [write("store.h5.staging/notes.txt", "mine"), write(".store.h5.mine.tmp", "mine")]
    import_rows("store.h5", range(4))
    fs.compact("store.h5", prune=True, grace="0")
    assert all(file.exists() for file in beside)
    with h5py.File("store.h5") as file:
        table = file["datasets/mine/table"]
        assert (table[:].tolist(), table.attrs["unit"], file.attrs["owner"]) == (np.eye(3).tolist(), "m", "me")


@pytest.mark.parametrize("stem", ["store", "a-long-name-" * 20])
def test_only_a_files_own_drafts_are_removed(stem):
    own, other = Path(f"{stem}.h5"), Path(f"{stem}2.h5")
    killed = [atomic.replacing(path) for path in (own, other)]
    drafts = [write(writer.__enter__(), "half") for writer in killed]
    atomic.remove_drafts(own)
    assert [draft.exists() for draft in drafts] == [False, True]


@pytest.mark.parametrize("address", ["store.zarr", "store.h5"])
def test_an_open_store_that_was_replaced_is_refused(address):
    fs.embed(old := opened(address), folder("set", range(3)), name="set")
    shutil.rmtree(address) if address.endswith(".zarr") else Path(address).unlink()
    fs.embed(opened(address, weights="new"), "set", name="set")
    before = paths(address)
    with pytest.raises(FeaturestoreError, match="replaced"):
        fs.search(old, "set", "a new text")
    assert paths(address) == before


def during_encoding(store, action):
    encode = store.encoder.encode_images

    def interrupted(pixels):
        store.encoder.encode_images = encode
        action()
        return encode(pixels)

    store.encoder.encode_images = interrupted


def test_a_store_that_is_replaced_during_an_embed_gets_none_of_it(empty):
    def replace():
        shutil.rmtree("store.zarr")
        fs.embed(opened("store.zarr", weights="new"), folder("new", [9]), name="new")

    during_encoding(empty, replace)
    with pytest.raises(FeaturestoreError, match="replaced"):
        fs.embed(empty, folder("set", range(3)), name="set")
    assert fs.info("store.zarr").cache["images"].vectors == 1


def test_rows_appended_during_an_embed_are_kept(empty):
    fs.embed(empty, folder("set", range(3)), name="set")
    during_encoding(empty, lambda: fs.embed(opened("store.zarr"), folder("more", [9]), name="set", append=True))
    fs.embed(empty, folder("set", range(1, 4)), name="set")
    assert sorted(cells(empty)) == ["1.png", "2.png", "3.png", "9.png"]


OTHER_CHANGES = {
    "remove": lambda: fs.remove("store.zarr", "set"),
    "import": lambda: import_rows("store.zarr", range(5), force=True),
    "embed": lambda: fs.embed(opened("store.zarr"), folder("other", [8, 9]), name="set", force=True),
}


@pytest.mark.parametrize("change", OTHER_CHANGES)
def test_another_change_during_an_embed_is_a_conflict(empty, change):
    fs.embed(empty, folder("set", range(3)), name="set")
    during_encoding(empty, OTHER_CHANGES[change])
    assert "settle" in " ".join(fs.embed(empty, folder("set", range(4)), name="set").notices)
    with pytest.raises(FeaturestoreError, match="different ways"):
        fs.read(empty, "set")


def test_an_embed_whose_cached_vectors_are_pruned_encodes_them_again(empty):
    fs.embed(empty, folder("set", range(3)), name="old")
    fs.remove(empty, "old")
    during_encoding(empty, lambda: fs.compact("store.zarr", prune=True, grace="0"))
    assert fs.embed(empty, folder("set", range(4)), name="set").rows == 4
    assert fs.verify(empty).ok


@pytest.mark.parametrize("verb", ["sync", "import"])
def test_a_prune_cannot_take_what_a_writer_counts_on(verb, monkeypatch):
    import_rows("source", range(20))
    import_rows("store", range(20), name="old")
    fs.remove("store", "old")
    fs.compact("store")
    pruner = threading.Thread(target=fs.compact, args=("store",), kwargs={"prune": True, "grace": "0"})
    write_object = Folder.write

    def overtaken(self, path, data):
        if path.startswith("versions/set/"):
            pruner.start()
            pruner.join(1)
        write_object(self, path, data)

    monkeypatch.setattr(Folder, "write", overtaken)
    fs.sync("source", "store") if verb == "sync" else import_rows("store", range(20))
    pruner.join()
    assert len(fs.read("store", "set").vectors) == 20
    assert fs.verify("store").ok


def test_setups_of_one_name_from_two_stores_are_both_kept(store):
    fs.sync(store, "theirs")
    fs.score("theirs", "photos", concepts=CONCEPTS, k=1, save="ours")
    fs.score(store, "photos", concepts=CONCEPTS, k=2, save="ours")
    assert "ours" in " ".join(fs.sync(store, "theirs").notices)
    with pytest.raises(FeaturestoreError, match="ours@") as error:
        fs.score("theirs", "photos", setup="ours")
    sides = [word.strip(",.") for word in str(error.value).split() if word.startswith("ours@")][:2]
    results = [fs.score("theirs", "photos", setup=side).methods for side in sides]
    assert results == [fs.score(store, "photos", concepts=CONCEPTS, k=k).methods for k in (1, 2)]

    fs.score("theirs", "photos", setup=sides[0], save="ours")
    assert sides[1] in " ".join(fs.sync("theirs", store).notices)
    assert fs.score(store, "photos", setup="ours").methods == results[0]


def test_a_removal_that_arrives_late_is_announced_and_gets_its_grace(monkeypatch):
    version = import_rows("mine", range(9)).version
    fs.sync("mine", "theirs")
    earlier = SimpleNamespace(now=lambda zone: datetime.now(zone) - timedelta(days=8))
    with monkeypatch.context() as patch:
        patch.setattr(versions, "datetime", earlier)
        fs.remove("mine", "set")
    age("theirs")
    synced = fs.sync("mine", "theirs")
    assert fs.compact("theirs", prune=True).pruned_vectors == 0
    assert f"settle theirs set@{version}" in " ".join(synced.notices)
    assert fs.settle("theirs", f"set@{version}").rows == 9


def test_grace_runs_by_the_stores_clock(address, monkeypatch):
    import_rows(address, range(9))
    fs.remove(address, "set")
    fs.compact(address)
    now = time.time()
    monkeypatch.setattr(time, "time", lambda: now + 8 * 86_400)
    done = fs.compact(address, prune=True)
    assert (done.pruned_vectors, done.pruned_objects) == (0, 0)


def test_a_prune_says_what_cannot_be_undone(store):
    fs.remove(store, "photos")
    assert "photos" in " ".join(fs.compact(store, prune=True, grace="0").notices)


@pytest.mark.parametrize("synced", [True, False])
def test_disjoint_appends_join(synced):
    import_rows("mine", range(5))
    fs.sync("mine", "theirs")
    import_rows("mine", range(5, 8), append=True)
    import_rows("theirs", range(8, 12), append=True)
    if synced:
        assert fs.sync("mine", "theirs").conflicts == []
    else:  # As a reader finds a store between two writers' steps.
        shutil.copytree("mine", "theirs", dirs_exist_ok=True)
    before = paths("theirs")
    [dataset] = fs.info("theirs").datasets
    assert sorted(map(int, cells("theirs"))) == sorted(map(int, cells("theirs", f"set@{dataset.version}")))
    assert (dataset.rows, dataset.conflict, paths("theirs")) == (12, False, before)
    assert import_rows("theirs", range(13)).added == 1
    assert len(cells("theirs", f"set@{dataset.version}")) == 12


@pytest.mark.parametrize("address", ["store.zarr", "store.h5"])
@pytest.mark.parametrize(("owner", "teammate"), [(0o002, 0o077), (0o077, 0o002)])
def test_what_is_written_takes_the_stores_permissions(address, owner, teammate):
    before = os.umask(owner)
    try:
        fs.embed(opened(address), folder("set", range(3)), name="set")
        Path(f"{address}.lock").unlink(missing_ok=True)
        os.umask(teammate)
        fs.search(opened(address), "set", "a new text")
        fs.embed(opened(address), folder("set", range(4)), name="other")
    finally:
        os.umask(before)
    for path in [*Path().glob("store.*"), *Path(address).rglob("*")]:
        assert stat.S_IMODE(path.stat().st_mode) == (0o777 if path.is_dir() else 0o666) & ~owner, path


@pytest.mark.parametrize("suffix", [".json", ".yaml"])
def test_the_guard_of_a_selection_travels_with_the_concept_file(store, photos, suffix, monkeypatch):
    store.forbid_writes()
    chosen = fs.select_concepts(store, "photos", concepts=CONCEPTS, k=2, holdout=0.5, out=f"chosen{suffix}")
    monkeypatch.setenv("FEATURESTORE_CACHE", "another-machine")
    fs.embed(elsewhere := opened("elsewhere"), photos, name="same")
    moved = shutil.move(f"chosen{suffix}", f"moved{suffix}")
    assert fs.score(elsewhere, "same", concepts=chosen.concepts).chose_concepts == chosen.chosen_by > 0
    assert fs.score(elsewhere, "same", concepts=moved, save="ours").chose_concepts == chosen.chosen_by
    assert fs.score(elsewhere, "same", setup="ours").chose_concepts == chosen.chosen_by


@pytest.mark.parametrize("option", [{"precision": "exact"}, {"resize": "pad"}, {"model": "another/model"}])
@pytest.mark.parametrize("served", [False, True])
def test_options_that_an_own_encoder_cannot_honour_are_refused(option, served, serve):
    encoder = ColourEncoder(precision="fast")
    if served:
        fs.embed_text(service := fs.Store("served", encoder=encoder), texts=["a text"])
        encoder = serve(service)
    with pytest.raises(FeaturestoreError, match=next(iter(option))):
        fs.embed(fs.Store("new", encoder=encoder), folder("set", range(3)), name="set", **option)
    assert not Path("new").exists()


def test_vectors_keep_their_device_through_sync_and_compaction(empty):
    for seed, device in enumerate(["cuda", "cpu", "cuda"]):
        empty.encoder.runtime = {"device": device}
        fs.embed(empty, folder("set", [seed]), name="set", append=True)
    fs.compact(empty)
    fs.sync(empty, "copy")
    for address in (empty, "copy"):
        assert fs.info(address).cache["images"].runtimes == [{"device": "cuda"}, {"device": "cpu"}]


def test_the_history_of_many_appends_grows_in_step_with_them():
    sizes = []
    for batch in range(120):
        import_rows("store", range(40 * batch, 40 * batch + 40), append=True)
        if batch in (29, 119):
            sizes.append(sum(file.stat().st_size for file in Path("store/datasets").rglob("*.parquet")))
    assert sizes[1] < 6 * sizes[0]


def test_a_file_system_without_locks_is_named(monkeypatch):
    def no_locks(*arguments, **options):
        raise OSError(errno.ENOLCK, os.strerror(errno.ENOLCK))

    monkeypatch.setattr(filelock.FileLock, "acquire", no_locks)
    with pytest.raises(FeaturestoreError, match=r"locks.*folder"):
        import_rows("store.h5", range(3))


def test_the_local_cache_evicts_only_its_own_files(store, bucket, monkeypatch):
    monkeypatch.setenv("FEATURESTORE_CACHE_BYTES", "3000")
    mine = write(Path(os.environ["FEATURESTORE_CACHE"], "downloads/photo.png"), picture("red") * 50)
    fs.sync(store, bucket)
    fs.read(bucket, "photos")
    assert mine.exists()
