"""How far each picture's outcome fell from one model to the next, and what that shows of some rows' true mean."""

from functools import cached_property

import numpy as np

from featurestore.analyses.checks import parse_tolerance
from featurestore.analyzers.bootstrap import Difference
from featurestore.analyzers.bounded_means import BoundedMean, effective_units, unit_sums
from featurestore.analyzers.outliers import tamed
from featurestore.keys import first_places
from featurestore.scoring.verdicts import Outcome
from featurestore.vectors import Floats, Indices, Mask
from featurestore.view.view import Units, View

_ROUNDING, _GROSS = 0.001, 0.05  # Of the scale.
_FINER = (1 / 8, 1 / 64)  # Small, steady falls show once the few large changes are cut to these shares of the scale.
_SCREEN = 0.4  # The exact surprise is at most about 1.4 times the normal one.
_CHANGED_UNITS = 30  # With so many, an interval takes the largest change that was seen for the largest there is.
_ROWS_BEYOND_HALF = 2  # So a set needs four good rows to be wiped out. Fewer are lost by chance.


def _by_picture(values: Floats, first: Indices) -> Floats:
    """The mean over a picture's copies, in its first row. Other rows are NaN."""
    known = ~np.isnan(values)
    counts, sums = (np.bincount(first[known], own, len(values)) for own in (None, values[known]))
    return np.where(counts > 0, sums / np.maximum(counts, 1), np.nan)


class Harm:
    """All scales come from the old side, so that a worse new side can't look better.

    A result that the new side lacks counts as the worst. One that the old side lacks is never held against the new
    model, but a pass must hold even if it was the best.
    """

    def __init__(self, view: View, old: Outcome, new: Outcome, units: Units, tolerance: float | str | None) -> None:
        self.old, self.new, self.units = old, new, units.of_row
        self._first = np.arange(len(view)) if units.counted.all() else first_places(view.keys)
        before, after = old.goodness, new.goodness
        if old.best:
            self.scale, worst, best = old.best, 0.0, old.best
        else:
            usual = tamed(before[old.known])
            self.scale = float(np.abs(usual).mean() + usual.std()) or 1.0
            worst, best = min(usual.min(), usual.mean() - self.scale), usual.max()
        self._reach = max(self.scale, best - worst)
        given = parse_tolerance(tolerance, scale=self.scale, most=old.best or np.inf)
        self.tolerance = _ROUNDING * self.scale * old.graded if given is None else given
        self.gross = max(_GROSS * self.scale, self.tolerance)
        self._room = _by_picture(np.clip(before - worst, 0, self._reach), self._first)
        self.after = np.where(old.known & ~new.known, np.minimum(worst, before), after)
        self.falls = _by_picture(np.clip(before - self.after, -self._reach, self._reach), self._first)
        at_best = np.where(old.known, before, np.maximum(best, after))
        self._room_at_most = _by_picture(np.clip(at_best - worst, 0, self._reach), self._first)
        self._falls_at_most = _by_picture(np.maximum(at_best - self.after, -self._reach), self._first)

    @cached_property
    def _compared(self) -> tuple[Floats, Floats]:
        both = self.old.known & self.new.known
        before, after = (_by_picture(np.where(both, one.values, np.nan), self._first) for one in (self.old, self.new))
        return before, after

    def _known(self, values: Floats, members: Mask) -> Indices:
        pictures = np.zeros(len(members), bool)
        pictures[self._first[members]] = True
        return np.flatnonzero(pictures & ~np.isnan(values))

    def tested(self, members: Mask) -> Indices:
        """The rows of these pictures that have a fall."""
        return self._known(self.falls, members)

    def difference(self, members: Mask, redundancy: float = 1) -> Difference | None:
        """In the outcome's own numbers, where both sides have one."""
        before, after = self._compared
        rows = self._known(before, members)
        if not len(rows):
            return None
        changes = after[rows] - before[rows]
        sums, sizes = unit_sums(changes, self.units[rows])
        largest = float(np.abs(changes).max())
        is_well_sampled = effective_units(self.units[rows[changes != 0]]) / redundancy >= _CHANGED_UNITS
        reach = largest if is_well_sampled else max(self._reach, largest)
        mean = BoundedMean(sums, sizes, (-reach, reach), redundancy=redundancy)
        low, high = mean.interval() if len(sums) > 1 else (None, None)
        return Difference(float(before[rows].mean()), float(after[rows].mean()), mean.mean, low, high)

    def ruled_out(self, members: Mask, redundancy: float = 1) -> float:
        """The true mean has fallen by no more than this, with 95% confidence."""
        rows = self._known(self._falls_at_most, members)
        if not len(rows):
            return self._reach
        falls = self._falls_at_most[rows]
        bounds = -self._reach, max(self.scale, float(falls.max()))
        return BoundedMean(*unit_sums(falls, self.units[rows]), bounds, redundancy=redundancy).upper()

    def surprise(self, rows: Indices, redundancy: float = 1, *, wanted: float = 0, sign: int = 1) -> float:
        """The evidence that these rows fell by more than the tolerance, or with a `sign` of -1 that they rose.

        If each unit's change could as well have the other sign, it has a mean of 0 wherever it is cut off. So a few
        cuts are tried, with Bonferroni's correction. Evidence that is clearly under `wanted` counts as 0.
        """
        tolerance = self.tolerance if sign > 0 else _ROUNDING * self.scale * self.old.graded
        excess = sign * self.falls[rows] - tolerance
        if excess.sum() <= 0:
            return 0.0
        sums, sizes = unit_sums(excess, self.units[rows])
        shares = {1, sizes.max(), *(_FINER if self.old.graded else ())}
        best = 0.0
        for cut in np.array(list(shares)) * (self._reach + tolerance):
            own = np.clip(sums, -cut, cut)
            if own.sum() > 0 and own.sum() ** 2 / (2 * own @ own) > _SCREEN * wanted:
                mean = BoundedMean(own, np.ones(len(own), int), (-cut, cut), redundancy=redundancy)
                best = max(best, mean.surprise_above(0) - float(np.log(len(shares))))
        return best

    def is_wiped_out(self, rows: Indices, *, at_worst: bool = False) -> bool:
        """Whether these rows lost over half of what they had, whatever their units.

        `at_worst`, the old results that are lacking were the best.
        """
        rooms, falls = (self._room_at_most, self._falls_at_most) if at_worst else (self._room, self.falls)
        rows = rows[~np.isnan(falls[rows])]
        room, lost = rooms[rows], float(np.minimum(falls[rows], self._reach).sum())
        if lost <= self.tolerance * len(rows) or not room.any():
            return False
        return bool(lost >= room.sum() / 2 + _ROWS_BEYOND_HALF * (room @ room) / room.sum() - 1e-9)

    def means(self, members: Mask) -> tuple[float, float]:
        """Before and after, in the outcome's own numbers, with the worst for what the new side lacks."""
        known, sign = members & self.old.known, -1 if self.old.lower_is_better else 1
        return float(self.old.values[known].mean()), sign * float(self.after[known].mean())
