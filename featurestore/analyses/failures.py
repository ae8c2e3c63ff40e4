"""The findings of `explain`, with their figures: by columns, confusions, measures, sentences and unnamed groups."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from featurestore.analyses.confusions import Mistakes, Sink
from featurestore.analyzers.outliers import without_wild
from featurestore.findings.candidates import EXAMPLES, Finding, typical
from featurestore.findings.causes import causal_columns
from featurestore.findings.evidence import Population
from featurestore.findings.finder import Finder
from featurestore.findings.search import Pick
from featurestore.findings.tested import Described
from featurestore.notices import notice
from featurestore.scoring.verdicts import Outcome, Verdict
from featurestore.vectors import Mask
from featurestore.view.categories import Categories
from featurestore.view.view import Units, View

_CONFUSIONS = 0.1  # Their share of the significance level.
_OTHERS = 4
_OFTEN = 0.4


@dataclass(frozen=True)
class Case:
    id: str
    label: str | None
    prediction: str | None
    performance: float


@dataclass(frozen=True, kw_only=True)
class Failure(Finding):
    """Images whose `performance` is worse than that of the `rest`, by `gap`.

    `cautious` is an estimate of the true gap that allows for the set's having been picked, as does its 95% interval
    from `low` to `high`. `share` is their part of all mistakes, or of all loss. The prediction `often_taken_for` gets
    the share `drawn` of their mistakes. `examples` are drawn at random from them, and `others` from the rest. `by` is
    the value of `--by` within which all this holds.
    """

    performance: float
    rest: float
    gap: float
    cautious: float
    low: float
    high: float
    share: float | None
    often_taken_for: str | None = None
    drawn: float | None = None
    by: str | None = None
    examples: list[Case]
    others: list[Case]

    @property
    def title(self) -> str:
        return self.name if self.by is None else f"[{self.by}] {self.name}"


@dataclass(frozen=True, kw_only=True)
class Failures:
    """`outcome` is the verdict's, or else its confidence. `spared` columns are never findings."""

    view: View
    verdict: Verdict
    labels: Categories
    outcome: Outcome
    units: Units
    spared: Sequence[str]

    @cached_property
    def mistakes(self) -> Mistakes | None:
        verdict = self.verdict
        if not verdict.predicted or not self.labels.names or not verdict.known.any():
            return None
        return Mistakes(self.labels, verdict.predicted, verdict.correct, self.units.of_row, self.units.counted)

    @cached_property
    def _columns(self) -> list[str]:
        outcomes = [self.outcome.values, *([self.verdict.confidence] if self.verdict.has_confidence else [])]
        return causal_columns(self.view, outcomes, spared=[*self.spared, self.outcome.name.lower()])

    @cached_property
    def figures(self) -> Outcome:
        """What the findings' figures are means of. One wild value would swamp them."""
        values = without_wild(self.outcome.values) if self.outcome.graded else self.outcome.values
        wild = np.flatnonzero(np.abs(values - self.outcome.values) > 0)
        if len(wild):
            notice(
                f"{len(wild):,} images have a {self.outcome.name} far beyond all others, such as "
                f"{self.view.ids_at(wild[:1])[0]} with {self.outcome.values[wild[0]]:.4g}. In the findings' figures, "
                f"that counts as {values[wild[0]]:.4g}."
            )
        return replace(self.outcome, values=values)

    def _cases(self, members: Mask, count: int) -> list[Case]:
        rows = typical(members & self.units.counted, count)
        rows, predicted = rows[np.argsort(self.outcome.goodness[rows], kind="stable")], self.verdict.predicted
        return [
            Case(id, self.labels.at(row), predicted.at(row) if predicted else None, float(self.outcome.values[row]))
            for id, row in zip(self.view.ids_at(rows), rows.tolist(), strict=True)
        ]

    def _share(self, members: Mask, among: Mask) -> float | None:
        """Loss is counted from the top of the scale or, where that is unknown, from the best image."""
        if not self.verdict.outcome.known.any():
            return None
        goodness = self.figures.goodness
        best = self.figures.best or float(goodness[among].max())
        if self.figures.lower_is_better:
            best = max(best, 0)
        return float((best - goodness[members]).sum() / (best - goodness[among]).sum())

    def _with_confusion(self, failure: Failure, pick: Pick, members: Mask, significance: float) -> Failure:
        """A class whose mistakes mostly get one prediction is named for that."""
        if not self.mistakes:
            return failure
        prediction, drawn = self.mistakes.favourite(members)
        if drawn < _OFTEN:
            return failure
        taken_for, classes = self.mistakes.predicted.names[prediction], pick.candidate.classes
        failure = replace(failure, often_taken_for=taken_for, drawn=drawn)
        if len(classes) == 1 and not self.verdict.performance and self.mistakes.is_confusion(members, significance):
            return replace(failure, kind="confusion", name=f"{classes[0]} taken for {taken_for}")
        return failure

    def _failure(self, finder: Finder, pick: Pick, members: Mask, everyone: Population) -> Failure | None:
        tested = finder.tested
        rest, values = tested.among & ~members, self.figures.values
        if not members[tested.rows].any() or not rest[tested.rows].any():
            return None
        seen = float(self.figures.goodness[rest].mean() - self.figures.goodness[members].mean())
        if seen <= 0:
            return None
        rows = np.flatnonzero(members[tested.rows])
        gap = everyone.gap(rows, seen, pick.surprise, pick.candidate.critical, pick.redundancy)
        return Failure(
            **finder.finding(pick, members).shared_fields(),
            performance=float(values[members].mean()),
            rest=float(values[rest].mean()),
            gap=gap.seen,
            cautious=gap.cautious,
            low=gap.low,
            high=gap.high,
            share=self._share(members, tested.among),
            examples=self._cases(members, EXAMPLES),
            others=self._cases(rest, _OTHERS),
        )

    def find(self, described: Described, significance: float) -> list[Failure]:
        """If nothing matters, any is found with a chance of at most `significance`."""
        tested = described.tested
        finder = Finder(tested=tested, labels=self.labels, columns=self._columns)
        picks = finder.below_the_rest(self.outcome.goodness, significance, described)
        everyone = Population(self.figures.goodness[tested.rows], tested.units)
        found = []
        for pick in picks:
            members = finder.members(pick.candidate)
            if failure := self._failure(finder, pick, members, everyone):
                found.append(self._with_confusion(failure, pick, members, _CONFUSIONS * significance))
        return found

    def sink(self, significance: float) -> Sink | None:
        return self.mistakes.sink(_CONFUSIONS * significance) if self.mistakes else None
