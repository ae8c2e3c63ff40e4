"""A model's failure modes, in words."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from featurestore import limits
from featurestore.analyses.modes import SENTENCE_METHODS, Explanation, LbeeOptions, ModeFinder
from featurestore.analyses.relevance import join_relevance
from featurestore.analyzers.verified import FEWEST_UNITS, effective_units
from featurestore.errors import check_choice
from featurestore.notices import notice, with_notices
from featurestore.results import Result, plain
from featurestore.scoring.methods import choose_one_run
from featurestore.scoring.subject import Subject
from featurestore.tables.reader import TableLike
from featurestore.tables.roles import NO_ROLES, Roles
from featurestore.view.sentences import SentencesLike, sentence_vectors


@dataclass(frozen=True, kw_only=True)
class Explanations(Result):
    """`basis` is what the tests went by: performance, or confidence alone. `outcome` is its name for people.

    `failure_sentences` is S*. With `by`, `methods` gathers the groups' modes and averages their metrics, and `means`
    has each group's own mean. With `too_few_units`, finding nothing says nothing.
    """

    name: str
    version: str
    rows: int
    basis: str
    outcome: str
    performance: float | None
    units: int
    too_few_units: bool
    failure_sentences: list[str] | None
    methods: dict[str, Explanation]
    by: dict[str, dict[str, Explanation]]
    means: dict[str, float | None]

    @cached_property
    def table(self) -> pa.Table:
        rows = [{"method": name} | plain(mode) for name, found in self.methods.items() for mode in found.modes]
        return pa.Table.from_pylist(rows)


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
    methods = list(methods or SENTENCE_METHODS)
    for method in methods:
        check_choice("method", method, SENTENCE_METHODS)
    view = subject.view
    units, groups = view.units(group), view.categories(by) if by else None
    verdict = choose_one_run(subject, None).verdict(subject)
    if subject.zero_shot:
        subject.zero_shot.forget()
    outcome, known = verdict.outcome, verdict.outcome.known.any()
    texts, vectors = sentence_vectors(view, sentences, table_arguments=subject.table_arguments)
    relevant = None if relevance is None else join_relevance(view, relevance, texts, roles)
    finder = ModeFinder(
        view=view,
        verdict=verdict,
        units=units,
        texts=texts,
        sentences=vectors,
        relevance=relevant,
        options=lbee or LbeeOptions(),
    )

    rows, by_group, means = np.arange(len(view), dtype=np.int32), {}, {}
    if groups:
        limits.check(len(groups.names), limits.GROUPS, f"The column {by} of --by", "values")
        for code, value in enumerate(groups.names):
            own = rows[groups.codes == code]
            by_group[value] = finder.explain(own, methods, groups=len(groups.names))
            means[value] = outcome.mean(own) if known else float(verdict.confidence[own].mean())
        found = {
            method: Explanation.gathered({value: own[method] for value, own in by_group.items() if method in own})
            for method in methods
        }
    else:
        found = finder.explain(rows, methods)
    tested = units.of_row[units.counted & (outcome.known if known else True)]
    too_few = effective_units(tested) < FEWEST_UNITS
    count = int(np.count_nonzero(np.bincount(tested)))
    if too_few:
        notice(
            f"There are too few independent units to tell where the model fails: {count:,}, of {FEWEST_UNITS} needed."
        )
    truth = relevant.failure_sentences(rows, outcome.values) if relevant else None
    return Explanations(
        name=view.version.dataset,
        version=view.version.id,
        rows=len(rows),
        basis="performance" if known else "confidence",
        outcome=outcome.name if known else "confidence",
        performance=outcome.mean(),
        units=count,
        too_few_units=too_few,
        failure_sentences=None if not relevant or truth is None else sorted(relevant.texts[at] for at in truth),
        methods=found,
        by=by_group,
        means=means,
    )
