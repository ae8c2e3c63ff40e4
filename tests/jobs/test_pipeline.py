"""Decoding in processes, and resizing on the encoder's device, which here may be the CPU."""

import io
import tarfile
from pathlib import Path

import numpy as np
import pytest
import skimage.data
import torch
from PIL import Image

import featurestore as fs
from fakes import picture, vector_of, write
from featurestore.encoders.identity import Preprocessing, Profile
from featurestore.errors import FeaturestoreError
from featurestore.images.decoding import PLAIN
from featurestore.images.preparing import fit
from featurestore.images.sources import Patterns, find_images
from featurestore.keys import KeyIndex, as_keys, key_of
from featurestore.store.measures import read_measures
from featurestore_jobs import clip_encoder
from featurestore_jobs.clip_encoder import ClipEncoder
from featurestore_jobs.device_resizing import resize_frames, resizes_as_pillow
from featurestore_jobs.pipeline import decoders, extraction
from featurestore_jobs.pipeline.decoding import SLOT_BYTES, Decoder, Recipe

NEEDS_CUDA = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
DEVICES = ["cpu", pytest.param("cuda", marks=[pytest.mark.gpu, NEEDS_CUDA])]
SIZES = [
    (256, 256),
    (500, 375),
    (375, 500),
    (64, 64),
    (31, 90),
    (224, 224),
    (1601, 1203),
    (300, 900),
    (4000, 9),
    (1, 1),
]


def write_photos(folder, sizes=SIZES):
    photos = [Image.fromarray(photo()) for photo in (skimage.data.coffee, skimage.data.astronaut, skimage.data.chelsea)]
    for number, size in enumerate(sizes):
        photos[number % 3].resize(size).save(data := io.BytesIO(), "JPEG", quality=70 + number % 25)
        write(f"{folder}/{number:03}.jpg", data.getvalue())
    return find_images(folder, Patterns()).files


def extract(store, source, **options):
    job = extraction.Job("set", Profile(), Patterns())
    return extraction.extract(store, find_images(source, job.patterns).files, job, **options)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("slot_bytes", [SLOT_BYTES, 2_500_000, 400_000])
@pytest.mark.parametrize(
    ("size", "resize", "method"),
    [((224, 224), "crop", "bicubic"), ((224, 224), "squash", "bilinear"), ((96, 160), "crop", "bicubic")],
)
def test_the_device_resizes_as_pillow_does(device, slot_bytes, size, resize, method):
    files, preprocessing = write_photos("photos"), Preprocessing(size, resize, method, (), ())
    decoder = Decoder(np.full((1, slot_bytes), 255, np.uint8), KeyIndex(as_keys([])), PLAIN, Patterns(), False)
    sheet, used = decoder.decode_files(files, Recipe(preprocessing, framed=True, quick=False), 0)
    uploads = [torch.from_numpy(part).to(device) for part in (decoder.slots[0, :used], sheet.pixels)]
    resized = resize_frames(uploads, sheet.frames, preprocessing).cpu().numpy()
    apart = np.abs(resized.astype(int) - [fit(Image.open(file.location), preprocessing) for file in files])
    assert (sheet.frames[:, :, 1] != 1).any() == (slot_bytes > 400_000)
    assert apart.max() == 0
    assert resizes_as_pillow(torch.device(device), preprocessing)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("processes", [False, True])
def test_two_devices_that_resize_give_the_vectors_and_measures_of_one_that_does_not(
    tiny_model, monkeypatch, device, processes
):
    """One device stands in for both. A fifth of the files lack only their measures, and some are copies."""
    files = write_photos("photos", [(40 + number % 97, 150 - number % 89) for number in range(600)])
    for file in files[::5]:
        write(f"some/{file.name}", Path(file.location).read_bytes())
        write(f"photos/copy-{file.name}", Path(file.location).read_bytes())
    plain = fs.Store("plain", encoder=ClipEncoder(tiny_model, device="cpu", dtype=torch.float32))
    fs.embed(plain, "photos", name="set")

    monkeypatch.setattr(ClipEncoder, "resizes", True)
    monkeypatch.setattr(clip_encoder, "other_gpus", lambda device: [device])
    encoder = ClipEncoder(tiny_model, device=device, dtype=torch.float32)
    [sibling], encoder.batch_size, batches = encoder.siblings(), 16, []
    encode = sibling.encode_frames
    sibling.encode_frames = lambda *batch: batches.append(batch) or encode(*batch)
    store = fs.Store("framed", encoder=encoder)
    fs.embed(store, "some", name="some")
    assert len(extract(store, "photos", cores=1, processes=processes).encoded) == 480
    assert batches
    assert fs.embed(store, "photos", name="set").encoded == 0
    np.testing.assert_allclose(fs.read(store, "set").vectors, fs.read(plain, "set").vectors, atol=2e-3)
    keys = as_keys(key_of(Path(file.location).read_bytes()) for file in files)
    ours, theirs = (read_measures(one.records, "set", keys) for one in (store, plain))
    for name, values in theirs.items():
        np.testing.assert_allclose(ours[name], values, rtol=2e-3, atol=1e-4, equal_nan=False)


def test_a_device_that_rounds_otherwise_is_not_left_to_resize(monkeypatch):
    monkeypatch.setattr(torch.Tensor, "__matmul__", lambda first, second: first.bmm(second).half().float())
    assert not resizes_as_pillow(torch.device("cpu"), Preprocessing((224, 224), "crop", "bicubic", (), ()))


def write_shards(count, images):
    files = {}
    for shard in range(count):
        with tarfile.open(write(f"shards/{shard}.tar", b""), "w") as archive:
            for number in range(images + 50 * shard):
                data = files[f"{shard}.tar/{number}.png"] = picture("red", 1000 * shard + number)
                member = tarfile.TarInfo(f"{number}.png")
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))
    return files


@pytest.mark.parametrize(
    ("shards", "processes", "slot_bytes"), [(1, True, SLOT_BYTES), (3, True, 1000), (3, False, 1000)]
)
def test_shards_are_read_by_workers_whether_or_not_the_slots_have_room(
    empty, monkeypatch, shards, processes, slot_bytes
):
    monkeypatch.setattr(decoders, "SLOT_BYTES", slot_bytes)
    monkeypatch.setattr(decoders, "_DECODERS_A_READER", 1)
    files = write_shards(shards, 400)
    assert sorted(row.id for row in extract(empty, "shards", cores=2, processes=processes).rows) == sorted(files)
    assert fs.embed(empty, "shards", name="set").encoded == 0
    np.testing.assert_allclose(fs.read(empty, "set").vectors, [vector_of(files[id]) for id in sorted(files)], atol=1e-6)


def test_a_broken_shard_is_named_from_a_process_too(empty):
    write_shards(1, 8)
    write("shards/0.tar", Path("shards/0.tar").read_bytes()[:4096])
    with pytest.raises(FeaturestoreError, match=r"0\.tar can't be read"):
        extract(empty, "shards", cores=1, processes=True)


def test_processes_decode_nothing_that_the_store_has(empty, monkeypatch):
    for number in range(100):
        write(f"photos/{number}.png", picture("red", number))
    fs.embed(empty, "photos", name="set")
    write("photos/new.png", picture("blue"))
    decoded, take = [], extraction._Run.take
    monkeypatch.setattr(extraction._Run, "take", lambda run, sheet: (decoded.extend(sheet.keys), take(run, sheet)))
    result = extract(empty, "photos", cores=2, processes=True)
    assert (len(result.rows), [bytes(key) for key in decoded]) == (101, [key_of(picture("blue"))])


def test_a_full_task_of_web_sized_photos_is_left_to_the_device():
    files, preprocessing = (
        write_photos("photos", [(500, 375)] * 64),
        Preprocessing((224, 224), "crop", "bicubic", (), ()),
    )
    decoder = Decoder(np.empty((1, SLOT_BYTES), np.uint8), KeyIndex(as_keys([])), PLAIN, Patterns(), False)
    sheet, _ = decoder.decode_files(files, Recipe(preprocessing, framed=True, quick=False), 0)
    assert (sheet.frames[:, 1, 0] == 375).sum() == 64
