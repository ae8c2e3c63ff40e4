"""Checkpoints, tokenizers and devices that are not as one would assume."""

import json
import shutil
from pathlib import Path

import huggingface_hub
import numpy as np
import open_clip
import pytest
import torch
import transformers
from PIL import Image

import featurestore as fs
from fakes import write
from featurestore.errors import FeaturestoreError
from featurestore.images import samples
from featurestore.images.preparing import fit
from featurestore_jobs import checkpoints
from featurestore_jobs.arithmetic import TorchArithmetic
from featurestore_jobs.clip_encoder import ClipEncoder

PIXELS = np.random.default_rng(0).integers(0, 256, (12, 64, 64, 3), np.uint8)


def edited(model, **changes):
    shutil.copytree(model, "model")
    config = json.loads(Path("model/open_clip_config.json").read_text())
    config["model_cfg"]["text_cfg"] |= changes.pop("text_cfg", {})
    write("model/open_clip_config.json", json.dumps(config | changes))
    return "model"


def test_a_model_that_does_not_bear_16_bits_keeps_the_tolerance(tmp_path):
    samples.write_samples(tmp_path)
    encoder = ClipEncoder("RN50/openai", dtype=torch.bfloat16, device="cpu")
    files = sorted(tmp_path.rglob("*.jpg"))[::7]
    pixels = np.stack([fit(Image.open(file).convert("RGB"), encoder.identity.preprocessing) for file in files])
    fast = np.concatenate([encoder.encode_images(part) for part in np.split(pixels, [1, 3, 24])])
    exact = ClipEncoder("RN50/openai", precision="exact", device="cpu").encode_images(pixels)
    assert (fast * exact).sum(axis=1).mean() >= 0.9995


@pytest.mark.parametrize("file", ["vocab.txt", "tokenizer.json"])
def test_a_tokenizer_of_other_files_loads(tiny_model, file, monkeypatch):
    """One repository needs its config.json, as CLIPA's does, and the other has no tokenizer_config.json."""
    repo = write("repo/vocab.txt", "[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\na\nphoto\n").parent
    write(repo / "config.json", json.dumps({"model_type": "bert"}))
    if file == "tokenizer.json":
        transformers.AutoTokenizer.from_pretrained(repo).backend_tokenizer.save(str(repo / file))
        (repo / "vocab.txt").unlink()

    def download(name, file, **options):
        if not (repo / file).exists():
            raise huggingface_hub.errors.EntryNotFoundError(file)
        return shutil.copy(repo / file, write("downloaded/.keep", "").parent)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    encoder = ClipEncoder(edited(tiny_model, text_cfg={"hf_tokenizer_name": "someone/words"}))
    assert encoder._stock.tokenizer(["a photo"])[0, :4].tolist() == [2, 5, 6, 3]


def test_a_tokenizer_is_tried_before_any_image_is_encoded(tiny_model, photos, monkeypatch):
    def absent(*arguments, **options):
        raise huggingface_hub.errors.EntryNotFoundError("absent")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", absent)
    model = edited(tiny_model, text_cfg={"hf_tokenizer_name": "someone/absent"})
    with pytest.raises(FeaturestoreError, match="someone/absent"):
        fs.embed("store", photos, name="photos", model=model)
    assert not Path("store").exists()


def test_a_bare_checkpoint_must_name_its_activation():
    write("weights.pt", b"")
    with pytest.raises(FeaturestoreError, match=r"ViT-B-32-quickgelu/weights\.pt.*ViT-B-32-gelu/weights\.pt"):
        checkpoints.resolve("ViT-B-32/weights.pt")
    for name, quick in (("ViT-B-32-gelu", False), ("ViT-B-32-quickgelu", True)):
        checkpoint = checkpoints.resolve(f"{name}/weights.pt")
        assert bool(checkpoint.config.get("quick_gelu")) == quick
        assert checkpoints.resolve(checkpoint.name) == checkpoint


def test_null_in_a_config_means_the_default(tiny_model):
    model = edited(tiny_model, preprocess_cfg={"mean": None, "std": None, "resize_mode": None})
    assert ClipEncoder(model).identity.preprocessing.mean == open_clip.OPENAI_DATASET_MEAN


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine on which CUDA fails")
def test_a_gpu_that_cannot_run_gives_way_to_the_cpu(tiny_model, monkeypatch, caplog):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    assert ClipEncoder(tiny_model).device.type == "cpu"
    assert "cuda" in caplog.text
    with pytest.raises(FeaturestoreError, match="cuda"):
        ClipEncoder(tiny_model, device="cuda")


def test_a_cpu_that_runs_out_of_memory_gets_smaller_batches(tiny_model):
    encoder = ClipEncoder(tiny_model, precision="exact", device="cpu")
    expected, tower = encoder.encode_images(PIXELS), encoder._images.chosen
    encoder._images.chosen = lambda batch: torch.empty(2**60, dtype=torch.uint8) if len(batch) > 3 else tower(batch)
    np.testing.assert_allclose(encoder.encode_images(PIXELS), expected, atol=1e-5)


def test_a_model_that_does_not_fit_its_device_is_explained(tiny_model, monkeypatch):
    monkeypatch.setattr(TorchArithmetic, "array", lambda *_: torch.empty(2**60, dtype=torch.uint8))
    with pytest.raises(FeaturestoreError, match="memory"):
        ClipEncoder(tiny_model, device="cpu")
