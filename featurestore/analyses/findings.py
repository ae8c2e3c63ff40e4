"""One ranked list of where a model fails: by columns, confusions, measures, sentences, and groups with no name."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from featurestore.analyses.conditions import causal_columns
from featurestore.analyses.confusions import Mistakes
from featurestore.analyses.slicing import EXAMPLES, Slicer, typical
from featurestore.analyses.tested import Tested
from featurestore.analyzers.evidence import Gap, Population
from featurestore.analyzers.naming import Group
from featurestore.scoring.verdicts import VERDICT_COLUMNS, Verdict
from featurestore.vectors import Floats, Indices, Mask
from featurestore.view.categories import Categories
from featurestore.view.view import Units, View
from featurestore.view.where import Condition

_CONFUSIONS_DOUBT = 0.1
_OTHERS = 4
_OFTEN = 0.4


@dataclass(frozen=True)
class Case:
    id: str
    label: str | None
    prediction: str | None
    performance: float


@dataclass(frozen=True, kw_only=True)
class Finding:
    """Images that do worse than the `rest`, by `gap`, with the 95% interval `low` to `high`.

    `share` is their part of all mistakes, or of all loss. `where` selects them, unless a sentence or nothing names
    them. `also` are other descriptions of much the same images. `examples` are drawn at random from them, and `others`
    from the rest. `by` is the value of `--by` within which all this holds.
    """

    kind: str
    name: str
    size: int
    performance: float
    gap: float
    low: float
    high: float
    rest: float
    share: float | None
    where: list[str] = field(default_factory=list)
    also: list[str] = field(default_factory=list)
    inside: str | None = None
    often_taken_for: str | None = None
    by: str | None = None
    examples: list[Case]
    others: list[Case]
    rows: Indices = field(repr=False, compare=False)
    """Places in the dataset."""

    @property
    def title(self) -> str:
        return self.name if self.by is None else f"[{self.by}] {self.name}"


@dataclass(frozen=True, kw_only=True)
class FindingMaker:
    """`values` are the outcome, or else the confidence. `spared` columns are never findings."""

    view: View
    verdict: Verdict
    labels: Categories
    values: Floats
    units: Units
    spared: Sequence[str | None]

    @cached_property
    def mistakes(self) -> Mistakes | None:
        verdict = self.verdict
        if not verdict.predicted or not self.labels.names or not verdict.known.any():
            return None
        return Mistakes(self.labels, verdict.predicted, verdict.correct, self.units.of_row, self.units.counted)

    @cached_property
    def _columns(self) -> list[str]:
        outcomes = [self.values, *([self.verdict.confidence] if self.verdict.has_confidence else [])]
        return causal_columns(self.view, outcomes, spared=[*self.spared, self.verdict.outcome.name.lower()])

    def _cases(self, members: Mask, count: int) -> list[Case]:
        rows = typical(members & self.units.counted, count)
        rows, predicted = rows[np.argsort(self.values[rows], kind="stable")], self.verdict.predicted
        return [
            Case(id, self.labels.at(row), predicted.at(row) if predicted else None, float(self.values[row]))
            for id, row in zip(self.view.ids_at(rows), rows.tolist(), strict=True)
        ]

    def _finding(self, kind: str, name: str, members: Mask, among: Mask, gap: Gap) -> Finding:
        outcome, share, taken_for = self.verdict.outcome, None, None
        if outcome.known.any():
            best = outcome.best or float(self.values[among].max())
            share = float((best - self.values[members]).sum() / (best - self.values[among]).sum())
        if self.mistakes and kind != "confusion":
            prediction, part = self.mistakes.favourite(members)
            taken_for = self.mistakes.predicted.names[prediction] if part >= _OFTEN else None
        return Finding(
            kind=kind,
            name=name,
            size=int(members.sum()),
            performance=float(self.values[members].mean()),
            rest=float(self.values[among & ~members].mean()),
            gap=gap.estimate,
            low=gap.low,
            high=gap.high,
            share=share,
            often_taken_for=taken_for,
            examples=self._cases(members, EXAMPLES),
            others=self._cases(among & ~members, _OTHERS),
            rows=self.view.in_dataset(np.flatnonzero(members)).astype(np.int32),
        )

    def _confusion(self, label: str | None, prediction: int, within: Mask, among: Mask) -> Finding:
        """All its images are mistakes, so only the rest's accuracy is uncertain."""
        assert self.mistakes
        members = within & self.mistakes.wrong & (self.mistakes.predicted.codes == prediction)
        rest, taken_for = among & ~members & self.units.counted, self.mistakes.predicted.names[prediction]
        gap = Population(self.values[rest], self.units.of_row[rest]).mean_with_interval()
        source = Condition("correct", "=", "false") if label is None else Condition("label", "=", label)
        conditions = [source, Condition("prediction", "=", taken_for)]
        found = self._finding("confusion", f"{label or 'others'} taken for {taken_for}", members, among, gap)
        stored = set(self.view.own_columns).difference(self.view.joined)
        is_shadowed = not stored.isdisjoint(VERDICT_COLUMNS)
        return replace(found, where=[] if is_shadowed else [one.text for one in conditions])

    def find(self, tested: Tested, groups: list[Group], doubt: float) -> list[Finding]:
        """If nothing matters, any is found with a chance of at most `doubt`."""
        mistakes = None if self.verdict.performance else self.mistakes
        among = tested.among
        sink = mistakes.sink(among, doubt * _CONFUSIONS_DOUBT) if mistakes else None
        findings = [] if sink is None else [self._confusion(None, sink, among, among)]
        slicer = Slicer(tested=tested, groups=groups, columns=self._columns)
        everyone = tested.population(self.values)
        for one in slicer.below_the_rest(everyone, doubt * (1 - _CONFUSIONS_DOUBT)):
            gap = everyone.gap_to_rest(np.flatnonzero(one.members[tested.rows]), one.bar / one.evidence)
            finding = self._finding(one.kind, one.name, one.members, among, gap)
            finding = replace(finding, where=one.where, also=one.also, inside=one.inside)
            taken_for = mistakes.of_class(one.members, doubt * _CONFUSIONS_DOUBT) if mistakes and one.label else None
            if taken_for is not None and taken_for != sink:
                finding = replace(self._confusion(one.label, taken_for, one.members, among), also=[one.name])
            findings.append(finding)
        return findings
