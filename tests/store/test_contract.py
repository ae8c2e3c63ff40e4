"""One suite for every form of store. The reading half also runs through the service."""

import json

import numpy as np
import pytest

import featurestore as fs
from fakes import CONCEPTS, ColourEncoder, picture, vector_of, write
from featurestore.errors import DamagedError, FeaturestoreError, UsageError
from featurestore.keys import as_keys
from featurestore.plumbing.sealing import checksum
from featurestore.store.backends import open_objects
from featurestore.store.origins import Origin, note_origin
from featurestore.view import neighbours


def change(store, path, data):
    with store.writing():
        store.objects.delete(path) if data is None else store.objects.write(path, data)


def chunks(store):
    return sorted(path for path in store.objects.list("cache/images/") if "/vectors/c/" in path)


def test_every_id_has_the_vector_of_its_bytes(form, photos):
    rows = fs.read(form.address, "photos")
    ids = rows.table["id"].to_pylist()
    assert ids == sorted(str(file.relative_to(photos)) for file in photos.rglob("*.png"))
    assert rows.table["label"].to_pylist() == [id.split("/")[0] for id in ids]
    np.testing.assert_allclose(rows.vectors, [vector_of((photos / id).read_bytes()) for id in ids], atol=1e-6)


def test_analyses_equal_those_of_a_folder(form, photos, tmp_path):
    plain = fs.Store(tmp_path / "plain", encoder=ColourEncoder())
    fs.embed(plain, photos, name="photos")
    for verb, options in (
        (fs.score, {"concepts": CONCEPTS}),
        (fs.explain, {"concepts": CONCEPTS, "clusters": 2}),
        (fs.cluster, {"k": 3}),
        (fs.search, {"id": "red/0.png"}),
    ):
        assert verb(form.address, "photos", **options).to_dict() == verb(plain, "photos", **options).to_dict()
    assert fs.verify(form.address).ok


def test_old_versions_stay_readable(form, photos):
    before = fs.read(form.address, "photos")
    first = fs.info(form.address).datasets[0].version
    write(photos / "red/0.png", picture("blue", 77))
    second = fs.embed(form.store, photos, name="photos").version
    assert [v.version for v in fs.versions(form.address, "photos").versions] == [second, first]
    np.testing.assert_array_equal(fs.read(form.address, f"photos@{first[:6]}").vectors, before.vectors)
    assert (fs.read(form.address, "photos").vectors != before.vectors).any(axis=1).sum() == 1


def test_no_change_makes_no_version_and_no_encoding(form, photos):
    again = fs.embed(form.store, photos, name="photos")
    assert (again.encoded, again.cached, form.store.encoder.images) == (0, 18, 18)
    assert len(fs.versions(form.address, "photos").versions) == 1


@pytest.mark.parametrize("fault", ["deleted", "altered", "swapped"])
def test_a_damaged_chunk_is_named_and_then_mended(form, photos, fault):
    for at in range(18):
        write(photos / f"more/{at}.png", picture("red", 500 + at))
    fs.embed(form.store, photos, name="photos")
    first, second = chunks(form.store)
    data = form.store.objects.read(first)
    faults = {"deleted": None, "altered": bytes([data[0] ^ 1]) + data[1:], "swapped": form.store.objects.read(second)}
    change(form.store, first, faults[fault])

    with pytest.raises(DamagedError, match=first):
        fs.read(form.address, "photos")
    assert [problem.path for problem in fs.verify(form.address).problems] == [first]

    fs.verify(form.store, mend=True)
    assert fs.embed(fs.Store(form.store.address, encoder=ColourEncoder()), photos, name="photos").encoded == 18
    assert fs.verify(form.address).ok


@pytest.mark.parametrize("folder", ["versions/", "markers/images/", "datasets/photos/rows/", "encoder/", "format/"])
@pytest.mark.parametrize("cut", [1, 40])
def test_a_damaged_manifest_gets_an_error_that_names_it(form, folder, cut, monkeypatch):
    monkeypatch.setenv("FEATURESTORE_CACHE", "another-machine")
    [path] = form.store.objects.list(folder)
    change(form.store, path, form.store.objects.read(path)[:cut])
    with pytest.raises(FeaturestoreError, match=path):
        fs.score(form.address, "photos", concepts=CONCEPTS)


def test_a_newer_format_is_refused(form):
    change(form.store, "format/store.json", json.dumps({"format": 99}).encode())
    with pytest.raises(FeaturestoreError, match=r"format 99.*Upgrade"):
        fs.info(form.address)


@pytest.mark.parametrize("name", ["../other", "/etc", "a/b", "", ".hidden", "a\\b"])
def test_names_cannot_leave_the_store(form, name):
    with pytest.raises(UsageError, match="can't name a dataset"):
        fs.read(form.address, name)


def test_a_version_cannot_point_outside_the_store(form):
    [path] = form.store.objects.list("versions/")
    record = json.loads(form.store.objects.read(path))["record"]
    record["content"]["parts"] = ["../../../../secret"]
    with form.store.writing():
        form.store.records.write(path, record)
    with pytest.raises(DamagedError, match="parts"):
        fs.read(form.address, "photos")


def test_an_index_that_holds_a_pickle_is_never_loaded(form, tmp_path, monkeypatch):
    monkeypatch.setattr(neighbours, "EXACT_UP_TO", 0)

    class Payload:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    np.save("index.npy", np.array([Payload()], object))
    version = fs.info(form.address).datasets[0].version
    with form.store.writing():
        name = checksum((tmp_path / "index.npy").read_bytes())
        form.store.records.put(f"datasets/photos/indexes/{name}.npy", (tmp_path / "index.npy").read_bytes())
        record = {"kind": "approximate", "recall": 1, "centres": name, "assignment": name}
        form.store.records.write(f"datasets/photos/indexes/{version}.json", record)
    with pytest.raises(DamagedError, match="not a plain array"):
        fs.search(form.address, "photos", id="red/0.png")
    assert not (tmp_path / "ran").exists()


def test_a_picture_is_shown_only_if_its_hash_is_the_rows(form, photos, tmp_path):
    for file in photos.rglob("*.png"):
        write(tmp_path / "private" / file.relative_to(photos), picture("red", 9999))
        file.unlink()
    with form.store.writing():
        note_origin(form.store.records, "photos", Origin(str(tmp_path / "private")), as_keys([]))
    fs.cluster(form.address, "photos", k=2, report="page.html")
    assert "data:image/jpeg" not in (tmp_path / "page.html").read_text()


def test_a_store_holds_no_pixels_and_no_credential(form, photos):
    stored = b"".join(form.store.objects.read(path) for path in form.store.objects.list(""))
    assert b"\x89PNG" not in stored
    assert b"JFIF" not in stored
    assert b"test-password" not in stored


@pytest.mark.parametrize(
    ("other", "field"),
    [({"weights": "other"}, "weights"), ({"precision": "fast"}, "precision"), ({"resize": "pad"}, "resize")],
)
def test_another_encoder_is_refused_by_field(address, photos, other, field):
    fs.embed(fs.Store(address, encoder=ColourEncoder()), photos, name="photos")
    with pytest.raises(FeaturestoreError, match=f"another encoder.*{field}"):
        fs.embed(fs.Store(address, encoder=ColourEncoder(**other)), photos, name="other")
    assert fs.embed(fs.Store(address, encoder=ColourEncoder(model="renamed")), photos, name="other").encoded == 0


def test_removal_compaction_and_pruning(address, photos):
    store = fs.Store(address, encoder=ColourEncoder())
    for colour in ("red", "green", "blue"):
        fs.embed(store, photos / colour, name=colour)
    before, texts = fs.read(address, "red").vectors, fs.info(address).cache["texts"].vectors
    fs.remove(address, "blue")
    with pytest.raises(FeaturestoreError, match="was removed"):
        fs.read(address, "blue")

    assert fs.compact(address, prune=True, dry_run=True).pruned_vectors == 0
    assert fs.compact(address, prune=True, grace="0", dry_run=True).pruned_vectors == 6
    assert fs.compact(address).merged_segments == 5
    assert (fs.info(address).cache["images"].vectors, fs.info(address).cache["images"].segments) == (18, 1)
    assert fs.compact(address, prune=True, grace="0").pruned_vectors == 6

    assert (fs.info(address).cache["images"].vectors, fs.info(address).cache["texts"].vectors) == (12, texts)
    np.testing.assert_array_equal(fs.read(store, "red").vectors, before)
    assert fs.verify(address).ok


def test_only_the_first_create_wins(address):
    objects = open_objects(address)
    with objects.writing():
        objects.create("format/store.json", b"first")
        objects.create("format/store.json", b"second")
    assert open_objects(address).read("format/store.json") == b"first"


def test_a_missing_store_is_an_error_and_is_not_made(address, tmp_path):
    with pytest.raises(FeaturestoreError, match="There is no store"):
        fs.info(address)
    assert not list(tmp_path.iterdir())
