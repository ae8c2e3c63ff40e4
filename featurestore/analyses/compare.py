"""Two scorings of the same images, side by side."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from featurestore import limits
from featurestore.analyses.checks import PASS, UNSURE, Check, Word, overall, parse_tolerance
from featurestore.analyses.harm import Harm
from featurestore.analyses.regression import Gate, Judgement, Watched, watched_sets
from featurestore.analyses.shifts import Shift, shift, shifts
from featurestore.analyzers.bootstrap import Difference, paired_differences
from featurestore.analyzers.metrics import Ranking
from featurestore.analyzers.tails import SIGNIFICANCE
from featurestore.findings.candidates import first_finding, news, ranked
from featurestore.findings.causes import causal_columns
from featurestore.findings.finder import Finder, note_unmeasured
from featurestore.findings.tested import Described, Tested
from featurestore.notices import notice, with_notices
from featurestore.results import Result
from featurestore.scoring.labels import class_numbers
from featurestore.scoring.sides import Sides, paired
from featurestore.scoring.subject import Subject
from featurestore.scoring.verdicts import Outcome, Verdict
from featurestore.tables.table import heading
from featurestore.vectors import Mask
from featurestore.view.categories import Categories
from featurestore.view.sentences import optional_texts
from featurestore.view.view import Units

COMPARISON_COLUMNS = ("id", "label", "before", "after", "outcome")
_FLIPS_SHOWN = 100
_UNCHANGED = 1e-6  # Of the larger value, which covers float32's rounding.
_NOTHING_TO_CHECK = Check(
    UNSURE,
    "Nothing could be checked, since no image is known to be right or wrong on the old side. "
    "Give both tables a column prediction, correct or performance.",
)


@dataclass(frozen=True)
class ClassChange:
    label: str
    rows: int
    before: float
    after: float


@dataclass(frozen=True, kw_only=True)
class Comparison(Result):
    """`verdict` is pass, fail or unsure, for the `reasons`. `regressed` is false only for a pass.

    The mean of what `outcome` names has got worse by no more than `ruled_out`, with 95% confidence. `performance` is
    its change on the `rows` that have it on both sides, and `by` that for each value of a column. `lacking` counts the
    images that have it only on the old side, and `added` only on the new. An image is `fixed` if it got better, and
    `broken` if worse. `flips` holds the first rows of `table`, which has every image whose result changed.
    """

    verdict: Word
    reasons: list[str]
    regressed: bool
    tolerance: float | None
    ruled_out: float | None
    rows: int
    lacking: int
    added: int
    outcome: str
    graded: bool
    lower_is_better: bool
    performance: Difference | None
    watched: list[Watched]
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


def _gates(sides: Sides, units: Units, group: str | None, tolerance: float | str | None) -> list[Gate]:
    """One for each distinct outcome. The tolerance is in the first one's numbers, and the others get the same share."""
    view, (main, _) = sides.view, sides.outcomes[0]
    if not main.known.any():
        return []
    harms = [Harm(view, *sides.outcomes[0], units, tolerance)]
    share = f"{100 * harms[0].tolerance / harms[0].scale}%" if tolerance is not None and main.best else None
    for was, now in sides.outcomes[1:]:
        if not any(was.equals(one.old) and now.equals(one.new) for one in harms):
            harms.append(Harm(view, was, now, units, share))
    # Only the old side may rule a column out. One that the new side's results follow is just what is looked for.
    outcomes = [main.values, *([sides.old.confidence] if sides.old.has_confidence else [])]
    columns = causal_columns(view, outcomes, spared=[heading(name) for name in (group, main.name) if name])
    finders: dict[bytes, Finder | None] = {}
    gates: list[Gate] = []
    for harm in harms:
        among = harm.old.known | ~np.isnan(harm.falls)
        if among.tobytes() not in finders:
            tested = Tested.of(view, among, units)
            finders[among.tobytes()] = Finder(tested=tested, labels=sides.labels, columns=columns) if tested else None
        finder = finders[among.tobytes()]
        gates.append(Gate(harm=harm, finder=finder, labels=sides.labels, significance=SIGNIFICANCE / len(harms)))
    return gates


def _findings(gate: Gate, judgement: Judgement) -> tuple[list[Shift], list[Shift]]:
    """Texts only describe what the verdict has found, and what got better."""
    harm, finder = gate.harm, gate.finder
    has_failed, has_gains = judgement.has_failed, bool((harm.falls < -harm.tolerance).any())
    if not finder or not (has_failed or has_gains):
        return [], []
    note_unmeasured(finder.tested.view)
    texts = optional_texts(finder.tested.view)
    described = texts and Described(finder.tested, texts, finder.labels)
    worse = shifts(finder, harm, described, sign=1) if has_failed else []
    fallen = shift(finder, harm, judgement.fallen) if judgement.fallen else None
    if fallen:
        worse += [described.named(one) if described else one for one in news([fallen], worse)]
    better = shifts(finder, harm, described, sign=-1) if has_gains else []
    worse = ranked(worse, lambda one: one.size * one.gap)
    return worse, ranked(better, lambda one: one.size * one.gap, first=len(worse) + 1)


def _metric_changes(sides: Sides, units: Units, redundancy: float, seed: int) -> dict[str, Difference]:
    old, new = sides.old, sides.new
    judged = old.known & new.known
    if not judged.any():
        return {}
    found = {}
    judged &= units.counted
    if old.has_confidence and new.has_confidence and judged.any():
        before, after = (Ranking(one.rank[judged], one.correct[judged] == 1) for one in (old, new))
        found = paired_differences(before, after, units.of_row[judged], redundancy=redundancy, seed=seed)
    harm = Harm(sides.view, Outcome(old.correct), Outcome(new.correct), units, None)
    accuracy = harm.difference(sides.covered, redundancy)
    return found | {"accuracy": accuracy} if accuracy else found


def _class_changes(labels: Categories, was: Outcome, now: Outcome) -> list[ClassChange]:
    codes = np.where(was.known & now.known, labels.codes, -1)
    size, before = was.means_by(codes, len(labels.names))
    _, after = now.means_by(codes, len(labels.names))
    changes = [
        ClassChange(labels.names[at], int(size[at]), float(before[at]), float(after[at])) for at in np.flatnonzero(size)
    ]
    return sorted(changes, key=lambda one: -abs(one.after - one.before))


def _changes_by(groups: Categories, gate: Gate) -> dict[str, Difference]:
    limits.check(len(groups.names), limits.GROUPS, "The column of --by", "values")
    found = {}
    for code, name in enumerate(groups.names):
        members = groups.codes == code
        if difference := gate.harm.difference(members, gate.redundancy(members)):
            found[name] = difference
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


def _compared(sides: Sides, was: Outcome, now: Outcome) -> Mask:
    return was.known & now.known if was.known.any() else sides.covered


def _flips(sides: Sides, was: Outcome, now: Outcome, findings: list[Shift]) -> pa.Table:
    """Broken images come first, then fixed ones, each by the size of its change, and then the others."""
    view = sides.view
    change = np.nan_to_num(now.goodness - was.goodness)
    change[np.abs(change) <= _UNCHANGED * np.abs(np.nan_to_num(was.values))] = 0
    kinds = {
        "broken": change < 0,
        "fixed": change > 0,
        "lacking": was.known & ~now.known,
        "changed": _compared(sides, was, now) & _predictions_differ(sides.old, sides.new),
    }
    kind = np.select(list(kinds.values()), range(len(kinds)), -1)
    rows = np.flatnonzero(kind >= 0)
    rows = rows[np.lexsort((-np.abs(change[rows]), kind[rows]))]
    columns = [view.ids, sides.labels.cells(), _shown(sides.old, was), _shown(sides.new, now)]
    columns = [*(cells.take(rows) for cells in columns), pa.array(list(kinds)).take(kind[rows])]
    names = first_finding(findings, len(view.dataset)).take(view.in_dataset(rows))
    return pa.table([*columns, names], names=[*COMPARISON_COLUMNS, "finding"])


@with_notices
def compare(
    first: Subject,
    second: Subject,
    *,
    method: str | None = None,
    by: str | None = None,
    group: str | None = None,
    tolerance: float | str | None = None,
    watch: Sequence[str] = (),
    seed: int = 0,
) -> Comparison:
    """Where the two differ only by chance, the verdict is fail in at most 5% of cases."""
    parse_tolerance(tolerance)
    sides = paired(first, second, method)
    view = sides.view
    units, groups = view.units(group), view.categories(by) if by else None
    gates, sets = _gates(sides, units, group, tolerance), dict(watched_sets(view, watch))
    judgements = [gate.judge(sets) for gate in gates] or [Judgement([_NOTHING_TO_CHECK])]
    verdict, reasons = overall(check for one in judgements for check in one.checks)
    shown = next((at for at, one in enumerate(judgements) if one.has_failed), 0)
    gate, judgement = gates[shown] if gates else None, judgements[shown]
    was, now = (gate.harm.old, gate.harm.new) if gate else sides.outcomes[0]
    if shown:
        notice(f"The figures are those of {was.name}, which fails the check, and not of {gates[0].harm.old.name}.")
    compared = _compared(sides, was, now)
    lacking, added = int((was.known & ~now.known).sum()), int((now.known & ~was.known).sum())
    if lacking:
        notice(
            f"The new side has no result for {lacking:,} images. They count as the worst, unless --where drops them."
        )
    if added:
        notice(f"The old side has no result for {added:,} images, so they are not compared.")
    worse, better = _findings(gate, judgement) if gate else ([], [])
    redundancy = gate.redundancy(compared) if gate else 1
    table = _flips(sides, was, now, [*worse, *better])
    counts = Categories.of(table["outcome"]).counts()
    return Comparison(
        verdict=verdict,
        reasons=reasons,
        regressed=verdict != PASS,
        tolerance=gate.harm.tolerance if gate else None,
        ruled_out=judgement.ruled_out,
        rows=int(compared.sum()),
        lacking=lacking,
        added=added,
        outcome=was.name,
        graded=was.graded,
        lower_is_better=was.lower_is_better,
        performance=gate.harm.difference(compared, redundancy) if gate else None,
        watched=judgement.watched,
        worse=worse,
        better=better,
        by=_changes_by(groups, gate) if groups and gate else {},
        metrics=_metric_changes(sides, units, redundancy, seed),
        classes=_class_changes(sides.labels, was, now),
        flipped=len(table) - lacking,
        fixed=counts.get("fixed", 0),
        broken=counts.get("broken", 0),
        flips=table[:_FLIPS_SHOWN].to_pylist(),
        table=table,
    )
