"""Real open_clip models. Each fast path is compared with open_clip's own forward pass."""

import functools
import json
import os
import pickle
import shutil
import subprocess
import sys
import tarfile
from concurrent.futures import ThreadPoolExecutor

import huggingface_hub
import numpy as np
import open_clip
import pytest
import skimage.data
import torch
from PIL import Image
from safetensors.torch import load_file

import featurestore as fs
from fakes import write
from featurestore.encoders.identity import Preprocessing
from featurestore.errors import FeaturestoreError
from featurestore.images import samples
from featurestore.images.preparing import fit
from featurestore_jobs import arithmetic, int8
from featurestore_jobs.clip_encoder import ClipEncoder
from featurestore_jobs.pipeline.resizing import quick_resize

TEXTS = ["a photo of a cat", "a photo of a cat, whiskers", "a photo", "Été 猫 =1+1", "a photo of a cat", "word " * 100]
SAME_AS = {
    "upright.png": ["exif-rotated.png", "exif-rotated.jpg", "cmyk.jpg", "really-a-png.JPEG", "lossless.webp"],
    "grey-8bit.png": ["grey-16bit.png", "grey-16bit.tif"],
    "logo-on-white.png": ["logo-rgba.png", "logo-palette.png"],
}


@functools.lru_cache(1)
def load(model="ViT-B-32/openai", precision="exact", dtype=None):
    return ClipEncoder(model, precision=precision, dtype=dtype, device="cpu")


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    samples.write_samples(folder := tmp_path_factory.mktemp("samples"))
    return [Image.open(file).resize((301, 240)) for file in sorted(folder.rglob("00-*"))[:4]]


def encode(encoder, pictures):
    return encoder.encode_images(np.stack([fit(one, encoder.identity.preprocessing) for one in pictures]))


def cosines(ours, theirs):
    return (ours * np.asarray(theirs)).sum(axis=1)


def assert_fast_tolerance(found):
    assert found.mean() >= 0.9995
    assert found.min() >= 0.997


@pytest.mark.parametrize("model", ["ViT-B-16-SigLIP/webli", "ViT-B-16/openai", "ViT-B-32/openai"])
def test_models_agree_with_open_clip(model, pictures):
    architecture, tag = model.split("/")
    stock, _, transform = open_clip.create_model_and_transforms(architecture, tag, force_quick_gelu=tag == "openai")
    ours = load(model)
    tokenizer = open_clip.get_tokenizer(architecture) if tag == "openai" else ours._stock.tokenizer
    with torch.inference_mode():
        image_vectors = stock.eval().encode_image(torch.stack(list(map(transform, pictures))), normalize=True)
        text_vectors = stock.encode_text(tokenizer(TEXTS), normalize=True)
    assert cosines(encode(ours, pictures), image_vectors).min() >= 0.99999
    vectors, cut = ours.encode_texts(TEXTS)
    assert cosines(vectors, text_vectors).min() >= 0.99999
    assert cut.tolist() == [False] * 5 + [True]
    assert ours.identity.logit_scale == pytest.approx(stock.logit_scale.exp().item(), abs=1e-3)
    assert (image_vectors.numpy() @ vectors[0]).argmax() == 1


def test_one_image_alone_and_among_others(pictures):
    alone, among = encode(load(), pictures[:1]), encode(load(), pictures * 8)
    assert cosines(alone, among[:1]) >= 0.99999


def test_images_are_encoded_as_a_viewer_shows_them(data):
    store = fs.Store("store", encoder=load())
    result = fs.embed(store, data.parent / "inputs", name="set")
    assert [failure.id for failure in result.failed] == [
        "deep/colour-bands-4-3-2-of-13.tif",
        "empty.jpg",
        "error-page.jpg",
        "truncated.jpg",
    ]
    rows = fs.read(store, "set")
    vectors = dict(zip(rows.table["id"].to_pylist(), rows.vectors, strict=True))
    for plain, others in SAME_AS.items():
        for other in others:
            assert vectors[plain] @ vectors[other] >= (0.99 if other.endswith("jpg") else 0.9999), other


@pytest.mark.parametrize("precision", ["exact", "fast"])
def test_vectors_meet_the_tolerances_on_eurosat(data, eurosat_sample, precision):
    reference, store = (np.load(data / "eurosat/reference.npz"), fs.Store("store", encoder=load(precision=precision)))
    fs.embed(store, eurosat_sample, name="set")
    rows = fs.read(store, "set")
    found = cosines(rows.vectors, reference["vectors"][np.argsort(reference["ids"])])
    assert_fast_tolerance(found)
    assert precision == "fast" or found.min() >= 0.99999
    assert (
        cosines(store.encoder.encode_texts(reference["texts"].tolist())[0], reference["text_vectors"]).min() >= 0.99999
    )


@pytest.mark.parametrize("dtype", ["bfloat16", "int8"])
def test_each_quick_format_meets_the_fast_tolerance(pictures, dtype):
    if dtype == "int8" and not int8.has_int8(torch.device("cpu")):
        pytest.skip("int8 needs an x86 CPU with VNNI")
    turned = [one.rotate(angle) for one in pictures for angle in (0, 90, 180, 270)]
    hard = [*pictures, Image.new("RGB", (64, 64), "white"), Image.linear_gradient("L").convert("RGB")]
    exact, encoder = encode(load(), hard), ClipEncoder("ViT-B-32/openai", dtype=getattr(torch, dtype), device="cpu")
    encode(encoder, turned)
    found = cosines(encode(encoder, hard), exact)
    assert encoder.runtime["compute"] == dtype
    assert_fast_tolerance(found)


def test_int8_is_not_used_without_vnni():
    script = "import torch; from featurestore_jobs.int8 import has_int8; print(has_int8(torch.device('cpu')))"
    held = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2", "ATEN_CPU_CAPABILITY": "avx2"}
    done = subprocess.run([sys.executable, "-c", script], env=held, capture_output=True, check=True)
    assert done.stdout.strip() == b"False"


def test_the_most_sensitive_photos_keep_a_margin_to_the_tolerance(data, tmp_path):
    """With the early blocks in 8 bits too, some of these fall to about 0.997."""
    wanted = ["1536.jpg", "0325.jpg", "0456.jpg", "1949.jpg"]
    with tarfile.open(data / "planted/images.tar.xz", "r|xz") as archive:
        archive.extractall(tmp_path, (member for member in archive if member.name[2:] in wanted), filter="data")
    photos = [Image.open(tmp_path / name).convert("RGB") for name in wanted]
    exact, encoder = encode(load(), photos), ClipEncoder("ViT-B-32/openai", device="cpu")
    encode(encoder, photos * 4)
    assert cosines(encode(encoder, photos), exact).min() >= 0.998


def test_a_missing_private_operation_gives_way_to_the_plain_path(tiny_model, pictures, monkeypatch):
    expected = encode(ClipEncoder(tiny_model, precision="exact", device="cpu"), pictures * 6)
    monkeypatch.setattr(torch.ops, "onednn", object(), raising=False)
    monkeypatch.setattr(torch.ops, "mkldnn", object(), raising=False)
    monkeypatch.setattr(arithmetic, "has_onednn", arithmetic.has_onednn.__wrapped__)
    encoder = ClipEncoder(tiny_model, device="cpu")
    assert_fast_tolerance(cosines(encode(encoder, pictures * 6), expected))
    assert encoder.runtime["compute"] != "int8"


def test_the_rotation_commutes_with_a_norm():
    rotation, x = int8._rotation(48), torch.randn(5, 48, generator=torch.Generator().manual_seed(1)) + 3
    torch.testing.assert_close(torch.layer_norm(x @ rotation, (48,)), torch.layer_norm(x, (48,)) @ rotation)
    assert rotation.abs().max() < 0.8


def test_encoding_leaves_the_number_of_threads_alone(tiny_model, pictures):
    before = torch.get_num_threads()
    encode(ClipEncoder(tiny_model, precision="exact", device="cpu"), pictures * before * 2)
    with ThreadPoolExecutor(1) as pool:
        assert (torch.get_num_threads(), pool.submit(torch.get_num_threads).result()) == (before, before)


@pytest.mark.parametrize(("resize", "interpolation"), [("crop", "bicubic"), ("pad", "bicubic"), ("squash", "bilinear")])
def test_a_large_picture_is_shrunk_to_nearly_pillows_pixels(resize, interpolation):
    recipe = Preprocessing((224, 224), resize, interpolation, (), ())
    for name, size in (("coffee", (4000, 3000)), ("astronaut", (1201, 2999)), ("chelsea", (2268, 4032))):
        picture = Image.fromarray(getattr(skimage.data, name)()).resize(size)
        apart = np.abs(fit(picture, recipe, quick_resize).astype(int) - fit(picture, recipe))
        assert apart.max() <= 2
        assert apart.mean() < 0.005


@pytest.mark.parametrize(("resize", "mode"), [("crop", "shortest"), ("pad", "longest"), ("squash", "squash")])
@pytest.mark.parametrize("size", [(64, 64), (301, 240), (227, 640), (224, 225)])
def test_resizing_equals_open_clips(resize, mode, size):
    picture = Image.fromarray(np.random.default_rng(0).integers(0, 256, (*size, 3), np.uint8))
    stock = open_clip.image_transform(224, is_train=False, resize_mode=mode, mean=(0, 0, 0), std=(1, 1, 1))
    expected = (255 * stock(picture)).round().permute(1, 2, 0).numpy()
    np.testing.assert_array_equal(fit(picture, Preprocessing((224, 224), resize, "bicubic", (), ())), expected)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")
def test_both_cpu_back_ends_agree(tiny_model, pictures, monkeypatch):
    found = []
    for onednn in (False, True):
        monkeypatch.setattr(arithmetic, "uses_onednn", lambda *_, onednn=onednn: onednn)
        encoder = ClipEncoder(tiny_model, precision="exact", device="cpu")
        found.append(np.r_[encode(encoder, pictures), encoder.encode_texts(TEXTS)[0]])
    np.testing.assert_allclose(*found, atol=1e-5)


def test_a_batch_that_runs_out_of_memory_is_split(tiny_model, pictures):
    encoder = ClipEncoder(tiny_model, precision="exact")
    expected, tower = encode(encoder, pictures * 3), encoder._images.chosen

    def small(batch):
        if len(batch) > 3:
            raise torch.OutOfMemoryError
        return tower(batch)

    encoder._images.chosen = small
    np.testing.assert_allclose(encode(encoder, pictures * 3), expected, atol=1e-5)


def test_a_batch_that_gives_nan_is_done_again_in_fp32(tiny_model, pictures):
    expected = encode(ClipEncoder(tiny_model, precision="exact"), pictures)
    encoder = ClipEncoder(tiny_model, precision="exact")
    encoder._images.chosen = lambda batch: torch.full((len(batch), 32), torch.nan, device=batch.device)
    np.testing.assert_allclose(encode(encoder, pictures), expected, atol=1e-5)


def test_the_same_weights_elsewhere_are_the_same_encoder_and_others_are_not(tiny_model, photos):
    fs.embed("store", photos, name="photos", model=tiny_model)
    weights = load_file(f"{tiny_model}/open_clip_model.safetensors")
    shutil.copy(f"{tiny_model}/open_clip_config.json", write("moved/weights.pt", b"").parent)
    torch.save(weights, "moved/weights.pt")
    assert fs.embed("store", photos, name="photos", model="moved/weights.pt").encoded == 0
    weights["visual.proj"][0, 0] += 1e-3
    torch.save(weights, "moved/weights.pt")
    with pytest.raises(FeaturestoreError, match="differs in weights"):
        fs.embed("store", photos, name="photos", model="moved/weights.pt")


def test_a_checkpoint_cannot_run_code(tiny_model, tmp_path):
    class Payload:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    shutil.copy(f"{tiny_model}/open_clip_config.json", write("model/weights.pt", pickle.dumps(Payload(), 2)).parent)
    with pytest.raises(FeaturestoreError, match="pickled code"):
        ClipEncoder("model")
    assert not (tmp_path / "ran").exists()
    config = json.loads((tmp_path / "model/open_clip_config.json").read_text())
    config["model_cfg"]["text_cfg"]["tokenizer_kwargs"] = {"trust_remote_code": True}
    write("model/open_clip_config.json", json.dumps(config))
    with pytest.raises(FeaturestoreError, match="code of its own"):
        ClipEncoder("model")


def test_a_download_is_announced_and_a_failed_one_names_the_way_out(monkeypatch, caplog):
    def offline(*_):
        assert "Downloading" in caplog.text
        raise ConnectionError

    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    with pytest.raises(FeaturestoreError, match=r"\(ConnectionError\).*local checkpoint"):
        ClipEncoder("ViT-B-32/openai")


def test_a_mistyped_model_gets_a_suggestion():
    with pytest.raises(FeaturestoreError, match="Did you mean ViT-B-32/openai"):
        ClipEncoder("ViT-B32/openai")
