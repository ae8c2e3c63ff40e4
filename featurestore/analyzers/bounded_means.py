"""Tests and intervals for a mean that hold with few, uneven or skewed units.

This is Gaffke's test (2005; Learned-Miller and Thomas 2019). Each unit gets a random weight, as in the Bayesian
bootstrap, and one unseen unit is added: as large as the largest, and as far against the claim as the bounds allow. For
0 and 1 that gives Clopper and Pearson's interval, and for paired ones McNemar's exact test. For other values its level
rests on simulations, not on a proof. Raising any value never lowers an end of the interval.
"""

import math
from copy import copy

import numpy as np

from featurestore.analyzers.tails import SIGNIFICANCE, exponential_sum_surprise
from featurestore.vectors import Floats, Indices

_MOST_DISTINCT = 4096  # With more units, their sums are rounded to _STEPS levels and counted.
_STEPS = 1 << 14
_HALVINGS = 18


def effective_units(units: Indices) -> float:
    """How many units of equal size these rows are worth."""
    sizes = np.unique(units, return_counts=True)[1].astype(float)
    return len(units) ** 2 / float(sizes @ sizes) if len(units) else 0.0


def compact(units: Indices) -> Indices:
    """Numbered anew if the numbers are so sparse that counting by them would be slow."""
    return np.unique(units, return_inverse=True)[1] if units.max() > 4 * len(units) else units


def unit_sums(values: Floats, units: Indices) -> tuple[Floats, Indices]:
    """Each unit's sum and size."""
    units = compact(units)
    sizes = np.bincount(units)
    return np.bincount(units, values)[sizes > 0].astype(float), sizes[sizes > 0]


class BoundedMean:
    """The mean of rows whose values lie within `bounds`, from each unit's sum and size.

    With a `redundancy` of 2, the units are worth half as many.
    """

    def __init__(self, sums: Floats, sizes: Indices, bounds: tuple[float, float], *, redundancy: float = 1) -> None:
        self.mean, self._bounds = float(sums.sum() / sizes.sum()), bounds
        counts = np.ones(len(sums))
        if len(sums) > _MOST_DISTINCT:
            step = (bounds[1] - bounds[0]) / _STEPS
            levels = np.round((sums / sizes - bounds[0]) / step).astype(np.int64)
            _, first, place = np.unique(sizes * (2 * _STEPS) + levels, return_index=True, return_inverse=True)
            counts = np.bincount(place).astype(float)
            sums, sizes = np.bincount(place, sums) / counts, sizes[first]
        self._sums, self._sizes, self._counts = sums, sizes, np.append(counts / redundancy, 1)

    def _mirrored(self) -> "BoundedMean":
        other = copy(self)
        other.mean, other._sums, other._bounds = -self.mean, -self._sums, (-self._bounds[1], -self._bounds[0])
        return other

    def surprise_above(self, level: float) -> float:
        """The evidence that the true mean exceeds `level`."""
        unseen = self._sizes.max() * (self._bounds[0] - level)
        return exponential_sum_surprise(np.append(self._sums - level * self._sizes, unseen), self._counts)

    def lower(self, significance: float = SIGNIFICANCE) -> float:
        low, high = self._bounds[0], self.mean
        for _ in range(_HALVINGS):
            middle = (low + high) / 2
            low, high = (middle, high) if self.surprise_above(middle) > -math.log(significance) else (low, middle)
        return low

    def upper(self, significance: float = SIGNIFICANCE) -> float:
        return -self._mirrored().lower(significance)

    def interval(self) -> tuple[float, float]:
        return self.lower(SIGNIFICANCE / 2), self.upper(SIGNIFICANCE / 2)
