"""The tails against SciPy, and the promised rates by simulation. `benchmarks/rates.py` runs many more."""

import numpy as np
import pytest
from scipy import stats

import featurestore as fs
from cases import ROWS, table
from featurestore.analyzers import tails
from featurestore.analyzers.bounded_means import BoundedMean, unit_sums
from featurestore.findings.candidates import Candidate
from featurestore.findings.evidence import Population
from featurestore.findings.search import Search


@pytest.mark.parametrize("size", [12, 1000, 3_000_000])
def test_the_exact_tails_are_scipys(size):
    rng = np.random.default_rng(0)
    for _ in range(60):
        drawn, marked = (int(size * rng.random() ** 3) + 1 for _ in range(2))
        chance, lowest = marked / (size + 1), max(0, drawn + marked - size)
        hits = int(np.clip(drawn * chance + rng.normal(1, 3) * (drawn * chance) ** 0.5, lowest, min(drawn, marked)))
        found = tails.hypergeometric_surprise(hits, drawn, marked, size), tails.binomial_surprise(hits, drawn, chance)
        expected = stats.hypergeom.sf(hits - 1, size, marked, drawn), stats.binom.sf(hits - 1, drawn, chance)
        np.testing.assert_allclose(np.exp(-np.array(found)), expected, rtol=1e-5, atol=1e-290)


@pytest.mark.parametrize("count", [2, 5, 40, 400])
def test_the_saddlepoint_is_near_a_simulation(count):
    rng = np.random.default_rng(0)
    terms = np.r_[rng.normal(2 / count**0.5, 1, count).clip(-1, 3), -1]
    simulated = np.mean([np.mean(rng.exponential(size=(10_000, count + 1)) @ terms <= 0) for _ in range(20)])
    found = np.exp(-tails.exponential_sum_surprise(terms, np.ones(count + 1)))
    assert found == pytest.approx(simulated, rel=0.1, abs=2e-4)


@pytest.mark.parametrize(("hits", "trials"), [(0, 10), (3, 10), (10, 10), (480, 6000)])
def test_the_interval_of_a_share_is_clopper_and_pearsons(hits, trials):
    mean = BoundedMean(1.0 * (np.arange(trials) < hits), np.ones(trials, int), (0, 1))
    np.testing.assert_allclose(mean.interval(), stats.binomtest(hits, trials).proportion_ci(), atol=1e-5)


@pytest.mark.parametrize("units", [3, 5, 10, 30])
def test_intervals_cover_with_few_uneven_and_skewed_units(units):
    rng, covered = np.random.default_rng(0), 0
    for _ in range(150):
        of_row = np.repeat(np.arange(units), rng.geometric(0.1, units))
        low, high = BoundedMean(*unit_sums(rng.beta(0.3, 2.7, units)[of_row], of_row), (0, 1)).interval()
        covered += low <= 0.1 <= high
    assert covered >= 0.95 * 150


def false_findings(draw, size, significance, runs):
    rng, units, found = np.random.default_rng(0), np.arange(1000), 0
    critical = tails.critical_surprise(significance, 1000 // size)
    sets = [
        Candidate(kind="column", name="", rows=rows, topic=rows[0], critical=critical)
        for rows in units.reshape(-1, size)
    ]
    for _ in range(runs):
        found += bool(Search(Population(draw(rng), units), sets, redundancy=lambda rows: 1).strongest())
    return found


@pytest.mark.parametrize(("accuracy", "size"), [(0.6, 10), (0.78, 5), (0.9, 5), (0.9, 20), (0.99, 50), (None, 10)])
def test_chance_gives_a_finding_in_at_most_one_run_of_twenty(accuracy, size):
    """Of 700 runs, 5% give over 52 once in 500 tries, and 10% give at most 52 once in 100."""

    def draw(rng):
        return 1.0 * (rng.random(1000) < accuracy) if accuracy else -rng.lognormal(size=1000)

    assert false_findings(draw, size, 0.05, 700) <= 52


def test_that_simulation_notices_a_level_that_is_too_high():
    assert false_findings(lambda rng: 1.0 * (rng.random(1000) < 0.6), 50, 0.2, 700) > 52


def test_shuffled_patients_rarely_give_a_finding(stores):
    rng, patient = np.random.default_rng(0), np.array([f"p{at // 5}" for at in range(ROWS)])
    tables = (table(rng.random(ROWS) < 0.78, slice(1000), patient=patient) for _ in range(40))
    assert sum(bool(fs.explain(stores.online, "set", predictions=one, method="none").findings) for one in tables) <= 4


def test_models_that_differ_by_chance_mostly_pass(stores):
    rng, verdicts = np.random.default_rng(0), []
    for _ in range(60):
        flips = rng.random(ROWS) < 0.1
        old = rng.random(ROWS) < np.where(flips, 0.5, 0.8)
        verdicts.append(fs.compare(stores.offline, "set", table(old), table(old ^ flips)).verdict)
    assert verdicts.count("pass") >= 54


@pytest.mark.parametrize(("rows", "expected"), [(40, ["noisy", "glitched"]), (30, ["glitched", "noisy"])])
def test_a_measure_names_a_group_that_has_its_very_rows(rows, expected):
    group = np.arange(40)
    sentence = Candidate(kind="sentence", name="glitched", rows=group, pictures=group, topic=0, critical=5)
    measure = Candidate(kind="measure", name="noisy", rows=group[:rows], topic=1, critical=250, weight=1.2)
    everyone = Population(1.0 * (np.arange(1000) >= 40), np.arange(1000))
    assert everyone.surprise(measure.rows) < measure.critical
    [pick] = Search(everyone, [sentence, measure], redundancy=lambda _: 1).picks()
    assert [one.name for one in (pick.candidate, *pick.same)] == expected
