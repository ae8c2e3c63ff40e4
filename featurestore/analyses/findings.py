"""One ranked list of where a model fails: by columns, confusions, measures, sentences, and groups with no name."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from featurestore.analyses.conditions import Selection, causal_columns, column_selections, measure_selections
from featurestore.analyses.confusions import Mistakes
from featurestore.analyzers.evidence import Gap, Population, bar_for
from featurestore.analyzers.naming import Group
from featurestore.analyzers.slices import Candidate, Slice, find_slices
from featurestore.keys import first_places
from featurestore.scoring.verdicts import Verdict
from featurestore.vectors import Floats, Indices, Mask
from featurestore.view.categories import Categories
from featurestore.view.view import Units, View
from featurestore.view.where import Condition, meeting

# How the chance of any false finding is shared out.
_DOUBT_SHARES = {"columns": 0.25, "pairs": 0.15, "confusions": 0.1, "measures": 0.2, "groups": 0.3}
_SEARCHED_ROWS = 200_000
_UNNAMED_WEIGHT = 0.8
_EXAMPLES, _OTHERS, _DESCRIPTIONS = 12, 4, 3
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


@dataclass(frozen=True, kw_only=True, eq=False)
class _Pictures(Candidate):
    group: Group


def _spelt(conditions: Sequence[Condition]) -> list[str]:
    return [f"{one.column}{one.relation}{one.value}" for one in conditions]


def ranked(findings: list[Finding]) -> list[Finding]:
    """The most costly first, with the unnamed groups numbered."""
    findings = sorted(findings, key=lambda one: -one.size * one.gap)
    return [one if one.name else replace(one, name=f"group {place}") for place, one in enumerate(findings, 1)]


@dataclass(frozen=True, kw_only=True)
class FindingMaker:
    """`values` are the outcome, or else the confidence. `spared` columns are never findings."""

    view: View
    verdict: Verdict
    labels: Categories
    values: Floats
    units: Units
    texts: list[str]
    spared: Sequence[str | None]

    @cached_property
    def mistakes(self) -> Mistakes | None:
        verdict = self.verdict
        if not verdict.predicted or not self.labels.names or not verdict.known.any():
            return None
        return Mistakes(self.labels, verdict.predicted, verdict.correct, self.units.of_row, self.units.counted)

    @cached_property
    def _columns(self) -> list[str]:
        rows = np.flatnonzero(~np.isnan(self.values))
        rows = rows[:: 1 + len(rows) // _SEARCHED_ROWS]
        outcomes = [self.values[rows], *([self.verdict.confidence[rows]] if self.verdict.has_confidence else [])]
        return causal_columns(self.view.take(rows), outcomes, spared=[*self.spared, self.verdict.outcome.name])

    def _candidates(self, tested: Indices, searched: Indices, groups: list[Group], doubt: float) -> list[Candidate]:
        """`searched` and the groups' rows are places in `tested`."""
        rows, shares = tested[searched], {kind: doubt * share for kind, share in _DOUBT_SHARES.items()}
        view, everyone = self.view.take(rows), Population(self.values[rows], self.units.of_row[rows])
        found: list[Candidate] = [
            *column_selections(view, self._columns, everyone, doubt=shares["columns"], pairs_doubt=shares["pairs"]),
            *measure_selections(view, doubt=shares["measures"]),
        ]
        place, bar = np.full(len(tested), -1, np.int32), bar_for(shares["groups"], len(groups))
        place[searched] = np.arange(len(searched))
        for at, group in enumerate(groups):
            own, unnamed = place[group.rows], group.name is None
            topic, weight = (at, _UNNAMED_WEIGHT) if unnamed else (self.texts[group.name or 0], 1.0)
            found.append(
                _Pictures(rows=own[own >= 0], topic=topic, bar=bar, weight=weight, is_sharp=False, group=group)
            )
        return found

    def _name(self, one: Candidate) -> str:
        if isinstance(one, Selection):
            return one.name
        assert isinstance(one, _Pictures)
        return "" if one.group.name is None else self.texts[one.group.name]

    def _members(self, one: Candidate, tested: Indices, among: Mask) -> Mask:
        """A copy of a picture is in the groups that the picture is in."""
        if isinstance(one, Selection):
            return among & np.all([meeting(self.view, condition) for condition in one.conditions], axis=0)
        assert isinstance(one, _Pictures)
        members = np.zeros(len(among), bool)
        members[tested[one.group.rows]] = True
        return among & (members if self.units.counted.all() else members[first_places(self.view.keys)])

    def _cases(self, members: Mask, count: int) -> list[Case]:
        rows = np.flatnonzero(members & self.units.counted)
        rows = np.random.default_rng(0).choice(rows, min(count, len(rows)), replace=False)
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
            examples=self._cases(members, _EXAMPLES),
            others=self._cases(among & ~members, _OTHERS),
            rows=self.view.in_dataset(np.flatnonzero(members)).astype(np.int32),
        )

    def _confusion(self, label: str | None, prediction: int, within: Mask, among: Mask) -> Finding:
        """All its images are mistakes, so only the rest's accuracy is uncertain."""
        assert self.mistakes
        members = within & self.mistakes.wrong & (self.mistakes.predicted.codes == prediction)
        rest, taken_for = among & ~members & self.units.counted, self.mistakes.predicted.names[prediction]
        gap = Population(self.values[rest], self.units.of_row[rest]).mean_with_interval()
        conditions = [Condition("prediction", "=", taken_for)]
        conditions.insert(0, Condition("correct", "=", "false") if label is None else Condition("label", "=", label))
        found = self._finding("confusion", f"{label or 'others'} taken for {taken_for}", members, among, gap)
        return replace(found, where=_spelt(conditions) if "prediction" in self.view.joined else [])

    def _of_slice(self, found: Slice, members: Mask, among: Mask, gap: Gap) -> Finding:
        one, names = found.candidate, [self._name(other) for other in found.same]
        if isinstance(one, Selection):
            kind, where = one.kind, _spelt(one.conditions)
        else:
            assert isinstance(one, _Pictures)
            kind, where = "unnamed" if one.group.name is None else "sentence", []
            names += [self.texts[at] for at in one.group.similar]
        return replace(
            self._finding(kind, self._name(one), members, among, gap),
            where=where,
            also=list(dict.fromkeys(filter(None, names)))[:_DESCRIPTIONS],
            inside=(self._name(found.inside) or "an unnamed group") if found.inside else None,
        )

    def find(self, rows: Indices, tested: Indices, groups: list[Group], doubt: float) -> list[Finding]:
        """The findings among `rows`, of which `tested` are distinct pictures with an outcome.

        If nothing matters, any is found with a chance of at most `doubt`.
        """
        among = np.zeros(len(self.values), bool)
        among[rows] = ~np.isnan(self.values[rows])
        searched = np.arange(len(tested), dtype=np.int32)
        if len(tested) > _SEARCHED_ROWS:
            searched = np.sort(np.random.default_rng(0).choice(len(tested), _SEARCHED_ROWS, replace=False))
        values, units = self.values[tested], self.units.of_row[tested]
        slices = find_slices(self._candidates(tested, searched, groups, doubt), values[searched], units[searched])

        mistakes = None if self.verdict.performance else self.mistakes
        doubt *= _DOUBT_SHARES["confusions"]
        sink = mistakes.sink(among, doubt) if mistakes else None
        findings = [] if sink is None else [self._confusion(None, sink, among, among)]
        everyone = Population(values, units)
        for found in slices:
            members, one = self._members(found.candidate, tested, among), found.candidate
            gap = everyone.gap_to_rest(np.flatnonzero(members[tested]), one.bar / found.evidence)
            finding = self._of_slice(found, members, among, gap)
            if mistakes and isinstance(one.topic, Condition) and one.topic.column == "label":
                prediction = mistakes.of_class(members, doubt)
                if prediction not in (None, sink):
                    assert prediction is not None
                    confusion = self._confusion(one.topic.value, prediction, members, among)
                    finding = replace(confusion, also=[finding.name])
            findings.append(finding)
        return findings
