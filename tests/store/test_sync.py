import numpy as np
import pyarrow.parquet as pq
import pytest

import featurestore as fs
from fakes import CONCEPTS, ColourEncoder, picture, write
from featurestore.errors import FeaturestoreError
from featurestore.keys import key_of
from featurestore.store import rows as row_parts


def test_sync_between_any_two_forms_copies_only_what_is_missing(form, address, photos):
    target = address.replace("store.", "copy.") + "-copy" * address.startswith("s3://")
    first = fs.sync(form.address, target)
    assert (first.vectors, first.versions, first.texts > 300) == (18, 1, True)
    write(photos / "red/new.png", picture("red", 999))
    fs.embed(form.store, photos, name="photos")
    second = fs.sync(form.address, target)
    assert (second.vectors, second.versions, second.texts) == (1, 1, 0)
    np.testing.assert_array_equal(fs.read(target, "photos").vectors, fs.read(form.address, "photos").vectors)
    assert fs.verify(target).ok


def test_syncing_one_dataset_carries_nothing_of_another(store, tmp_path):
    secret = picture("blue", 4321)
    write("private/patient-17.png", secret)
    fs.embed(store, "private", name="private", thumbnails=True)
    fs.compact(store)
    fs.sync(store, "copy", ["photos"])
    files = [file for file in (tmp_path / "copy").rglob("*") if file.is_file()]
    everything = b"".join(str(file.relative_to(tmp_path)).encode() + file.read_bytes() for file in files)
    for trace in (b"private", b"patient", b"JFIF", key_of(secret), fs.read(store, "private").vectors.tobytes()):
        assert trace not in everything
    assert fs.info("copy").cache["images"].vectors == 18


def test_two_changes_from_one_parent_are_both_kept_until_settled(store, photos):
    fs.sync(store, "theirs")
    versions = []
    for seed, side in enumerate((store, fs.Store("theirs", encoder=ColourEncoder()))):
        write(photos / "red/0.png", picture("red", 900 + seed))
        versions.append(fs.embed(side, photos, name="photos").version)
    assert fs.sync("theirs", store).conflicts == ["photos"]
    with pytest.raises(FeaturestoreError, match="settle") as error:
        fs.read(store, "photos")
    assert all(version in str(error.value) for version in versions)

    kept = fs.read(store, f"photos@{versions[1]}").vectors
    fs.settle(store, f"photos@{versions[1]}")
    assert fs.sync(store, "theirs").conflicts == []
    np.testing.assert_array_equal(fs.read("theirs", "photos").vectors, kept)
    assert (fs.read("theirs", f"photos@{versions[0]}").vectors != kept).any()


def test_a_sync_does_not_bring_a_removed_dataset_back(store):
    fs.sync(store, "copy")
    fs.remove(store, "photos")
    fs.compact(store, prune=True, grace="0")
    assert fs.sync("copy", store).vectors == 0
    assert fs.info(store).datasets == []


def test_sync_refuses_another_encoder_and_damaged_data(store, photos, tmp_path):
    fs.embed(fs.Store("other", encoder=ColourEncoder(weights="other")), photos, name="photos")
    with pytest.raises(FeaturestoreError, match="weights"):
        fs.sync(store, "other")
    [chunk] = (tmp_path / "store.zarr/cache/images").glob("*/vectors/c/0/0")
    chunk.write_bytes(chunk.read_bytes()[::-1])
    with pytest.raises(FeaturestoreError, match="vectors/c/0/0"):
        fs.sync(store, "copy")
    assert fs.info("copy").datasets == []


def test_a_saved_setup_travels_and_repeats_the_result(store, torchless):
    options = {"concepts": CONCEPTS, "prompt": "a patch of {}", "k": 2, "weighting": "linear"}
    expected = fs.score(store, "photos", **options, save="ours").to_dict()
    fs.sync(store, "copy.h5")
    assert torchless("score", "copy.h5", "photos", "--setup", "ours", "--json").json == expected


def test_adding_rows_rewrites_only_the_last_part(monkeypatch, tmp_path):
    monkeypatch.setattr(row_parts, "_USUAL_ROWS", 64)
    vectors = np.random.default_rng(0).normal(size=(6100, 8))
    for part, rows in (("old", slice(6000)), ("new", slice(6000, None))):
        np.savez(f"{part}.npz", ids=np.arange(6100)[rows], vectors=vectors[rows])
    fs.import_vectors("store", "old.npz", name="set", model="any/model")
    before = {file: file.stat().st_mtime_ns for file in (tmp_path / "store").rglob("*") if file.is_file()}
    fs.import_vectors("store", "new.npz", name="set", append=True)
    assert all(file.stat().st_mtime_ns == time for file, time in before.items())
    parts = list((tmp_path / "store/datasets/set/rows").iterdir())
    assert len(parts) >= 6
    assert 100 <= sum(pq.read_metadata(part).num_rows for part in parts if part not in before) <= 1200
