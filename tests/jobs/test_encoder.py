"""Real open_clip models. Each fast path is compared with open_clip's own forward pass."""

import functools
import json
import pickle
import shutil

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
from featurestore.images.preparing import fit, prepare
from featurestore_jobs import checkpoints, towers
from featurestore_jobs.clip_encoder import ClipEncoder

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
    assert np.mean(found >= 0.995) >= 0.99


@pytest.mark.parametrize("model", ["ViT-B-16-SigLIP/webli", "ViT-B-16/openai", "ViT-B-32/openai"])
def test_models_agree_with_open_clip(model, pictures):
    architecture, tag = model.split("/")
    stock, _, transform = open_clip.create_model_and_transforms(architecture, tag, force_quick_gelu=tag == "openai")
    ours = load(model)
    tokenizer = open_clip.get_tokenizer(architecture) if tag == "openai" else ours._tokenizer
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


def test_bfloat16_meets_the_fast_tolerance(pictures):
    exact, encoder = encode(load(), pictures), load(precision="fast", dtype=torch.bfloat16)
    assert_fast_tolerance(cosines(encode(encoder, pictures), exact))
    assert encoder.runtime["compute"] == "bfloat16"


def test_a_large_jpeg_is_decoded_at_a_fraction_unless_it_is_smooth(tmp_path):
    rng, encoder, decoded = np.random.default_rng(0), load(), {"fast": [], "exact": []}
    for name in ("astronaut", "chelsea", "coffee", "immunohistochemistry", "hubble_deep_field", "colorwheel"):
        picture = Image.fromarray(getattr(skimage.data, name)()).resize((4000, 3000))
        grainy = np.asarray(picture) + rng.integers(-6, 7, (3000, 4000, 1), np.int16)
        Image.fromarray(grainy.clip(0, 255).astype(np.uint8)).save(file := tmp_path / "large.jpg", quality=90)
        for precision, found in decoded.items():
            found.append(prepare(file.read_bytes(), encoder.identity.preprocessing, precision)[1])
    assert [picture.width for picture in decoded["fast"]] == [2000] * 5 + [4000]
    assert_fast_tolerance(cosines(encode(encoder, decoded["fast"]), encode(encoder, decoded["exact"])))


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
        monkeypatch.setattr(towers, "uses_onednn", lambda *_, onednn=onednn: onednn)
        encoder = ClipEncoder(tiny_model, precision="exact", device="cpu")
        found.append(np.r_[encode(encoder, pictures), encoder.encode_texts(TEXTS)[0]])
    np.testing.assert_allclose(*found, atol=1e-5)


def test_a_batch_that_runs_out_of_memory_is_split(tiny_model, pictures):
    encoder = ClipEncoder(tiny_model, precision="exact")
    expected, tower = encode(encoder, pictures * 3), encoder._image_tower

    def small(batch):
        if len(batch) > 3:
            raise torch.OutOfMemoryError
        return tower(batch)

    encoder._image_tower = small
    np.testing.assert_allclose(encode(encoder, pictures * 3), expected, atol=1e-5)


def test_a_batch_that_gives_nan_is_done_again_in_fp32(tiny_model, pictures):
    expected = encode(ClipEncoder(tiny_model, precision="exact"), pictures)
    encoder = ClipEncoder(tiny_model, dtype=torch.bfloat16)
    encoder._image_tower = lambda batch: torch.full((len(batch), 32), torch.nan, device=batch.device)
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

    monkeypatch.setattr(checkpoints.huggingface_hub, "try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr(checkpoints.huggingface_hub, "hf_hub_download", offline)
    with pytest.raises(FeaturestoreError, match=r"\(ConnectionError\).*local checkpoint"):
        ClipEncoder("ViT-B-32/openai")


def test_a_mistyped_model_gets_a_suggestion():
    with pytest.raises(FeaturestoreError, match="Did you mean ViT-B-32/openai"):
        ClipEncoder("ViT-B32/openai")
