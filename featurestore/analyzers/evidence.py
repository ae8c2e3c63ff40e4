"""Whether some rows do worse than the others, and by how much."""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from featurestore.analyzers.descriptions import FEWEST_IMAGES
from featurestore.analyzers.lbee import MARGIN
from featurestore.vectors import Floats, Indices, Mask

DOUBT = 0.05
FEWEST_UNITS = 16
"""With fewer, even the cleanest split into good and bad units is too likely by chance, among some hundred tries."""
_TILTS = -np.geomspace(0.003, 30, 120)
_NORMAL = NormalDist()
_REACH = _NORMAL.inv_cdf(0.975)


class Gap(NamedTuple):
    """With its 95% interval."""

    estimate: float
    low: float
    high: float


def bar_for(doubt: float, tests: int) -> float:
    """The evidence that any of so many tests exceeds by chance with a probability of at most `doubt`."""
    return -_NORMAL.inv_cdf(doubt / max(1, tests))


def effective_units(units: Indices) -> float:
    """How many units of equal size these rows are worth."""
    sizes = np.bincount(units).astype(float)
    return len(units) ** 2 / float(sizes @ sizes) if len(units) else 0.0


def _upper_tail(levels: Floats) -> Floats:
    """The normal distribution's. SciPy has it, but takes long to import."""
    return np.array([math.erfc(z / math.sqrt(2)) / 2 for z in levels])


def honest_gap(gap: float, error: float, cut: float) -> tuple[float, float, float]:
    """An estimate and a 95% interval for a gap that is reported only because it exceeded `cut`.

    The estimate is the mean of the likelihood given that selection, and the lower end is conditional on it too.
    Selection only pushes a gap up, so the usual upper end holds. Far above the cut, all three are the usual ones.
    """
    seen, cut = gap / error, min(cut, gap) / error
    true = np.linspace(max(0, seen - 8), seen + 8, 801)
    passes, exceeds = _upper_tail(cut - true), _upper_tail(seen - true)
    likelihood = np.exp(-np.square(seen - true) / 2) / passes
    estimate = np.average(true, weights=likelihood)
    low = true[np.argmax(exceeds / passes >= 0.025)]
    return min(gap, float(estimate * error)), float(low * error), gap + _REACH * error


class Population:
    """The rows that a subset is compared with: all, or those `among`. Rows that share a unit aren't independent."""

    def __init__(self, values: Floats, units: Indices, among: Mask | None = None) -> None:
        if among is None and units.max() > 4 * len(units):
            units = np.unique(units, return_inverse=True)[1]
        self.values, self.units, self.among = values, units, among
        own = values if among is None else values[among]
        self.size, self.mean, self.spread = len(own), float(own.mean()), float(own.std())
        sizes = np.bincount(units if among is None else units[among], minlength=units.max() + 1)
        self._squares = float(sizes @ sizes)
        self._unit_sizes = sizes if self._squares > self.size else None
        # The cumulant generating function, from the values rounded to a hundredth of a deviation.
        levels, counts = np.unique(((own - self.mean) / (self.spread or 1)).round(2), return_counts=True)
        levels = levels - levels @ counts / self.size
        self._cumulants = np.logaddexp.reduce(_TILTS[:, None] * levels + np.log(counts / self.size), axis=1)

    def narrowed(self, among: Mask) -> "Population":
        return Population(self.values, self.units, among)

    def independent_rows(self, rows: Indices) -> float:
        """How many independent rows the subset's gap is worth, if a unit's rows do well or badly together."""
        share, together = len(rows) / self.size, 0.0
        if self._unit_sizes is not None:
            present, inside = np.unique(self.units[rows], return_counts=True)
            together = float(inside @ (inside - 2 * share * self._unit_sizes[present])) + share**2 * self._squares
        return len(rows) ** 2 / max(together, len(rows) * (1 - share), 1e-9)

    def evidence(self, rows: Indices) -> float:
        """A z-value for "these do worse". It uses the values' own distribution, since with rare mistakes a
        normal approximation would find failures in any handful of images."""
        rows = rows if self.among is None else rows[self.among[rows]]
        is_constant = self.spread <= 1e-12 * abs(self.mean)
        if len(rows) < FEWEST_IMAGES or len(rows) >= self.size or is_constant:
            return 0.0
        level = (self.values[rows].mean() - self.mean) / self.spread
        return float(np.sqrt(2 * self.independent_rows(rows) * max(0, (_TILTS * level - self._cumulants).max())))

    def gap(self, rows: Indices, cut: float) -> Gap:
        """How far the rows lie below the mean. `cut` is the share of that which the test asked for."""
        own = self.values[rows]
        gap = self.mean - float(own.mean())
        error = max(self.spread, float(own.std())) / np.sqrt(self.independent_rows(rows))
        estimate, low, high = honest_gap(gap, error, max(MARGIN * self.spread, gap * cut))
        return Gap(estimate, low, min(high, self.mean - float(self.values.min())))

    def gap_to_rest(self, rows: Indices, cut: float) -> Gap:
        scale = self.size / (self.size - len(rows))
        estimate, low, high = (float(scale * one) for one in self.gap(rows, cut))
        return Gap(estimate, low, min(high, float(np.ptp(self.values))))

    def mean_with_interval(self) -> Gap:
        reach = _REACH * self.spread * math.sqrt(self._squares) / self.size
        return Gap(self.mean, self.mean - reach, self.mean + reach)
