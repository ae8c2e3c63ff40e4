"""Whether some rows do worse than the others, and by how much. Evidence is a surprise: minus the log of a p-value."""

import math
from functools import cached_property
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from featurestore.analyzers.bounded_means import BoundedMean, compact, effective_units, unit_sums
from featurestore.analyzers.tails import SIGNIFICANCE, hypergeometric_surprise, normal_surprise
from featurestore.findings.descriptions import FEWEST_IMAGES
from featurestore.vectors import Floats, Indices, Mask

FEWEST_UNITS = 16
"""With fewer, even the cleanest split into good and bad units is too likely by chance, among some hundred tries."""
_SIDE = np.geomspace(1e-4, 60, 140)
_GRID, _TILTS = np.r_[-_SIDE[::-1], 0, _SIDE], _SIDE[_SIDE > 0.002]
_NORMAL = NormalDist()
_REACH = _NORMAL.inv_cdf(0.975)


class Gap(NamedTuple):
    """`seen` is the plain difference. `cautious`, and the 95% interval, allow for the set's having been picked."""

    seen: float
    cautious: float
    low: float
    high: float


def honest_gap(gap: float, error: float, cut: float) -> Gap:
    """For a gap that is reported only because it exceeded `cut`.

    The cautious estimate is the mean of the likelihood given that selection, and the lower end is conditional on it
    too. Selection only pushes a gap up, so the usual upper end holds. Far above the cut, all are the usual ones.
    """
    seen, cut = gap / error, min(cut, gap) / error
    true = np.linspace(max(0, seen - 8), seen + 8, 801)
    passes, exceeds = (np.array([math.erfc(z / math.sqrt(2)) for z in end - true]) for end in (cut, seen))
    likelihood = np.exp(-np.square(seen - true) / 2) / passes
    estimate = np.average(true, weights=likelihood)
    low = true[np.argmax(exceeds / passes >= 0.025)]
    return Gap(gap, min(gap, float(estimate * error)), float(low * error), gap + _REACH * error)


class Population:
    """The rows that a subset is compared with: all, or those `among`. Higher values are better.

    Units are independent. A unit's rows within a subset are taken to do well or badly together, as are its other rows.
    """

    def __init__(self, values: Floats, units: Indices, among: Mask | None = None) -> None:
        if among is None:
            units = compact(units)
        self.values, self.units, self.among = values, units, among
        self._own = own = values if among is None else values[among]
        self.size, self.mean, self.spread = len(own), float(own.mean()), float(own.std())
        self._unit_sizes = np.bincount(units if among is None else units[among], minlength=units.max() + 1)
        self._is_independent = self._unit_sizes.max() == 1
        self._worst = own.min()
        self._mistakes = int(np.count_nonzero(own == self._worst))
        self._has_two_values = self._mistakes + np.count_nonzero(own == own.max()) == self.size

    def narrowed(self, among: Mask) -> "Population":
        return Population(self.values, self.units, among)

    def _inside(self, rows: Indices) -> Indices:
        return rows if self.among is None else rows[self.among[rows]]

    @cached_property
    def _cumulants(self) -> Floats:
        """The cumulant generating function on the grid, of the values rounded to a fiftieth of a deviation."""
        levels, counts = np.unique((50 * (self._own - self.mean) / self.spread).round() / 50, return_counts=True)
        exponents = _GRID[:, None] * (levels - levels @ counts / self.size)
        largest = exponents.max(axis=1)
        return largest + np.log(np.exp(exponents - largest[:, None]) @ counts / self.size)

    @cached_property
    def _size_counts(self) -> Indices:
        return np.bincount(self._unit_sizes)

    def _blocks(self, rows: Indices) -> tuple[Floats, Indices]:
        """Each distinct weight that a part of a unit has in the difference from the mean, and how many have it."""
        share = len(rows) / self.size
        if self._is_independent:
            return np.array([1 - share, -share]), np.array([len(rows), self.size - len(rows)])
        present, taken = np.unique(self.units[rows], return_counts=True)
        whole, most = self._unit_sizes[present], len(self._size_counts)
        inside = np.bincount(taken, minlength=most)
        outside = self._size_counts - np.bincount(whole, minlength=most) + np.bincount(whole - taken, minlength=most)
        weights, counts = np.outer([1 - share, -share], np.arange(most)).ravel(), np.r_[inside, outside]
        return weights[counts > 0], counts[counts > 0]

    def surprise(self, rows: Indices) -> float:
        """The evidence that these do worse.

        For independent rows that are right or wrong, it is Fisher's exact test. Otherwise it is Chernoff's bound, for
        units that are drawn from the values' own distribution.
        """
        rows = self._inside(rows)
        is_constant = self.spread <= 1e-12 * abs(self.mean)
        if len(rows) < FEWEST_IMAGES or len(rows) >= self.size or is_constant:
            return 0.0
        values = self.values[rows]
        shortfall = len(rows) * (self.mean - float(values.mean())) / self.spread
        if shortfall <= 0:
            return 0.0
        if self._has_two_values and self._is_independent:
            mistakes = int(np.count_nonzero(values == self._worst))
            return hypergeometric_surprise(mistakes, len(rows), self._mistakes, self.size)
        weights, counts = self._blocks(rows)
        tilts = _TILTS / np.abs(weights).max()
        cumulants = np.interp(-tilts[:, None] * weights, _GRID, self._cumulants)  # A chord lies above the curve.
        return max(0.0, float((tilts * shortfall - cumulants @ counts).max()))

    def surprise_within(self, rows: Indices, classes: Indices) -> float:
        """The evidence that these do worse than the others of their classes, by Mantel and Haenszel's test."""
        rows, every = self._inside(rows), classes if self.among is None else classes[self.among]
        sizes = np.maximum(np.bincount(every), 1)
        means = np.bincount(every, self._own) / sizes
        variances = np.bincount(every, np.square(self._own - means[every])) / np.maximum(sizes - 1, 1)
        taken = np.bincount(classes[rows], minlength=len(sizes))
        shortfall = taken @ means - self.values[rows].sum()
        if self._has_two_values:
            shortfall -= np.ptp(self._own) / 2
        together = len(rows) / effective_units(self.units[rows])
        variance = together * (taken * (1 - taken / sizes)) @ variances
        return normal_surprise(shortfall / math.sqrt(variance)) if variance > 1e-12 * self.spread**2 else 0.0

    def gap(self, rows: Indices, gap: float, surprise: float, critical: float, redundancy: float) -> Gap:
        """For rows that are seen to lie `gap` below the others, given the evidence that they had and needed."""
        own, share = self.values[rows], len(rows) / self.size
        weights, counts = self._blocks(rows)
        independent = len(rows) ** 2 * (1 - share) ** 2 / (redundancy * counts @ np.square(weights))
        # A set that was picked for having no good row may still have some, as in Wilson's interval.
        unseen = 2 * critical / (independent + 2 * critical)
        variance = max(self.spread**2, float(own.var()) + unseen * (1 - unseen) * gap**2)
        found = honest_gap(gap, math.sqrt(variance / independent), gap * math.sqrt(critical / surprise))
        # Skewed values hide their worst cases from a small set, and a normal interval would end too soon.
        bounds = float(self._worst), float(self._own.max())
        skewed = BoundedMean(*unit_sums(own, self.units[rows]), bounds, redundancy=redundancy)
        high = max(found.high, gap + skewed.mean - skewed.lower(SIGNIFICANCE / 2))
        return found._replace(high=min(high, float(np.ptp(self._own))))
