"""`explain`: a model's failure modes, in words."""

from dataclasses import dataclass, field, replace

import numpy as np

from featurestore import limits
from featurestore.analyzers import lbee
from featurestore.analyzers.verified import DOUBT, verified
from featurestore.api.cluster import EXEMPLARS, check_clusters
from featurestore.api.embed_text import SentencesLike, sentence_vectors
from featurestore.errors import FeaturestoreError, UsageError, check_choice, listing
from featurestore.files.concepts import ListsLike
from featurestore.files.ids import locate
from featurestore.files.outputs import check_report_output
from featurestore.files.predictions import read_relevance
from featurestore.files.tables import TableLike
from featurestore.files.text import PathLike
from featurestore.notices import notice, with_notices
from featurestore.results import Result
from featurestore.scoring.labels import Names as Coded
from featurestore.scoring.options import Names, Options, listed
from featurestore.scoring.scoring import Scoring
from featurestore.store.datasets import Where
from featurestore.store.store import StoreLike, as_store
from featurestore.vectors import Floats, Indices, Vectors

METHODS = ("verified", *lbee.SELECTORS)


@dataclass(frozen=True)
class Mode:
    """A group of hard images. `easy_examples` show its nearest easy cluster or, for `verified`, similar easy images.

    `gap` is how far these images lie below the mean of all, with the 95% interval `low` to `high`. `similar` sentences
    describe much the same images. `by` is the group that `--by` put it in.
    """

    sentences: list[str]
    size: int
    performance: float | None
    confidence: float
    examples: list[str]
    easy_examples: list[str]
    easy_size: int | None = None
    easy_performance: float | None = None
    similar: list[str] = field(default_factory=list)
    gap: float | None = None
    low: float | None = None
    high: float | None = None
    hr: float | None = None
    cr: float | None = None
    by: str | None = None


@dataclass(frozen=True)
class Explanation:
    """One method's modes, worst first. The metrics need a relevance table."""

    sentences: list[str]
    tpr: float | None
    ji: float | None
    ahr: float | None
    acr: float | None
    modes: list[Mode]


@dataclass(frozen=True)
class Explanations(Result):
    """`basis` is what `verified` went by: performance, or confidence alone. `failure_sentences` is S*.

    With `by`, `methods` gathers the groups' modes and averages their metrics.
    """

    name: str
    version: str
    rows: int
    basis: str
    performance: float | None
    failure_sentences: list[str] | None
    methods: dict[str, Explanation]
    by: dict[str, dict[str, Explanation]]


def _mean(values: Floats) -> float | None:
    return float(np.nanmean(values)) if not np.isnan(values).all() else None


@dataclass(frozen=True)
class _Job:
    """The arrays that every group is explained from. `texts` may go on past `sentences`, with relevance's own."""

    scoring: Scoring
    texts: list[str]
    sentences: Vectors
    confidence: Floats
    performance: Floats
    relevant: list[Indices] | None
    group: str | None
    split_by: Floats
    margin: float
    clusters: int
    count: int
    pool: int
    seed: int

    def mode(self, chosen: list[int], rows: Indices, easy: Indices) -> Mode:
        ids = self.scoring.dataset.ids_at
        return Mode(
            [self.texts[at] for at in chosen],
            len(rows),
            _mean(self.performance[rows]),
            float(self.confidence[rows].mean()),
            ids(rows[:EXEMPLARS]),
            ids(easy[:EXEMPLARS]),
        )

    def truth(self, rows: Indices) -> set[int] | None:
        if self.relevant is None or not len(known := rows[~np.isnan(self.performance[rows])]):
            return None
        place = np.full(len(self.performance), -1)
        place[known] = np.arange(len(known))
        return lbee.failure_sentences([place[own][place[own] >= 0] for own in self.relevant], self.performance[known])

    def judged(self, rows: Indices, found: list[tuple[list[int], Indices, Mode]]) -> Explanation:
        modes, figures = [mode for *_, mode in found], [None] * 4
        if self.relevant is not None:
            truth = self.truth(rows)
            scores = lbee.evaluate([f[0] for f in found], [f[1] for f in found], self.relevant, truth or set())
            hrs = scores.hr if truth is not None else [None] * len(modes)
            modes = [replace(m, hr=hr, cr=cr) for m, hr, cr in zip(modes, hrs, scores.cr, strict=True)]
            figures = [*((None,) * 3 if truth is None else (scores.tpr, scores.ji, scores.ahr)), scores.acr]  # type: ignore[list-item]
        return _explanation(modes, figures)

    def verified(self, rows: Indices, doubt: float) -> Explanation:
        counted, units = self.scoring.units(self.group)
        values = self.confidence if np.isnan(self.performance).all() else self.performance
        tested = rows[counted[rows] & ~np.isnan(values[rows])]
        images = self.scoring.images if len(tested) == len(values) else self.scoring.images[tested]
        found = []
        for finding in verified(images, self.sentences, values[tested], units=units[tested], doubt=doubt):
            mode = self.mode([finding.sentence], tested[finding.rows], tested[finding.counterparts])
            mode = replace(mode, examples=self.scoring.dataset.ids_at(tested[finding.examples]), gap=finding.gap)
            mode = replace(mode, low=finding.low, high=finding.high, similar=[self.texts[at] for at in finding.similar])
            found.append(([finding.sentence], tested[finding.rows], mode))
        return self.judged(rows, found)

    def lbee(self, rows: Indices, selectors: list[str]) -> dict[str, Explanation]:
        if not len(known := rows[~np.isnan(self.split_by[rows])]):
            raise FeaturestoreError("--split performance needs labels, or a column correct or performance.")
        hard, easy = lbee.split(self.split_by[known], margin=self.margin)
        pairs = lbee.pair_clusters(
            self.scoring.images, known[hard], known[easy], clusters=self.clusters, seed=self.seed
        )
        if len(pairs) < self.clusters:
            notice(
                f"The hard set has too few distinct images for {self.clusters:,} clusters, so it has {len(pairs):,}."
            )
        explanations = {}
        for selector in selectors:
            found = []
            for pair in pairs:
                chosen = lbee.select(selector, pair.hard, pair.easy, self.sentences, count=self.count, pool=self.pool)
                mode = self.mode(chosen, pair.hard_rows, pair.easy_rows)
                easy_performance = _mean(self.performance[pair.easy_rows])
                found.append(
                    (
                        chosen,
                        pair.hard_rows,
                        replace(mode, easy_size=len(pair.easy_rows), easy_performance=easy_performance),
                    )
                )
            explanations[selector] = self.judged(rows, found)
        return explanations

    def explain(self, rows: Indices, methods: list[str], *, groups: int = 1) -> dict[str, Explanation]:
        """The 5% of doubt is shared among the groups, so that it holds for the whole run."""
        found = {"verified": self.verified(rows, DOUBT / groups)} if "verified" in methods else {}
        if selectors := [method for method in methods if method != "verified"]:
            try:
                found |= self.lbee(rows, selectors)
            except lbee.EmptySetError as error:
                if groups == 1 and not (found and found["verified"].modes):
                    raise
                notice(f"LBEE has nothing to cluster among {len(rows):,} images. {error}")
        return found


def _explanation(modes: list[Mode], figures: list) -> Explanation:
    modes = sorted(
        modes, key=lambda m: (-(m.gap or 0), np.inf if m.performance is None else m.performance, m.confidence)
    )
    tpr, ji, ahr, acr = figures
    return Explanation(list(dict.fromkeys(s for mode in modes for s in mode.sentences)), tpr, ji, ahr, acr, modes)


def _gathered(groups: dict[str, dict[str, Explanation]], method: str) -> Explanation:
    parts = {value: found[method] for value, found in groups.items() if method in found}
    figures = [
        _mean(np.array([getattr(p, name) for p in parts.values()], float)) for name in ("tpr", "ji", "ahr", "acr")
    ]
    return _explanation([replace(mode, by=value) for value, part in parts.items() for mode in part.modes], figures)


def _relevant_rows(scoring: Scoring, relevance: TableLike, texts: list[str]) -> tuple[list[str], list[Indices]]:
    """The sentences followed by any that only the table has, and the analysed rows that each is true of."""
    table, cells = read_relevance(relevance)
    places, named = locate(table, scoring.whole.ids, repeats=True, sources=scoring.whole.sources), Coded.of(cells)
    if unknown := int((places < 0).sum()):
        notice(f"{table.name} has {unknown:,} rows for unknown images.")
    rows = np.where(places < 0, -1, scoring.restricted(scoring.whole)[places])
    number = {text.casefold(): at for at, text in enumerate(texts)}
    if extra := list({name.casefold(): name for name in named.names if name.casefold() not in number}.values()):
        notice(
            f"{len(extra):,} sentences of {table.name} are not on offer, so no method can find them: "
            f"{listing(extra, 3)}"
        )
        number |= {name.casefold(): len(texts) + at for at, name in enumerate(extra)}
    sentences = np.array([number[name.casefold()] for name in named.names])[named.codes]
    pairs = np.unique((sentences * len(scoring.dataset) + rows)[rows >= 0])
    bounds = np.searchsorted(pairs, np.arange(1, len(texts) + len(extra)) * len(scoring.dataset))
    return texts + extra, np.split(pairs % len(scoring.dataset), bounds)


@with_notices
def explain(
    store: StoreLike,
    name: str,
    *,
    predictions: TableLike | None = None,
    concepts: ListsLike | None = None,
    prompt: Names = None,
    label_map: ListsLike | None = None,
    k: int | str | None = None,
    weighting: str | None = None,
    setup: str | None = None,
    sentences: SentencesLike | None = None,
    relevance: TableLike | None = None,
    method: Names = None,
    by: str | None = None,
    group: str | None = None,
    where: Where = None,
    split: str = "confidence",
    margin: float = lbee.MARGIN,
    clusters: int = 15,
    per_cluster: int = 3,
    pool: int = 10,
    seed: int = 0,
    report: PathLike | None = None,
    images: PathLike | None = None,
) -> Explanations:
    """Sentences that describe where the model fails. Confidence is the table's, or else ORCA-R's."""
    methods = listed(method) or list(METHODS)
    for one in methods:
        check_choice("method", one, METHODS)
    check_choice("split", split, ("confidence", "performance"))
    check_clusters(clusters, seed)
    if not margin >= 0 or min(per_cluster, pool) < 1:
        raise UsageError("--margin must be at least 0, and --per-cluster and --pool at least 1.")
    check_report_output(report, [predictions, concepts, label_map, sentences, relevance])
    store = as_store(store)
    options = Options(concepts, prompt, label_map, k, weighting, setup)
    scoring = Scoring(store, name, options, predictions=predictions, where=where)
    verdict = scoring.verdict(*scoring.one_method(None))
    texts, vectors = sentence_vectors(store, scoring.whole, sentences, scoring.predictions)
    texts, relevant = (texts, None) if relevance is None else _relevant_rows(scoring, relevance, texts)
    performance = scoring.performance(verdict)
    split_by = verdict.confidence if split == "confidence" else performance
    job = _Job(
        scoring,
        texts,
        vectors,
        verdict.confidence,
        performance,
        relevant,
        group,
        split_by,
        margin,
        clusters,
        per_cluster,
        pool,
        seed,
    )

    rows, groups = np.arange(len(scoring.dataset)), {}
    if by:
        column = scoring.column(by)
        limits.check(len(column.names), limits.GROUPS, f"The column {by} of --by", "values")
        for code, value in enumerate(column.names):
            groups[value] = job.explain(rows[column.codes == code], methods, groups=len(column.names))
    truth = job.truth(rows)
    result = Explanations(
        name=scoring.dataset.version.dataset,
        version=scoring.dataset.version.id,
        rows=len(rows),
        basis="confidence" if np.isnan(performance).all() else "performance",
        performance=_mean(performance),
        failure_sentences=None if truth is None else sorted(texts[at] for at in truth),
        methods={one: _gathered(groups, one) for one in methods} if by else job.explain(rows, methods),
        by=groups,
    )
    if report:
        from featurestore.reports.groups import write_explain_report

        write_explain_report(report, result, scoring.dataset, images=images)
    return result
