"""The real encoder on real data, against the reference figures."""

import tarfile

import numpy as np
import pytest

import featurestore as fs

LBEE = {"tops": (0.84, 0.20), "pdiff": (0.80, 0.14), "setdiff": (0.64, 0.13), "fpdiff": (0.80, 0.18)}


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    return fs.Store(tmp_path_factory.mktemp("real") / "store.zarr")


def test_cifar_100(real, data):
    fs.import_vectors(real, data / "cifar100/vectors.npz", name="cifar", model="ViT-B-32/openai")
    found = fs.score(real, "cifar", concepts=data / "cifar100/concepts.json").methods
    for name, expected in {"orca-r": (83.42, 66.94, 63.94), "zeroshot-msp": (82.75, 68.11, 64.31)}.items():
        figures = 100 * np.array([found[name].auroc, found[name].fpr95, found[name].accuracy])
        assert (abs(figures - expected) <= [0.1, 0.5, 0.1]).all(), figures
    assert found["consensus"].accuracy == found["orca-r"].accuracy
    assert found["consensus"].auroc >= 0.86


def test_planted_failures(real, data):
    folder = data / "planted"
    with tarfile.open(folder / "images.tar.xz") as archive:
        archive.extractall("images", filter="data")
    fs.embed(real, "images", name="planted")
    given = {name: folder / f"{name}.csv" for name in ("predictions", "relevance")}
    runs = [fs.explain(real, "planted", **given, sentences=folder / "sentences.txt", seed=seed) for seed in range(5)]
    words = ("blurry", "noisy", "pixelated", "cassette player", "church")
    assert [sum(word in sentence for sentence in runs[0].failure_sentences) for word in words] == [1] * 5
    assert len(runs[0].failure_sentences) == 5
    for name, expected in LBEE.items():
        figures = np.mean([(run.methods[name].tpr, run.methods[name].ji) for run in runs], axis=0)
        assert (abs(figures - expected) <= [0.2, 0.07]).all(), (name, figures)
    verified = runs[0].methods["verified"]
    assert (verified.tpr >= 0.8, verified.ji >= 0.7) == (True, True)

    said = " ".join(fs.explain(real, "planted", predictions=given["predictions"]).methods["verified"].sentences)
    assert ("blur" in said, "pixelated" in said) == (True, True)
    scores = fs.score(real, "planted", predictions=given["predictions"], method="model,consensus").methods
    assert scores["model"].accuracy == 0.6265
    assert scores["consensus"].auroc > scores["model"].auroc
