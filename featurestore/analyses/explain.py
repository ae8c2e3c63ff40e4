"""Where a model fails: the findings, and the sentences of `verified` and of LBEE's methods."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from featurestore import limits
from featurestore.analyses.confusions import Confusion
from featurestore.analyses.findings import Finding, FindingMaker
from featurestore.analyses.modes import SENTENCE_METHODS, Explanation, LbeeOptions, ModeFinder
from featurestore.analyses.relevance import join_relevance
from featurestore.analyses.slicing import members_table, note_unmeasured, ranked
from featurestore.analyses.tested import tested_rows
from featurestore.analyzers.evidence import DOUBT, FEWEST_UNITS, effective_units
from featurestore.errors import check_choice
from featurestore.notices import notice, with_notices
from featurestore.results import Result
from featurestore.scoring.methods import choose_one_run
from featurestore.scoring.subject import Subject
from featurestore.scoring.verdicts import Outcome
from featurestore.tables.reader import TableLike
from featurestore.tables.roles import NO_ROLES, Roles
from featurestore.tables.table import heading
from featurestore.vectors import Floats, Indices
from featurestore.view.categories import Categories
from featurestore.view.sentences import SentencesLike, sentence_vectors, with_vocabulary

_CONFUSIONS = 20


@dataclass(frozen=True)
class ClassResult:
    label: str
    rows: int
    performance: float


@dataclass(frozen=True, kw_only=True)
class Explanations(Result):
    """`basis` is what the tests went by: performance, or confidence alone. `outcome` is its name for people.

    `failure_sentences` is S*. With `by`, `methods` gathers the groups' modes and averages their metrics, and `means`
    has each group's own mean. With `too_few_units`, finding nothing says nothing. `classes` come worst first. `table`
    has a row for each image of each finding.
    """

    name: str
    version: str
    model: str
    rows: int
    basis: str
    outcome: str
    performance: float | None
    units: int
    too_few_units: bool
    findings: list[Finding]
    classes: list[ClassResult]
    confusions: list[Confusion]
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


def _class_results(labels: Categories, values: Floats) -> list[ClassResult]:
    sizes, means = Outcome(values).means_by(labels.codes, len(labels.names))
    found = [ClassResult(labels.names[at], int(sizes[at]), float(means[at])) for at in np.flatnonzero(sizes)]
    return sorted(found, key=lambda one: one.performance)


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
    """Confidence is the table's, or else ORCA-R's."""
    is_lbee_asked_for, methods = bool(methods), list(methods or SENTENCE_METHODS)
    for method in methods:
        check_choice("method", method, SENTENCE_METHODS)
    view = subject.view
    units = view.units(group)
    groups = view.categories(by) if by else None
    verdict = choose_one_run(subject, None).verdict(subject)
    if subject.zero_shot:
        subject.zero_shot.forget()
    outcome, known = verdict.outcome, verdict.outcome.known.any()
    texts, vectors = sentence_vectors(view, sentences, table_arguments=subject.table_arguments)
    relevant = None if relevance is None else join_relevance(view, relevance, texts, roles)
    values = outcome.values if known else verdict.confidence
    every_text = with_vocabulary(view, texts, vectors, given=sentences is not None)
    note_unmeasured(view)
    finder = ModeFinder(view=view, verdict=verdict, texts=every_text, relevance=relevant, options=lbee or LbeeOptions())
    spared = [heading(name) for name in (by, group) if name]
    maker = FindingMaker(
        view=view,
        verdict=verdict,
        labels=subject.labels,
        values=values,
        units=units,
        spared=spared,
    )

    def explained(rows: Indices, shares: int) -> tuple[list[Finding], dict[str, Explanation]]:
        tested = tested_rows(view, rows, values, units, every_text)
        own = maker.find(tested, tested.groups(subject.labels), DOUBT / shares) if tested else []
        is_answered = bool(own) or bool(known and not is_lbee_asked_for)
        return own, finder.explain(rows, tested, methods, groups=shares, tolerant=is_answered)

    rows, by_group, means = np.arange(len(view), dtype=np.int32), {}, {}
    if groups:
        limits.check(len(groups.names), limits.GROUPS, f"The column {by} of --by", "values")
        findings = []
        for code, value in enumerate(groups.names):
            own = rows[groups.codes == code]
            own_findings, by_group[value] = explained(own, len(groups.names))
            findings += [replace(one, by=value) for one in own_findings]
            means[value] = outcome.mean(own) if known else float(verdict.confidence[own].mean())
        found = {
            method: Explanation.gathered({value: own[method] for value, own in by_group.items() if method in own})
            for method in methods
        }
    else:
        findings, found = explained(rows, 1)
    tested = units.of_row[units.counted & (outcome.known if known else True)]
    too_few = effective_units(tested) < FEWEST_UNITS and not findings
    count = int(np.count_nonzero(np.bincount(tested)))
    if too_few:
        notice(
            f"There are too few independent units to tell where the model fails: {count:,}, of {FEWEST_UNITS} needed."
        )
    truth = relevant.failure_sentences(rows, outcome.values) if relevant else None
    return Explanations(
        name=view.version.dataset,
        version=view.version.id,
        model=subject.model.name if subject.model else "ORCA-R",
        rows=len(rows),
        basis="performance" if known else "confidence",
        outcome=outcome.name if known else "confidence",
        performance=outcome.mean(),
        units=count,
        too_few_units=too_few,
        findings=ranked(findings, lambda one: one.size * one.gap),
        classes=_class_results(subject.labels, values),
        confusions=maker.mistakes.commonest(_CONFUSIONS) if maker.mistakes else [],
        ids=view.dataset.ids,
        failure_sentences=None if not relevant or truth is None else sorted(relevant.texts[at] for at in truth),
        methods=found,
        by=by_group,
        means=means,
    )
