"""How unusual new images are, beside trusted ones."""

from functools import cached_property

import numpy as np

from featurestore.analyzers.bounded_means import BoundedMean, unit_sums
from featurestore.analyzers.calibration import remoteness
from featurestore.findings.evidence import Population
from featurestore.vectors import Floats, Indices, VectorsLike, widen
from featurestore.view.view import Units

_REFERENCE_IMAGES, _JUDGED_IMAGES = 2048, 1500
_USUAL = 0.99
_TAILS, _NEAR = (0.01, 0.03, 0.1), 1.8


def _some(rows: Indices, most: int) -> Indices:
    return np.sort(np.random.default_rng(0).permutation(rows)[:most])


def _cut_near(highest_first: Floats, share: float) -> float:
    """At the widest gap there, which is where a group of its own would end."""
    first = int(share * len(highest_first) / _NEAR)
    around = highest_first[first : int(share * len(highest_first) * _NEAR) + 2]
    return float(around[1 + np.diff(around).argmin()])


class Novelty:
    """An image's distance from its nearest trusted images, where 1 is what 99% of those keep within.

    A trusted image is measured against those of other units.
    """

    def __init__(self, old: VectorsLike, old_units: Units, new: VectorsLike, new_units: Units) -> None:
        reference = _some(np.flatnonzero(old_units.counted), _REFERENCE_IMAGES)
        self._reference, units = widen(old[reference]), old_units.of_row[reference]
        judged = _some(np.arange(len(reference)), _JUDGED_IMAGES)
        self._old_units = units[judged]
        self._old = remoteness(self._reference[judged], self._reference, units=(self._old_units, units))
        self._radius = max(float(np.quantile(self._old, _USUAL, method="higher")), 1e-6)
        self._new_images, self._new_units = new, new_units
        self._judged = _some(np.arange(len(new)), _JUDGED_IMAGES)

    def of(self, images: VectorsLike) -> Floats:
        return remoteness(images, self._reference) / self._radius

    @cached_property
    def _new(self) -> Floats:
        return self.of(self._new_images[self._judged])

    def old_share(self, cut: float) -> float:
        return float(np.mean(self._old / self._radius > cut))

    def unusual_at_most(self) -> float:
        """The share of the new images whose novelty is over 1, with 95% confidence."""
        sums, sizes = unit_sums((self._new > 1).astype(float), self._new_units.of_row[self._judged])
        return BoundedMean(sums, sizes, (0, 1)).upper()

    def surplus(self) -> tuple[float, float]:
        """The evidence that the most unusual images are new ones, and the novelty above which it is strongest."""
        counted = self._new_units.counted[self._judged]
        novelty = np.r_[self._old / self._radius, self._new[counted]]
        units = np.r_[self._old_units, self._old_units.max() + 1 + self._new_units.of_row[self._judged][counted]]
        is_old = Population((np.arange(len(novelty)) < len(self._old)).astype(float), units)
        cuts = [_cut_near(np.sort(novelty)[::-1], share) for share in _TAILS]
        surprise, cut = max((is_old.surprise(np.flatnonzero(novelty > cut)), cut) for cut in cuts)
        return surprise - float(np.log(len(cuts))), cut
