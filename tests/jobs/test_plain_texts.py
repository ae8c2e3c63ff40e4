"""Texts without torch, against open_clip itself."""

import json
import runpy
import shutil
from pathlib import Path

import huggingface_hub
import numpy as np
import open_clip
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file

import featurestore as fs
from fakes import write
from featurestore.encoders.clip import catalogue, tokenizer
from featurestore.encoders.clip.text_encoder import NumpyTextEncoder
from featurestore.errors import FeaturestoreError
from featurestore_jobs.stock_model import StockModel

STOCK = open_clip.get_tokenizer("ViT-B-32")
AWKWARD = [
    "Crème brûlée, cafe\u0301 and İstanbul's ſ'ſ ΟΔΟΣ",
    "R&amp;amp;D &lt;b&gt; &#x1F600; <b>&eacute;</b>",
    "👩‍👩‍👧 🇫🇷 ☀️!!!",
    "猫の写真 قطة кошка बिल्ली",
    "mojibake: Ã©tÃ© â€” “quoted” ﬁne ＷＩＤＥ",
    "it's they'LL 1,234.5 ½ x² \t\n\x00\x1c\u00a0\u200b a</w>",
    "one <end_of_text> two <START_OF_TEXT>",
    "lone \ud83d half",
    "",
    *("word " * count for count in (74, 75, 76, 300)),
    "x" * 3000,
]


def plain(model, known=None):
    return NumpyTextEncoder(model, known, precision="fast", resize=None)


@given(st.text() | st.lists(st.sampled_from(" ".join(AWKWARD[:7]).split(" "))).map("".join))
@example("&amp;")
def test_tokens_equal_open_clips_on_any_text(text):
    tokens, _ = tokenizer.tokenize(text, 77)
    assert tokens + [0] * (77 - len(tokens)) == STOCK([text])[0].tolist()


@pytest.mark.parametrize("text", AWKWARD, ids=range(len(AWKWARD)))
def test_tokens_equal_open_clips_on_awkward_texts(text):
    tokens, cut = tokenizer.tokenize(text, 77)
    assert tokens + [0] * (77 - len(tokens)) == STOCK([text])[0].tolist()
    assert cut == (len(STOCK.encode(text)) > 75)


def test_the_hubs_vocabulary_is_open_clips(monkeypatch):
    installed = tokenizer._merges()
    monkeypatch.setattr(tokenizer, "find_spec", lambda name: None)
    assert tokenizer._merges() == installed
    monkeypatch.setattr(tokenizer.hub, "fetch", lambda *_: write("merges.txt", "#version\ni n\n"))
    with pytest.raises(FeaturestoreError, match="not CLIP's vocabulary"):
        tokenizer._merges()


@pytest.mark.parametrize("model", ["ViT-B-32/openai", "RN50/openai"])
def test_vectors_and_identity_are_open_clips(model):
    ours, stock = plain(model), StockModel(model, torch.device("cpu"), activation=None)
    assert ours.identity == stock.identity
    with torch.inference_mode():
        expected, cut = stock.encode_texts(AWKWARD)
    vectors, our_cut = ours.encode_texts(AWKWARD)
    assert (vectors * expected).sum(axis=1).min() >= 0.99999
    assert our_cut.tolist() == cut.tolist()


def test_gelu_half_floats_and_many_texts_that_begin_alike(tiny_model):
    shutil.copytree(tiny_model, "model")
    config = json.loads(Path("model/open_clip_config.json").read_text())
    config["model_cfg"] |= {"quick_gelu": False}
    write("model/open_clip_config.json", json.dumps(config))
    weights = load_file(f"{tiny_model}/{catalogue.WEIGHTS}")
    save_file({name: values.half() for name, values in weights.items()}, f"model/{catalogue.WEIGHTS}")
    rng, stock = np.random.default_rng(0), StockModel("model", torch.device("cpu"), activation=None)
    texts = [" ".join(rng.choice(["a", "red", "cat", "!"], rng.integers(1, 12))) for _ in range(600)]
    with torch.inference_mode():
        expected = stock.encode_texts(texts)[0]
    np.testing.assert_allclose(plain("model", stock.identity).encode_texts(texts)[0], expected, atol=1e-5)


def test_the_catalogue_agrees_with_open_clip():
    made = runpy.run_path(str(Path(__file__).parents[2] / "jobs/make_catalogue.py"))["families"]()
    theirs, ours = (
        {name: (family.identity, file) for family in families for name, file in family.files.items()}
        for families in (made, catalogue.families())
    )
    assert len(ours) > 100
    assert ours.items() <= theirs.items()


@pytest.fixture
def local(tiny_model, photos):
    fs.embed("store", photos, name="photos", model=shutil.copytree(tiny_model, "model"))
    return Path("model", catalogue.WEIGHTS)


def test_the_plain_install_searches_for_a_new_text(local, torchless):
    shutil.copytree("store", "other")
    hits = torchless("search", "store", "photos", "a quite new text", "--json").json["hits"]
    expected = fs.search(fs.Store("other", device="cpu"), "photos", "a quite new text").hits
    assert [hit["score"] for hit in hits] == pytest.approx([hit.score for hit in expected], abs=1e-3)
    assert any("NumPy" in runtime["backend"] for runtime in fs.info("store").cache["texts"].runtimes)
    assert "needs torch" in torchless("embed", "new", "photos", "--name", "photos").err


def test_the_plain_install_completes_an_imported_store(torchless):
    np.save("vectors.npy", np.random.default_rng(0).normal(size=(5, 512)))
    fs.import_vectors("store", "vectors.npy", name="set", model="ViT-B-32/openai")
    assert len(torchless("search", "store", "set", "a cat", "--json").json["hits"]) == 5
    assert fs.info("store").encoder == plain("ViT-B-32/openai").identity


@pytest.mark.parametrize("change", ["image tower", "cut short", "gone"])
def test_other_weights_are_refused_and_nothing_is_stored(local, torchless, change):
    before = fs.info("store").cache["texts"].vectors
    if change == "image tower":
        weights = load_file(local)
        save_file(weights | {"visual.proj": weights["visual.proj"] + 1e-3}, local)
    elif change == "cut short":
        local.write_bytes(local.read_bytes()[:-4])
    else:
        local.unlink()
    failed = torchless("search", "store", "photos", "a quite new text")
    cause = {"image tower": "differs in weights", "cut short": "cut short", "gone": "not on this machine"}[change]
    assert (failed.status, cause in failed.err, "--encoder" in failed.err) == (1, True, True)
    assert fs.info("store").cache["texts"].vectors == before


def test_weights_that_are_written_over_while_in_use_are_refused(local):
    encoder = plain("model", fs.info("store").encoder)
    with local.open("r+b") as file:
        file.seek(-4, 2)
        file.write(b"\0" * 4)
    with pytest.raises(FeaturestoreError, match="changed while"):
        encoder.encode_texts(["a cat"])


def test_another_kind_of_model_downloads_nothing(monkeypatch):
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *_: pytest.fail("downloaded"))
    with pytest.raises(FeaturestoreError, match="needs torch"):
        plain("ViT-B-16-SigLIP/webli")


def test_a_file_that_the_hub_is_known_to_lack_is_not_asked_for_again(monkeypatch):
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_: huggingface_hub._CACHED_NO_EXIST)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *_: pytest.fail("downloaded"))
    with pytest.raises(FeaturestoreError, match="has no open_clip_model"):
        plain("ViT-B-32/openai")


def test_a_folders_weights_may_have_any_name(local):
    local.rename(local.with_name("model.safetensors"))
    assert plain("model", fs.info("store").encoder).identity == fs.info("store").encoder
