"""Tail probabilities, each as a *surprise*: minus its logarithm.

SciPy has the two exact ones, and the tests hold these to it. Importing it would add a third to the time of `explain`.
"""

import math

import numpy as np

from featurestore.vectors import Floats

SIGNIFICANCE = 0.05
_TERMS_A_DEVIATION = 12  # Farther out, a tail's terms no longer show in its sum.
_NEWTON_STEPS, _SETTLED = 100, 1e-9
_NEAR_THE_MEAN = 1e-3


def critical_surprise(significance: float, tests: int = 1) -> float:
    """Bonferroni's: any of so many tests exceeds it by chance with a probability of at most `significance`."""
    return math.log(max(1, tests) / significance)


def normal_surprise(z: float) -> float:
    tail = math.erfc(z / math.sqrt(2)) / 2
    return -math.log(tail) if tail else z * z / 2


def _log_choose(n: int, k: int) -> float:
    return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)


def _summed(log_first: float, ratios: Floats) -> float:
    """Of terms that begin with the first, and each of which is a ratio times the one before."""
    logs = np.r_[0, np.cumsum(np.log(ratios))]
    return max(0.0, -log_first - float(logs.max() + np.log(np.exp(logs - logs.max()).sum())))


def _counts_from(hits: int, most: int, mean: float) -> Floats:
    end = max(hits, mean) + _TERMS_A_DEVIATION * (math.sqrt(mean) + 2)
    return np.arange(hits, min(most, math.ceil(end)), dtype=float)


def hypergeometric_surprise(hits: int, drawn: int, marked: int, size: int) -> float:
    """Fisher's exact test: at least `hits` among `drawn` things, where `marked` of all are hits."""
    first = _log_choose(marked, hits) + _log_choose(size - marked, drawn - hits) - _log_choose(size, drawn)
    k = _counts_from(hits, min(drawn, marked), drawn * marked / size)
    return _summed(first, (marked - k) * (drawn - k) / ((k + 1) * (size - marked - drawn + k + 1)))


def binomial_surprise(hits: int, trials: int, chance: float) -> float:
    """At least `hits` in so many trials."""
    if not hits or chance >= 1:
        return 0.0
    if chance <= 0:
        return math.inf
    first = _log_choose(trials, hits) + hits * math.log(chance) + (trials - hits) * math.log1p(-chance)
    k = _counts_from(hits, trials, trials * chance)
    return _summed(first, (trials - k) / (k + 1) * chance / (1 - chance))


def _saddlepoint(terms: Floats, counts: Floats) -> float:
    """The tilt s at which Σ counts × terms / (1 + s × terms) is 0, by Newton's method within a shrinking bracket."""
    low, high, tilt = -1 / terms.max(), -1 / terms.min(), 0.0
    for _ in range(_NEWTON_STEPS):
        tilted = terms / (1 + tilt * terms)
        mean, variance = float(counts @ tilted), float(counts @ np.square(tilted))
        if mean * mean < _SETTLED**2 * variance:
            break
        low, high = (tilt, high) if mean > 0 else (low, tilt)
        step = tilt + mean / variance
        tilt = step if low < step < high else (low + high) / 2
    return float(tilt)


def exponential_sum_surprise(terms: Floats, counts: Floats) -> float:
    """That a sum is at most 0, in which each term is multiplied by `counts` independent exponential variables.

    With two terms that is a binomial tail. Otherwise it is Barndorff-Nielsen's saddlepoint formula.
    """
    terms, counts = terms[terms != 0], counts[terms != 0]
    if not (terms > 0).any():
        return 0.0
    if not (terms < 0).any():
        return math.inf
    up = terms > 0
    if np.ptp(terms[up]) == 0 and np.ptp(terms[~up]) == 0 and not (counts % 1).any():
        hits, trials = int(counts[up].sum()), int(counts.sum()) - 1
        return binomial_surprise(hits, trials, float(-terms.min() / (terms.max() - terms.min())))
    tilt = _saddlepoint(terms, counts)
    root = math.copysign(math.sqrt(max(0, 2 * counts @ np.log1p(tilt * terms))), tilt)
    if abs(root) < _NEAR_THE_MEAN:
        return math.log(2)
    slope = tilt * math.sqrt(counts @ np.square(terms / (1 + tilt * terms)))
    return normal_surprise(root + math.log(slope / root) / root)
