import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn.metrics import roc_auc_score

from fakes import random_vectors
from featurestore.analyzers.baselines import from_log_odds, softmax_scores, text_classifier
from featurestore.analyzers.bootstrap import paired_differences
from featurestore.analyzers.metrics import Ranking, metrics
from featurestore.vectors import top, widen

ROWS = st.lists(st.tuples(st.integers(0, 6), st.booleans()), min_size=2, max_size=40).filter(
    lambda rows: len({right for _, right in rows}) == 2
)


def arrays(rows):
    return np.array([row[0] for row in rows], float), np.array([row[1] for row in rows])


@given(ROWS)
def test_metrics_equal_their_definitions(rows):
    confidence, correct = arrays(rows)
    accepted = [confidence >= threshold for threshold in sorted(set(confidence), reverse=True)]
    risks = [(~correct[chosen]).mean() for chosen in accepted]
    found = metrics(confidence, correct)
    assert found.accuracy == correct.mean()
    assert found.auroc == pytest.approx(roc_auc_score(correct, confidence))
    assert found.fpr95 == min(chosen[~correct].mean() for chosen in accepted if chosen[correct].mean() >= 0.95)
    assert found.aurc == pytest.approx(np.trapezoid([risks[0], *risks], [0, *map(np.mean, accepted)]))
    error = 1 - found.accuracy
    assert found.augrc == pytest.approx((1 - found.auroc) * found.accuracy * error + error**2 / 2)


@given(ROWS, st.randoms())
def test_row_order_changes_nothing(rows, random):
    assert metrics(*arrays(random.sample(rows, len(rows)))) == metrics(*arrays(rows))


@given(ROWS)
def test_counts_stand_for_repeated_rows(rows):
    confidence, correct = arrays(rows)
    counts = (np.arange(len(rows)) + 1) % 3
    repeated = metrics(np.repeat(confidence, counts), np.repeat(correct, counts))
    assert Ranking(confidence, correct).curve(counts).metrics() == repeated


@pytest.mark.parametrize("right", [True, False])
def test_auroc_is_undefined_with_one_outcome(right):
    found = metrics(np.arange(3.0), np.full(3, right))
    assert (found.auroc, found.fpr95, found.accuracy) == (None, None, right)


@pytest.mark.parametrize("kind", ["msp", "doctor"])
def test_saturated_softmax_still_ranks(kind):
    scored = softmax_scores(np.array([[60.0, 0], [50, 0], [40, 0]]), kind)
    assert metrics(scored.rank, np.array([True, True, False])).auroc == 1


def test_baselines_equal_their_formulas():
    images, texts = random_vectors(50), random_vectors(12, seed=1).reshape(4, 3, -1)
    logits = 20 * np.einsum("nd,ckd->nck", images, texts).astype(float).mean(axis=2)
    expected = {
        "msp": softmax(logits, axis=1).max(axis=1),
        "odin": softmax(logits / 1000, axis=1).max(axis=1),
        "doctor": np.square(softmax(logits, axis=1)).sum(axis=1),
    }
    prediction, odds = text_classifier(images, texts, scale=20)
    for kind, own in odds.items():
        scored = from_log_odds(prediction, own)
        np.testing.assert_array_equal(scored.prediction, logits.argmax(axis=1))
        np.testing.assert_allclose(scored.confidence, expected[kind], rtol=1e-5)


def test_bootstrap_intervals_fit_the_formula_and_widen_with_groups():
    rng = np.random.default_rng(0)
    old, new = (np.repeat(rng.random(100) < share, 9) for share in (0.5, 0.7))
    before, after = (Ranking(rng.random(900), correct) for correct in (old, new))
    for units, count in ((np.arange(900), 900), (np.arange(900) // 9, 100)):
        found = paired_differences(before, after, units)["accuracy"]
        assert found.change == pytest.approx(new.mean() - old.mean())
        assert found.high - found.low == pytest.approx(3.92 * (new * 1.0 - old).std() / count**0.5, rel=0.15)


def test_widening_is_exact_for_every_finite_float16():
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    halves = halves[np.isfinite(halves)].reshape(-1, 2)
    assert widen(halves).tobytes() == halves.astype(np.float32).tobytes()


@given(st.lists(st.integers(0, 4), min_size=1), st.integers(1, 8))
def test_top_equals_a_stable_sort(values, k):
    assert top(np.array(values, float), k).tolist() == sorted(range(len(values)), key=lambda at: -values[at])[:k]


def test_too_few_units_get_no_interval():
    rng = np.random.default_rng(0)
    before, after = (Ranking(rng.random(900), rng.random(900) < 0.7) for _ in range(2))
    found = paired_differences(before, after, np.arange(900) // 90)["auroc"]
    assert (found.change is None, found.low, found.high) == (False, None, None)


def test_the_interval_from_a_sample_of_many_units_is_that_from_all(monkeypatch):
    rng = np.random.default_rng(0)
    right = rng.random(20_000) < 0.7
    sides = [Ranking(rng.normal(own), own) for own in (right, right ^ (rng.random(20_000) < 0.05))]
    full = paired_differences(*sides, np.arange(20_000))
    monkeypatch.setattr("featurestore.analyzers.bootstrap._MOST_UNITS", 4000)
    for name, quick in paired_differences(*sides, np.arange(20_000)).items():
        assert quick.high - quick.low == pytest.approx(full[name].high - full[name].low, rel=0.25)
