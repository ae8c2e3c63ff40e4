"""What is particular to a folder, a bucket or an HDF5 file."""

import errno
import os
import stat
from pathlib import Path

import h5py
import numpy as np
import pytest

import featurestore as fs
from fakes import CONCEPTS, ColourEncoder, picture, write
from featurestore.errors import FeaturestoreError
from featurestore.plumbing import atomic
from featurestore.plumbing.bucket import Bucket
from featurestore.plumbing.local_cache import Downloads
from featurestore.plumbing.objects import NotWritableError
from featurestore.store.backends import hdf5


def test_a_link_in_a_folder_store_is_refused(store, tmp_path):
    [chunk] = (tmp_path / "store.zarr/cache/images").glob("*/vectors/c/0/0")
    chunk.symlink_to(chunk.rename(tmp_path / "outside"))
    with pytest.raises(FeaturestoreError, match="link"):
        fs.read("store.zarr", "photos")


@pytest.mark.parametrize("kind", ["external", "soft", "virtual", "raw"])
def test_an_hdf5_store_cannot_reach_other_files(photos, kind):
    fs.embed(fs.Store("store.h5", encoder=ColourEncoder()), photos, name="photos")
    with h5py.File("store.h5", "a") as file:
        if kind == "virtual":
            layout = h5py.VirtualLayout((4,), "u1")
            layout[:] = h5py.VirtualSource("other.h5", "data", (4,))
            file.create_virtual_dataset("extra", layout)
        elif kind == "raw":
            file.create_dataset("extra", (4,), "u1", external=[("secret", 0, 4)])
        else:
            file["extra"] = h5py.SoftLink("/cache") if kind == "soft" else h5py.ExternalLink("other.h5", "/")
    with pytest.raises(FeaturestoreError, match=r"extra.*refused"):
        fs.info("store.h5")


def test_a_second_hdf5_writer_is_refused_while_readers_go_on(photos, monkeypatch):
    monkeypatch.setattr(hdf5, "_WAIT_SECONDS", 0.05)
    first = fs.Store("store.h5", encoder=ColourEncoder())
    fs.embed(first, photos, name="photos")
    with first.writing():
        with pytest.raises(NotWritableError, match="one writer at a time"):
            fs.remove("store.h5", "photos")
        assert len(fs.read("store.h5", "photos").table) == 18


def test_a_store_written_under_umask_002_is_open_to_the_group(address, photos, tmp_path):
    if address.startswith("s3://"):
        pytest.skip("a bucket has no file modes")
    before = os.umask(0o002)
    try:
        fs.embed(fs.Store(address, encoder=ColourEncoder()), photos, name="photos")
    finally:
        os.umask(before)
    for path in [*tmp_path.glob("store.*"), *Path(address).rglob("*")]:
        assert stat.S_IMODE(path.stat().st_mode) & 0o660 == 0o660, path


def test_analyses_work_on_a_read_only_store(store, monkeypatch):
    def refuse(*arguments):
        raise PermissionError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr(atomic, "write_bytes", refuse)
    assert fs.search(store, "photos", "something blue", k=1).hits[0].id.startswith("blue/")
    assert fs.score(store, "photos", concepts=CONCEPTS, prompt="a new {}").methods["orca-r"].accuracy > 0.8
    with pytest.raises(NotWritableError, match="may not write"):
        fs.remove(store, "photos")


def test_a_store_is_not_made_among_other_files(photos, encoder, tmp_path):
    write(tmp_path / "other/a.png", picture("red"))
    with pytest.raises(FeaturestoreError, match="holds other files"):
        fs.embed(fs.Store(photos, encoder=encoder), "other", name="swapped")


def test_a_second_score_downloads_no_vectors(bucket, store, monkeypatch):
    fs.sync(store, bucket)
    read, paths = Bucket.read, []
    monkeypatch.setattr(Bucket, "read", lambda self, path: paths.append(path) or read(self, path))
    first = fs.score(bucket, "photos", concepts=CONCEPTS)
    assert any("/vectors/" in path for path in paths)
    paths.clear()
    assert fs.score(bucket, "photos", concepts=CONCEPTS).methods == first.methods
    assert not any(path.startswith("cache/") for path in paths)


def test_a_damaged_download_is_fetched_again(bucket, store):
    fs.sync(store, bucket)
    before = fs.read(bucket, "photos").vectors
    copies = list(Path(os.environ["FEATURESTORE_CACHE"], "downloads").iterdir())
    assert copies
    for file in copies:
        file.write_bytes(bytes(file.stat().st_size))
    np.testing.assert_array_equal(fs.read(bucket, "photos").vectors, before)


def test_the_local_cache_is_bounded(monkeypatch):
    monkeypatch.setenv("FEATURESTORE_CACHE_BYTES", "10000")
    downloads = Downloads()
    for number in range(100):
        downloads.put(str(number), bytes(400))
        assert sum(f.stat().st_size for f in Path(os.environ["FEATURESTORE_CACHE"], "downloads").iterdir()) <= 10_000
    assert (downloads.get("0"), downloads.get("99")) == (None, bytes(400))


def test_a_bucket_listing_spans_pages(bucket):
    store = fs.Store(bucket)
    store.records.each(lambda number: store.objects.write(f"many/{number}", b""), range(1010))
    assert len(store.objects.list("many/")) == 1010


def test_a_wrong_bucket_or_secret_is_explained(bucket, monkeypatch):
    with pytest.raises(FeaturestoreError, match="NoSuchBucket"):
        fs.info("s3://absent/store")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(FeaturestoreError, match="credentials"):
        fs.info(bucket)


def test_many_threads_read_an_hdf5_store_at_once(store):
    fs.sync(store, "store.h5")
    records = fs.Store("store.h5").records
    paths = list(records.objects.list("cache/images/"))
    assert records.each(records.raw, paths * 500) == list(map(records.raw, paths)) * 500
