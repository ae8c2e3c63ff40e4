import numpy as np
import pytest

from fakes import mixture, random_vectors
from featurestore.findings.descriptions import describe
from featurestore.findings.evidence import honest_gap
from featurestore.findings.verified import find_failures, verified
from featurestore.vectors import unit

IMAGES, LABELS, CENTRES = mixture([80] * 12, width=64, noise=0.1)
DECOYS = random_vectors(30, width=64, seed=9)


def outcomes(accuracies, seed=0):
    return 1.0 * (np.random.default_rng(seed).random(len(LABELS)) < np.array(accuracies)[LABELS])


def test_only_the_failing_groups_are_found():
    performance = outcomes([0.2, 0.45] + [0.9] * 10)
    first, second = verified(IMAGES, np.r_[CENTRES, DECOYS], performance)
    assert (first.sentence, second.sentence) == (0, 1)
    assert first.gap.low < performance.mean() - 0.2 < first.gap.high
    assert not performance[first.examples].any()
    assert performance[first.counterparts].all()


def test_sentences_that_describe_the_same_images_are_one_finding():
    twins = unit(CENTRES[0] + 0.3 * DECOYS[:2])
    [finding] = verified(IMAGES, np.r_[twins, CENTRES[1:]], outcomes([0.2] + [0.9] * 11))
    assert sorted([finding.sentence, *finding.similar]) == [0, 1]


def test_a_significant_gap_under_the_margin_is_not_reported():
    images, labels, centres = mixture([20_000] * 3, noise=0.05)
    noise = np.random.default_rng(0).normal(size=len(labels))
    assert verified(images, centres, noise - 0.2 * (labels == 0)) == []
    assert [finding.sentence for finding in verified(images, centres, noise - 0.4 * (labels == 0))] == [0]


@pytest.mark.parametrize(("accuracy", "frames"), [(0.7, 1), (0.98, 1), (0.7, 8)])
def test_shuffled_performance_rarely_gives_a_finding(accuracy, frames):
    sentences, units = np.r_[CENTRES, DECOYS], np.arange(len(LABELS)) // frames
    families = describe(IMAGES, sentences)
    runs = [outcomes([accuracy] * 12, seed)[units] for seed in range(200)]
    assert sum(bool(find_failures(families, IMAGES, sentences, values, units=units)) for values in runs) <= 10
    if frames > 1:
        assert sum(bool(find_failures(families, IMAGES, sentences, values)) for values in runs[:20]) > 10


@pytest.mark.parametrize("true", [2.5, 3.5, 5, 9])
def test_choosing_a_gap_does_not_inflate_it(true):
    seen = np.random.default_rng(0).normal(true, 1, 3000)
    _, estimate, low, high = np.array([honest_gap(gap, 1, 3.3) for gap in seen[seen > 3.3][:400]]).T
    assert true - 0.8 < estimate.mean() < true + 0.1
    assert np.mean((low <= true) & (true <= high)) >= 0.93
    assert ((low >= 0) & (low < estimate) & (estimate < high)).all()
