"""Where a model fails: the findings, and the sentences of `verified` and of LBEE's methods."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from featurestore import limits
from featurestore.analyses.confusions import Confusion, Sink
from featurestore.analyses.failures import Failure, Failures
from featurestore.analyses.labelled import why_unrepresentative
from featurestore.analyses.modes import SENTENCE_METHODS, Explanation, LbeeOptions, ModeFinder
from featurestore.analyses.relevance import join_relevance
from featurestore.analyzers.bounded_means import effective_units
from featurestore.analyzers.copies import CopyCounter
from featurestore.analyzers.tails import SIGNIFICANCE
from featurestore.errors import check_choice
from featurestore.findings.candidates import members_table, ranked
from featurestore.findings.evidence import FEWEST_UNITS
from featurestore.findings.finder import note_unmeasured
from featurestore.findings.tested import Described, Tested
from featurestore.notices import notice, with_notices
from featurestore.results import Result
from featurestore.scoring.methods import choose_one_run, model_name
from featurestore.scoring.subject import Subject
from featurestore.scoring.verdicts import Outcome
from featurestore.tables.reader import TableLike
from featurestore.tables.roles import NO_ROLES, Roles
from featurestore.tables.table import heading
from featurestore.vectors import Indices
from featurestore.view.categories import Categories
from featurestore.view.sentences import SentencesLike, sentence_vectors, with_vocabulary
from featurestore.view.where import Condition

NO_METHOD = "none"
_CONFUSIONS = 20


@dataclass(frozen=True)
class ClassResult:
    label: str
    rows: int
    performance: float


@dataclass(frozen=True, kw_only=True)
class Explanations(Result):
    """`basis` is what the tests went by: performance, or confidence alone. `outcome` is its name for people.
    `judged` of the `rows` have one.

    `failure_sentences` is S*. With `by`, `methods` gathers the groups' modes and averages their metrics, and `means`
    has each group's own mean. With `too_few_units`, finding nothing says nothing. `classes` come worst first. `table`
    has a row for each image of each finding.
    """

    name: str
    version: str
    model: str
    rows: int
    judged: int
    basis: str
    outcome: str
    lower_is_better: bool
    performance: float | None
    units: int
    too_few_units: bool
    findings: list[Failure]
    classes: list[ClassResult]
    confusions: list[Confusion]
    sink: Sink | None
    failure_sentences: list[str] | None
    methods: dict[str, Explanation]
    by: dict[str, dict[str, Explanation]]
    means: dict[str, float | None]
    ids: pa.ChunkedArray = field(repr=False, compare=False)
    """The whole dataset's."""

    @cached_property
    def table(self) -> pa.Table:
        names = [one.title for one in self.findings]
        return members_table(self.ids, names, [one.rows for one in self.findings])


def _class_results(labels: Categories, outcome: Outcome) -> list[ClassResult]:
    sizes, means = outcome.means_by(labels.codes, len(labels.names))
    found = [ClassResult(labels.names[at], int(sizes[at]), float(means[at])) for at in np.flatnonzero(sizes)]
    return sorted(found, key=lambda one: one.performance, reverse=outcome.lower_is_better)


@with_notices
def explain(
    subject: Subject,
    *,
    methods: Sequence[str] = (),
    sentences: SentencesLike | None = None,
    relevance: TableLike | None = None,
    roles: Roles = NO_ROLES,
    by: str | None = None,
    group: str | None = None,
    lbee: LbeeOptions | None = None,
) -> Explanations:
    """Confidence is the table's, or else that of the concepts' default method."""
    is_lbee_asked_for, methods = bool(methods), list(methods or SENTENCE_METHODS)
    for method in methods:
        check_choice("method", method, (*SENTENCE_METHODS, NO_METHOD))
    methods = [method for method in methods if method != NO_METHOD]
    view = subject.view
    units = view.units(group)
    groups = view.categories(by) if by else None
    verdict = choose_one_run(subject, None).verdict(subject)
    if subject.zero_shot:
        subject.zero_shot.forget()
    known = verdict.outcome.known.any()
    outcome = verdict.outcome if known else Outcome(verdict.confidence, "confidence", graded=True)
    if reason := why_unrepresentative(subject, verdict, units):
        notice(f"{reason} All figures here are of the labelled ones alone.")
    elif not outcome.known.all():
        notice(f"{(~outcome.known).sum():,} of the {len(view):,} images have no {outcome.name}, and are left out.")
    texts, vectors = sentence_vectors(view, sentences, table_arguments=subject.table_arguments)
    relevant = None if relevance is None else join_relevance(view, relevance, texts, roles)
    every_text = with_vocabulary(view, texts, vectors, given=sentences is not None)
    note_unmeasured(view)
    options = lbee or LbeeOptions()
    modes = ModeFinder(
        view=view, verdict=verdict, outcome=outcome, texts=every_text, relevance=relevant, options=options
    )
    spared = [heading(name) for name in (by, group) if name]
    failures = Failures(view=view, verdict=verdict, labels=subject.labels, outcome=outcome, units=units, spared=spared)

    copies = CopyCounter(view.vectors, units.of_row)

    def explained(rows: Indices, shares: int) -> tuple[list[Failure], dict[str, Explanation]]:
        among = np.zeros(len(view), bool)
        among[rows] = outcome.known[rows]
        tested = Tested.of(view, among, units, copies)
        described = Described(tested, every_text, subject.labels) if tested else None
        own = failures.find(described, SIGNIFICANCE / shares) if described else []
        is_answered = bool(own) or bool(known and not is_lbee_asked_for)
        return own, modes.explain(rows, described, methods, groups=shares, tolerant=is_answered)

    rows, by_group, means = np.arange(len(view), dtype=np.int32), {}, {}
    if by and groups:
        limits.check(len(groups.names), limits.GROUPS, f"The column {by} of --by", "values")
        findings = []
        for code, value in enumerate(groups.names):
            own = rows[groups.codes == code]
            own_findings, by_group[value] = explained(own, len(groups.names))
            within = Condition(heading(by), "=", value).text
            findings += [replace(one, by=value, where=one.where and [within, *one.where]) for one in own_findings]
            means[value] = outcome.mean(own)
        found = {
            method: Explanation.gathered(
                {value: own[method] for value, own in by_group.items() if method in own}, outcome
            )
            for method in methods
        }
    else:
        findings, found = explained(rows, 1)
    tested = units.of_row[units.counted & outcome.known]
    too_few = effective_units(tested) < FEWEST_UNITS and not findings
    count = int(np.count_nonzero(np.bincount(tested)))
    if too_few:
        notice(
            f"There are too few independent units to tell where the model fails: {count:,}, of {FEWEST_UNITS} needed."
        )
    truth = relevant.failure_sentences(rows, verdict.outcome.goodness) if relevant else None
    return Explanations(
        name=view.version.dataset,
        version=view.version.id,
        model=model_name(subject),
        rows=len(rows),
        judged=int(outcome.known.sum()),
        basis="performance" if known else "confidence",
        outcome=outcome.name,
        lower_is_better=outcome.lower_is_better,
        performance=verdict.outcome.mean(),
        units=count,
        too_few_units=too_few,
        findings=ranked(findings, lambda one: one.size * one.gap),
        classes=_class_results(subject.labels, outcome),
        confusions=failures.mistakes.commonest(_CONFUSIONS) if failures.mistakes else [],
        sink=failures.sink(SIGNIFICANCE),
        ids=view.dataset.ids,
        failure_sentences=None if not relevant or truth is None else sorted(relevant.texts[at] for at in truth),
        methods=found,
        by=by_group,
        means=means,
    )
