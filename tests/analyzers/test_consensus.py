import numpy as np
import pytest

from fakes import mixture, random_vectors
from featurestore.analyzers.class_model import class_evidence
from featurestore.analyzers.consensus import consensus, consensus_for_model
from featurestore.analyzers.metrics import metrics
from featurestore.analyzers.orca import orca
from featurestore.vectors import unit


def task(sizes):
    """Clear clusters, and concepts that point only roughly at them."""
    images, labels, centres = mixture(sizes, noise=0.2)
    return (
        images,
        labels,
        unit(0.6 * centres[:, None] + random_vectors(len(sizes) * 5, 32, 1).reshape(len(sizes), 5, 32)),
    )


@pytest.mark.parametrize("sizes", [[150] * 8, [500, 250, 120, 60, 30, 15, 8, 5], [400, 400] + [0] * 6, [1200] * 8])
def test_it_keeps_the_predictions_and_ranks_them_better(sizes):
    images, labels, concepts = task(sizes)
    plain = orca(images, concepts)
    better = consensus(images, concepts, plain)
    np.testing.assert_array_equal(better.prediction, plain.prediction)
    assert (
        metrics(better.rank, plain.prediction == labels).auroc
        > metrics(plain.rank, plain.prediction == labels).auroc + 0.05
    )


def test_with_few_images_it_is_orca_r():
    images, _, concepts = task([5] * 8)
    assert consensus(images, concepts, plain := orca(images, concepts)) is plain


def test_identical_images_give_finite_confidences():
    images, _, concepts = task([1, 1])
    images = images[[0] * 80]
    assert np.isfinite(consensus(images, concepts, orca(images, concepts)).rank).all()
    assert np.isfinite(consensus_for_model(images, np.arange(80) % 2, np.ones(80), concepts[:, 0]).rank).all()


def test_a_point_does_not_vouch_for_its_own_class():
    points = np.random.default_rng(0).normal(size=(60, 40)).astype(np.float32)
    classes = np.arange(60) % 20
    assert (class_evidence(points, np.eye(20, dtype=np.float32)[classes]).argmax(axis=1) == classes).mean() < 0.3


@pytest.mark.parametrize("named", [True, False])
def test_a_models_stray_predictions_lose_confidence_whatever_its_scale(named):
    images, labels, concepts = task([100] * 6)
    rng, texts = np.random.default_rng(0), unit(concepts.mean(axis=1)) if named else None
    prediction = np.where(rng.random(600) < 0.7, labels, rng.integers(6, size=600))
    confidence = rng.normal(size=600) + (right := prediction == labels)
    joined = consensus_for_model(images, prediction, confidence, texts)
    assert metrics(joined.rank, right).auroc > metrics(confidence, right).auroc + 0.1
    np.testing.assert_array_equal(consensus_for_model(images, prediction, np.exp(confidence), texts).rank, joined.rank)
