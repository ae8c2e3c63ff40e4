"""Sentences for groups of hard images, by `verified` and by LBEE's four methods."""

from dataclasses import dataclass, field, replace

import numpy as np

from featurestore.analyses.cluster import check_clusters
from featurestore.analyses.relevance import Relevance
from featurestore.analyzers import lbee
from featurestore.analyzers.tails import SIGNIFICANCE
from featurestore.errors import FeaturestoreError, UsageError, check_choice
from featurestore.findings.tested import Described
from featurestore.findings.verified import find_failures
from featurestore.notices import notice
from featurestore.scoring.verdicts import Outcome, Verdict
from featurestore.vectors import Indices
from featurestore.view.sentences import Texts
from featurestore.view.view import View

VERIFIED = "verified"
SENTENCE_METHODS = (VERIFIED, *lbee.SELECTORS)
_EXAMPLES = 8
_MOSTLY = 0.6


@dataclass(frozen=True, kw_only=True)
class Mode:
    """A group of hard images. `easy_examples` show its nearest easy cluster or, for `verified`, similar easy images.

    `gap` is how much worse these images do than the `mean` of all, or of the group `by` that `--by` put them in. It has
    a `cautious` estimate and the 95% interval `low` to `high`, as a finding's gap does. `similar` sentences describe
    much the same images.
    """

    sentences: list[str]
    size: int
    performance: float | None
    confidence: float | None
    examples: list[str]
    easy_examples: list[str]
    easy_size: int | None = None
    easy_performance: float | None = None
    similar: list[str] = field(default_factory=list)
    mean: float | None = None
    gap: float | None = None
    cautious: float | None = None
    low: float | None = None
    high: float | None = None
    hr: float | None = None
    cr: float | None = None
    by: str | None = None


@dataclass(frozen=True, kw_only=True)
class Explanation:
    """One method's modes, worst first. The metrics need a relevance table."""

    sentences: list[str]
    tpr: float | None = None
    ji: float | None = None
    ahr: float | None = None
    acr: float | None = None
    modes: list[Mode]

    @classmethod
    def of(cls, modes: list[Mode], outcome: Outcome) -> "Explanation":
        def badness(mode: Mode) -> tuple[float, ...]:
            sign = -1 if outcome.lower_is_better else 1
            goodness = np.inf if mode.performance is None else sign * mode.performance
            return -(mode.cautious or 0), goodness, mode.confidence or 0

        modes = sorted(modes, key=badness)
        return cls(sentences=list(dict.fromkeys(text for mode in modes for text in mode.sentences)), modes=modes)

    @classmethod
    def gathered(cls, groups: dict[str, "Explanation"], outcome: Outcome) -> "Explanation":
        """All the groups' modes, and the means of their metrics."""

        def mean(metric: str) -> float | None:
            every = [getattr(part, metric) for part in groups.values()]
            values = [value for value in every if value is not None]
            return float(np.mean(values)) if values else None

        whole = cls.of([replace(mode, by=value) for value, part in groups.items() for mode in part.modes], outcome)
        return replace(whole, tpr=mean("tpr"), ji=mean("ji"), ahr=mean("ahr"), acr=mean("acr"))


@dataclass(frozen=True, kw_only=True)
class LbeeOptions:
    split: str = "confidence"
    margin: float = lbee.MARGIN
    clusters: int = 15
    per_cluster: int = 3
    pool: int = 10
    seed: int = 0

    def __post_init__(self) -> None:
        check_choice("split", self.split, ("confidence", "performance"))
        check_clusters(self.clusters, self.seed)
        if not self.margin >= 0 or min(self.per_cluster, self.pool) < 1:
            raise UsageError("--margin must be at least 0, and --per-cluster and --pool at least 1.")


@dataclass(frozen=True)
class _Found:
    sentences: list[int]
    rows: Indices
    mode: Mode


@dataclass(frozen=True, kw_only=True)
class ModeFinder:
    """What every group of `--by` is explained from."""

    view: View
    verdict: Verdict
    outcome: Outcome
    texts: Texts
    relevance: Relevance | None
    options: LbeeOptions

    def _mode(self, chosen: list[int], rows: Indices, examples: Indices, easy: Indices) -> Mode:
        return Mode(
            sentences=[self.texts.texts[at] for at in chosen],
            size=len(rows),
            performance=self.verdict.outcome.mean(rows),
            confidence=float(self.verdict.confidence[rows].mean()) if self.verdict.has_confidence else None,
            examples=self.view.ids_at(examples[:_EXAMPLES]),
            easy_examples=self.view.ids_at(easy[:_EXAMPLES]),
        )

    def _judged(self, rows: Indices, found: list[_Found]) -> Explanation:
        if not self.relevance:
            return Explanation.of([one.mode for one in found], self.verdict.outcome)
        truth = self.relevance.failure_sentences(rows, self.verdict.outcome.goodness)
        chosen, members = [one.sentences for one in found], [one.rows for one in found]
        scores = lbee.evaluate(chosen, members, self.relevance.rows, truth or set())
        hit_rates = [None] * len(found) if truth is None else scores.hr
        modes = [replace(one.mode, hr=hr, cr=cr) for one, hr, cr in zip(found, hit_rates, scores.cr, strict=True)]
        explanation = replace(Explanation.of(modes, self.verdict.outcome), acr=scores.acr)
        return explanation if truth is None else replace(explanation, tpr=scores.tpr, ji=scores.ji, ahr=scores.ahr)

    def _verified(self, rows: Indices, described: Described, significance: float) -> Explanation:
        """A mode whose own sentence doesn't fit takes one that does. With the user's sentences, only theirs count."""
        namer, tested, at = described.namer, described.tested, described.tested.rows
        failures = find_failures(
            described.sentence_families,
            tested.images,
            namer.texts,
            self.outcome.goodness[at],
            units=tested.units,
            redundancy=tested.redundancy,
            significance=significance,
        )
        allowed = namer.sentences if self.relevance or described.has_given_sentences else len(namer.texts)
        found: dict[int, _Found] = {}
        for one, fit in zip(failures, namer.fits_of(tested.images, [one.rows for one in failures]), strict=True):
            fitting = [text for text in namer.fitting(fit) if text < allowed]
            group = described.vouched.get(one.sentence, one.rows[:0])
            is_vouched = np.isin(one.rows, group).mean() >= _MOSTLY
            is_own = is_vouched or (one.sentence in fitting and namer.given[one.sentence])
            name = one.sentence if is_own else next(iter(fitting), None)
            if name is not None and name not in found:
                mode = self._mode([name], at[one.rows], at[one.examples], at[one.counterparts])
                similar = [
                    self.texts.texts[text] for text in (one.sentence, *one.similar) if text in fitting and text != name
                ]
                gap, cautious, low, high = one.gap
                mean = self.outcome.mean(at)
                mode = replace(mode, mean=mean, gap=gap, cautious=cautious, low=low, high=high, similar=similar)
                found[name] = _Found([name], at[one.rows], mode)
        return self._judged(rows, list(found.values()))

    def _pairs(self, rows: Indices) -> list[lbee.Pair]:
        options = self.options
        by_confidence = options.split == "confidence" and self.verdict.has_confidence
        values = self.verdict.confidence if by_confidence else self.verdict.outcome.goodness
        known = rows[~np.isnan(values[rows])]
        if not len(known):
            raise FeaturestoreError("--split performance needs labels, or a column correct or performance.")
        hard, easy = lbee.split(values[known], margin=options.margin)
        pairs = lbee.pair_clusters(
            self.view.vectors, known[hard], known[easy], clusters=options.clusters, seed=options.seed
        )
        if len(pairs) < options.clusters:
            notice(f"A hard set has too few distinct images for {options.clusters:,} clusters, so it has fewer.")
        return pairs

    def _selected(self, selector: str, pair: lbee.Pair) -> _Found:
        count, pool = self.options.per_cluster, self.options.pool
        sentences = self.texts.vectors[: self.texts.sentences]
        chosen = lbee.select(selector, pair.hard, pair.easy, sentences, count=count, pool=pool)
        mode = self._mode(chosen, pair.hard_rows, pair.hard_rows, pair.easy_rows)
        easy = pair.easy_rows
        mode = replace(mode, easy_size=len(easy), easy_performance=self.verdict.outcome.mean(easy))
        return _Found(chosen, pair.hard_rows, mode)

    def explain(
        self, rows: Indices, described: Described | None, methods: list[str], *, groups: int, tolerant: bool
    ) -> dict[str, Explanation]:
        """The significance level is shared among the groups, so that it holds for the whole run.

        Where there is other news, or with `tolerant`, it is no error that LBEE has nothing to cluster.
        """
        found = {}
        if VERIFIED in methods:
            found[VERIFIED] = (
                self._verified(rows, described, SIGNIFICANCE / groups) if described else self._judged(rows, [])
            )
        selectors = [method for method in methods if method in lbee.SELECTORS]
        try:
            pairs = self._pairs(rows) if selectors else []
        except lbee.EmptySetError as error:
            if groups == 1 and not tolerant and not (found and found[VERIFIED].modes):
                raise
            notice(f"LBEE has nothing to cluster among {len(rows):,} images. {error}")
            return found
        return found | {one: self._judged(rows, [self._selected(one, pair) for pair in pairs]) for one in selectors}
