"""The sets of images on which a paired outcome fell or rose."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from featurestore.analyses.conditions import causal_columns
from featurestore.analyses.slicing import Described, Slicer, note_unmeasured, ranked, typical
from featurestore.analyses.tested import tested_rows
from featurestore.analyzers.evidence import DOUBT, bar_for, honest_gap
from featurestore.vectors import Floats, Indices
from featurestore.view.categories import Categories
from featurestore.view.sentences import optional_texts
from featurestore.view.view import Units, View

_OVERALL_DOUBT, _SLICES_DOUBT = 0.4 * DOUBT, 0.6 * DOUBT


@dataclass(frozen=True, kw_only=True)
class Shift:
    """`gap` is the size of the fall or rise, with the 95% interval `low` to `high`. `performance` is `after`."""

    kind: str
    name: str
    size: int
    performance: float
    before: float
    after: float
    gap: float
    low: float
    high: float
    where: list[str]
    also: list[str]
    examples: list[str]
    rows: Indices = field(repr=False, compare=False)
    """Places in the dataset."""


def _evidence(falls: Floats, units: Indices) -> float:
    """A z-value against each unit's change having as likely the other sign."""
    sums = np.bincount(units, falls)
    return float(sums.sum() / np.sqrt(sums @ sums)) if sums.any() else 0.0


def has_fallen(changes: Floats, units: Indices) -> bool:
    return _evidence(-changes, units) > bar_for(_OVERALL_DOUBT, 1)


def _shift(view: View, found: Described, outcomes: tuple[Floats, Floats], units: Units, sign: int) -> Shift | None:
    """A set that merely gained less than the rest has not got worse."""
    rows = np.flatnonzero(found.members & units.counted)
    moves = sign * (outcomes[1][rows] - outcomes[0][rows])
    evidence = _evidence(moves, units.of_row[rows])
    if evidence <= found.bar:
        return None
    residuals = np.bincount(units.of_row[rows], moves - moves.mean())
    error = max(float(np.sqrt(residuals @ residuals)), float(moves.mean())) / len(rows)
    gap, low, high = honest_gap(float(moves.mean()), error, float(moves.mean()) * found.bar / evidence)
    before, after = (float(values[found.members].mean()) for values in outcomes)
    return Shift(
        kind=found.kind,
        name=found.name,
        size=int(found.members.sum()),
        performance=after,
        before=before,
        after=after,
        gap=gap,
        low=low,
        high=min(high, float(moves.max())),
        where=found.where,
        also=found.also,
        examples=view.ids_at(typical(found.members)),
        rows=view.in_dataset(np.flatnonzero(found.members)),
    )


def shifts(
    view: View,
    labels: Categories,
    outcomes: tuple[Floats, Floats],
    units: Units,
    *,
    confidences: Sequence[Floats],
    spared: Sequence[str],
) -> tuple[list[Shift], list[Shift]]:
    """Those that got worse, and those that got better."""
    change = outcomes[1] - outcomes[0]
    if not np.nan_to_num(change).any():
        return [], []
    tested = tested_rows(view, np.arange(len(view), dtype=np.int32), change, units, optional_texts(view))
    if not tested:
        return [], []
    note_unmeasured(view)
    columns = causal_columns(view, [change, *outcomes, *confidences], spared=spared)
    slicer = Slicer(tested=tested, groups=tested.groups(labels), columns=columns)

    def moved(sign: int, *, first: int) -> list[Shift]:
        described = slicer.below_the_rest(tested.population(-sign * change), _SLICES_DOUBT)
        found = [_shift(view, one, outcomes, units, sign) for one in described]
        return ranked([one for one in found if one], lambda one: one.size * one.gap, first=first)

    worse = moved(-1, first=1)
    return worse, moved(1, first=len(worse) + 1)
