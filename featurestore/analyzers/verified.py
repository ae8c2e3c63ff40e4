"""Sentences whose images do significantly worse than the rest, with a correction for how many were tried."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np

from featurestore.analyzers.descriptions import FEWEST_IMAGES, Family, describe, union
from featurestore.analyzers.lbee import MARGIN
from featurestore.vectors import Floats, Indices, Mask, Vectors, VectorsLike, gathered, top

DOUBT = 0.05
FEWEST_UNITS = 16
"""With fewer, even the cleanest split into good and bad units is too likely by chance, among some hundred tries."""
_EXAMPLES = 8
_EXAMPLES_AMONG = 8192
_TILTS = -np.geomspace(0.003, 30, 120)
_NORMAL = NormalDist()


@dataclass(frozen=True)
class Finding:
    """`gap` is how far its rows lie below the mean of all, and `low` to `high` the 95% interval.

    `examples` fit the sentence well and do badly; `counterparts` are outside it, look like them, and do well.
    """

    sentence: int
    similar: list[int]
    rows: Indices
    examples: Indices
    counterparts: Indices
    gap: float
    low: float
    high: float


@dataclass(frozen=True)
class _Candidate:
    sentence: int
    similar: list[int]
    rows: Indices


def effective_units(units: Indices) -> float:
    """How many units of equal size these rows are worth."""
    sizes = np.bincount(units).astype(float)
    return len(units) ** 2 / float(sizes @ sizes) if len(units) else 0.0


class _Population:
    """The rows that a subset is compared with."""

    def __init__(self, values: Floats, units: Indices, among: Mask) -> None:
        self.values, self.units, self.among = values, units, among
        own = values[among]
        self.size, self.mean, self.spread = len(own), float(own.mean()), float(own.std())
        self._unit_sizes = np.bincount(units[among], minlength=units.max() + 1)
        self._squares = float(np.square(self._unit_sizes).sum())
        # The cumulant generating function, from the values rounded to a hundredth of a deviation.
        levels, counts = np.unique(((own - self.mean) / (self.spread or 1)).round(2), return_counts=True)
        levels = levels - levels @ counts / self.size
        self._cumulants = np.logaddexp.reduce(_TILTS[:, None] * levels + np.log(counts / self.size), axis=1)

    def independent_rows(self, rows: Indices) -> float:
        """How many independent rows the subset's gap is worth, if a unit's rows do well or badly together."""
        share = len(rows) / self.size
        present, inside = np.unique(self.units[rows], return_counts=True)
        together = inside @ (inside - 2 * share * self._unit_sizes[present]) + share**2 * self._squares
        return len(rows) ** 2 / max(float(together), len(rows) * (1 - share), 1e-9)

    def evidence(self, rows: Indices) -> float:
        """A z-value for "these do worse". It uses the values' own distribution, since with rare mistakes a
        normal approximation would find failures in any handful of images."""
        rows = rows[self.among[rows]]
        if not FEWEST_IMAGES <= len(rows) < self.size or self.spread <= 1e-12 * abs(self.mean):
            return 0.0
        level = (self.values[rows].mean() - self.mean) / self.spread
        return float(np.sqrt(2 * self.independent_rows(rows) * max(0, (_TILTS * level - self._cumulants).max())))


def _candidates(families: Sequence[Family], values: Floats, units: Indices, bar: float) -> list[_Candidate]:
    """Every family, and apart from it any one of its sentences that does significantly worse than the family."""
    found = []
    for family in families:
        whole, apart = None, []
        for sentence, rows in family.members.items():
            if len(family.members) > 1 and values[rows].mean() < values[family.rows].mean():
                inside = np.ones(len(family.rows), bool)
                whole = whole or _Population(
                    values[family.rows], np.unique(units[family.rows], return_inverse=True)[1], inside
                )
                if whole.evidence(np.searchsorted(family.rows, rows)) > bar:
                    apart.append(_Candidate(sentence, [], rows))
        if rest := [s for s in family.members if s not in [one.sentence for one in apart]]:
            found.append(_Candidate(rest[0], rest[1:], union([family.members[s] for s in rest])))
        found += apart
    return found


def honest_gap(gap: float, error: float, cut: float) -> tuple[float, float, float]:
    """An estimate and a 95% interval for a gap that is reported only because it exceeded `cut`.

    The estimate is the mean of the likelihood given that selection, and the lower end is conditional on it too.
    Selection only pushes a gap up, so the usual upper end holds. Far above the cut, all three are the usual ones.
    """
    seen, cut = gap / error, min(cut, gap) / error
    true = np.linspace(max(0, seen - 8), seen + 8, 801)
    passes, exceeds = (np.array([math.erfc(z / math.sqrt(2)) / 2 for z in level - true]) for level in (cut, seen))
    likelihood = np.exp(-np.square(seen - true) / 2) / passes
    estimate, low = np.average(true, weights=likelihood), true[np.argmax(exceeds / passes >= 0.025)]
    return min(gap, float(estimate * error)), float(low * error), gap + _NORMAL.inv_cdf(0.975) * error


def _finding(everyone: _Population, one: _Candidate, cut: float) -> Finding:
    """Its examples and counterparts are only those to choose from."""
    values, rows = everyone.values, one.rows
    gap = everyone.mean - float(values[rows].mean())
    error = max(everyone.spread, float(values[rows].std())) / np.sqrt(everyone.independent_rows(rows))
    # The test used the exact distribution, so its bar is carried over in proportion.
    estimate, low, high = honest_gap(gap, error, max(MARGIN * everyone.spread, gap * cut))
    hard = rows[values[rows] <= np.median(values[rows])] if values[rows].min() < values[rows].max() else rows
    hard = hard[values[hard] < everyone.mean]
    easy = values > everyone.mean
    easy[rows] = False
    high = min(high, everyone.mean - float(values.min()))
    hard, counterparts = (own[:: 1 + len(own) // _EXAMPLES_AMONG].copy() for own in (hard, np.flatnonzero(easy)))
    return Finding(one.sentence, one.similar, rows, hard, counterparts, estimate, low, high)


def _illustrated(images: VectorsLike, sentences: Vectors, findings: list[Finding]) -> Iterator[Finding]:
    vectors = gathered(images, [rows for one in findings for rows in (one.examples, one.counterparts)])
    for one in findings:
        hard, easy = next(vectors), next(vectors)
        fitting = top(hard @ sentences[one.sentence], _EXAMPLES)
        alike = top(easy @ hard[fitting].mean(axis=0), _EXAMPLES)
        yield replace(one, examples=one.examples[fitting], counterparts=one.counterparts[alike])


def find_failures(
    families: Sequence[Family],
    images: VectorsLike,
    sentences: Vectors,
    performance: Floats,
    *,
    units: Indices | None = None,
    doubt: float = DOUBT,
) -> list[Finding]:
    """Take the family with the strongest evidence, set its images aside, and repeat.

    A finding's images lie more than 0.2 standard deviations below the mean of all, and significantly below the
    images that no earlier finding explains. If no sentence matters, any is found with a chance of at most `doubt`.
    """
    units = np.arange(len(performance)) if units is None else units
    if not (tests := sum(len(f.members) + (len(f.members) > 1) for f in families)):
        return []
    bar, left = -_NORMAL.inv_cdf(doubt / tests), np.ones(len(performance), bool)
    everyone = _Population(performance, units, left.copy())
    candidates = [
        one
        for one in _candidates(families, performance, units, bar)
        if performance[one.rows].mean() < everyone.mean - MARGIN * everyone.spread
    ]
    findings = []
    while candidates and left.any():
        rest = _Population(performance, units, left.copy())
        evidence = [rest.evidence(one.rows) for one in candidates]
        if max(evidence) <= bar:
            break
        best = candidates.pop(int(np.argmax(evidence)))
        findings.append(_finding(everyone, best, bar / max(evidence)))
        left[best.rows] = False
    return list(_illustrated(images, sentences, findings))


def verified(
    images: VectorsLike, sentences: Vectors, performance: Floats, *, units: Indices | None = None, doubt: float = DOUBT
) -> list[Finding]:
    """Failure modes, from each image's performance (or confidence). Rows that share a unit aren't independent."""
    if len(images) <= FEWEST_IMAGES:
        return []
    return find_failures(describe(images, sentences), images, sentences, performance, units=units, doubt=doubt)
