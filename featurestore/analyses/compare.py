"""Two scorings of the same images, side by side."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from featurestore import limits
from featurestore.analyses.shifts import Shift, has_fallen, shifts
from featurestore.analyzers.bootstrap import Difference, paired_differences, paired_mean_difference
from featurestore.analyzers.metrics import Ranking
from featurestore.errors import FeaturestoreError
from featurestore.notices import notice, with_notices
from featurestore.results import Result
from featurestore.scoring.labels import class_numbers
from featurestore.scoring.methods import can_run, choose_one_run, named_methods
from featurestore.scoring.subject import Subject
from featurestore.scoring.verdicts import Outcome, Verdict
from featurestore.tables.table import heading
from featurestore.vectors import Floats, Mask
from featurestore.view.categories import Categories
from featurestore.view.view import Units

COMPARISON_COLUMNS = ("id", "label", "before", "after", "outcome")
_FLIPS_SHOWN = 100


@dataclass(frozen=True)
class ClassChange:
    label: str
    rows: int
    before: float
    after: float


@dataclass(frozen=True, kw_only=True)
class Comparison(Result):
    """`flips` holds the first rows of `table`, which has every image whose prediction or outcome changed.

    `performance` is the change in the mean of what `outcome` names. An image is `fixed` if that rose, and `broken` if
    it fell. `by` has that change for each value of a column. `regressed` says that it fell significantly, overall or on
    one of the `worse` findings; where the two differ only by chance, that happens in at most 5% of cases.
    `lacking` counts the images that only the first side covers.
    """

    rows: int
    lacking: int
    outcome: str
    performance: Difference | None
    regressed: bool
    worse: list[Shift]
    better: list[Shift]
    by: dict[str, Difference]
    metrics: dict[str, Difference]
    classes: list[ClassChange]
    flipped: int
    fixed: int
    broken: int
    flips: list[dict[str, object]]
    table: pa.Table = field(repr=False)


def _verdict(subject: Subject, method: str | None) -> Verdict:
    """A method that is about concepts leaves a table as it is, so that the two can be compared."""
    fits = method is not None and any(can_run(one, subject) for one in named_methods(method.strip().lower()))
    return choose_one_run(subject, method if fits or not subject.model else None).verdict(subject)


def _outcomes(old: Verdict, new: Verdict) -> tuple[Outcome, Outcome]:
    if old.performance and new.performance:
        if {old.performance.best, new.performance.best} == {1, 100}:
            raise FeaturestoreError("One table has fractions and the other percentages. Give both on one scale.")
        return old.performance, new.performance
    if (old.performance or new.performance) and not (old.known.any() and new.known.any()):
        raise FeaturestoreError("Only one side has a numeric performance. Give both that column, or both predictions.")
    return Outcome(old.correct), Outcome(new.correct)


def _confidence_changes(old: Verdict, new: Verdict, units: Units, seed: int) -> dict[str, Difference]:
    judged = old.known & new.known & units.counted
    if not judged.any():
        return {}
    before, after = (Ranking(one.rank[judged], one.correct[judged] == 1) for one in (old, new))
    found = paired_differences(before, after, units.of_row[judged], seed=seed)
    return found if old.has_confidence and new.has_confidence else {"accuracy": found["accuracy"]}


def _class_changes(labels: Categories, was: Floats, now: Floats) -> list[ClassChange]:
    codes = np.where(np.isnan(was + now), -1, labels.codes)
    size, before = Outcome(was).means_by(codes, len(labels.names))
    _, after = Outcome(now).means_by(codes, len(labels.names))
    changes = [
        ClassChange(labels.names[at], int(size[at]), float(before[at]), float(after[at])) for at in np.flatnonzero(size)
    ]
    return sorted(changes, key=lambda one: -abs(one.after - one.before))


def _changes_by(groups: Categories, was: Outcome, now: Outcome, units: Units, seed: int) -> dict[str, Difference]:
    limits.check(len(groups.names), limits.GROUPS, "The column of --by", "values")
    judged, found = was.known & now.known & units.counted, {}
    for code, name in enumerate(groups.names):
        rows = judged & (groups.codes == code)
        if rows.any():
            found[name] = paired_mean_difference(was.values[rows], now.values[rows], units.of_row[rows], seed=seed)
    return found


def _predictions_differ(old: Verdict, new: Verdict) -> Mask:
    if not old.predicted or not new.predicted:
        return np.zeros(len(old.correct), bool)
    was, now = class_numbers(old.predicted.names, new.predicted.names)
    return was[old.predicted.codes] != now[new.predicted.codes]


def _shown(verdict: Verdict, outcome: Outcome) -> pa.Array:
    if outcome.graded:
        return pa.array(outcome.values, from_pandas=True)
    return verdict.predicted.cells() if verdict.predicted else pa.nulls(len(verdict.correct), pa.string())


@with_notices
def compare(
    first: Subject,
    second: Subject,
    *,
    method: str | None = None,
    by: str | None = None,
    group: str | None = None,
    seed: int = 0,
) -> Comparison:
    """Both are about the same version."""
    in_second = second.view.from_dataset(first.view.in_dataset())
    shared = np.flatnonzero(in_second >= 0)
    if not len(shared):
        raise FeaturestoreError("The two scorings have no image in common. Compare tables that cover the same ids.")
    if len(shared) < max(len(first.view), len(second.view)):
        notice(f"Only the {len(shared):,} images that both sides cover are compared.")
    view, labels = first.view.take(shared), first.labels.take(shared)
    old, new = _verdict(first, method).take(shared), _verdict(second, method).take(in_second[shared])
    was, now = _outcomes(old, new)
    units = view.units(group)

    metrics = _confidence_changes(old, new, units, seed)
    performance, judged = metrics.get("accuracy"), was.known & now.known & units.counted
    if was.graded and judged.any():
        performance = paired_mean_difference(was.values[judged], now.values[judged], units.of_row[judged], seed=seed)
    spared = [heading(name) for name in (group, was.name) if name]
    confidences = [one.confidence for one in (old, new) if one.has_confidence]
    worse, better = shifts(view, labels, (was.values, now.values), units, confidences=confidences, spared=spared)
    change = np.nan_to_num(now.values - was.values)
    direction = np.sign(change).astype(int)
    flipped = np.flatnonzero((direction != 0) | _predictions_differ(old, new))
    # Broken images come first, then fixed ones, each by the size of its change.
    turn = np.select([direction[flipped] < 0, direction[flipped] > 0], [0, 1], 2)
    flipped = flipped[np.lexsort((-np.abs(change[flipped]), turn))]
    outcomes = pa.array(["broken", "changed", "fixed"]).take(direction + 1)
    columns = [view.ids, labels.cells(), _shown(old, was), _shown(new, now), outcomes]
    table = pa.table(columns, names=list(COMPARISON_COLUMNS)).take(flipped)
    names = np.full(len(view.dataset), None)
    for one in reversed([*worse, *better]):
        names[one.rows] = one.name
    table = table.append_column("finding", pa.array(names[view.in_dataset(flipped)], pa.string()))
    return Comparison(
        rows=len(view),
        lacking=len(first.view) - len(view),
        outcome=was.name,
        performance=performance,
        regressed=bool(worse) or has_fallen(now.values[judged] - was.values[judged], units.of_row[judged]),
        worse=worse,
        better=better,
        by=_changes_by(view.categories(by), was, now, units, seed) if by else {},
        metrics=metrics,
        classes=_class_changes(labels, was.values, now.values),
        flipped=len(table),
        fixed=int((direction > 0).sum()),
        broken=int((direction < 0).sum()),
        flips=table[:_FLIPS_SHOWN].to_pylist(),
        table=table,
    )
