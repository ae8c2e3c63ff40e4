"""How well each method's confidence finds the mistakes, and which images a person should review."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from featurestore.analyses.curves import Curves, curves
from featurestore.analyses.labelled import why_unrepresentative
from featurestore.analyses.review import Review, Rule, check_threshold, queue, queue_order, review
from featurestore.analyses.why import Why, why
from featurestore.analyzers import orca
from featurestore.analyzers.metrics import Metrics
from featurestore.errors import FeaturestoreError, UsageError
from featurestore.notices import notice, with_notices
from featurestore.results import Result
from featurestore.scoring.methods import (
    ORCA_R,
    Run,
    can_run,
    choose_runs,
    fetch_texts,
    named_methods,
    usual_for_concepts,
)
from featurestore.scoring.subject import Subject
from featurestore.scoring.verdicts import Verdict
from featurestore.scoring.zero_shot import ZeroShot
from featurestore.store.setups import Calibration
from featurestore.vectors import Indices, top

_PLOTTED, _EXAMPLES, _WRONG_CONCEPTS = 5, 24, 10


@dataclass(frozen=True)
class WrongConcept:
    """A concept, and how many of its votes went to images of another class."""

    name: str
    concept: str
    wrong: int
    votes: int


@dataclass(frozen=True, kw_only=True)
class Example:
    id: str
    label: str | None
    prediction: str | None
    confidence: float | None
    performance: float | None
    is_mistake: bool
    why: Why | None


@dataclass(frozen=True, kw_only=True)
class Scores(Result):
    """`table` is the review queue of `method`: one row an image, least confident first.

    `outcome` names what the confidences are measured against: accuracy, or a table's numeric column. Where the
    labelled images are not `representative` of all, there are no metrics.
    """

    name: str
    version: str
    rows: int
    labelled: int
    uncovered: int
    unknown_rows: int
    label_disagreements: int
    chose_concepts: int
    outcome: str
    lower_is_better: bool
    representative: bool
    methods: dict[str, Metrics]
    method: str
    review: Review | None
    wrong_concepts: list[WrongConcept]
    table: pa.Table = field(repr=False)
    curves: dict[str, Curves] = field(repr=False, compare=False)
    examples: list[Example] = field(repr=False, compare=False)


def _calibrated_run(subject: Subject, calibration: Calibration) -> Run:
    if not any(can_run(method, subject) for method in named_methods(calibration.method)):
        raise UsageError("This set-up's threshold is for your own model's confidences. Give --predictions.")
    runs = choose_runs(subject, [calibration.method])
    if len(runs) > 1:
        raise FeaturestoreError("This set-up doesn't say which K its threshold is for. Calibrate again.")
    return runs[0]


def _main_run(subject: Subject, runs: list[Run], *, asked: bool) -> Run:
    """The first that was asked for, or else the concepts' default method at the largest K, or else the user's model."""
    usual = [run for run in runs if run.method is usual_for_concepts(subject)]
    return runs[0] if asked or not usual else max(usual, key=lambda run: run.k)


def _wrong_concepts(zero_shot: ZeroShot, k: int) -> list[WrongConcept]:
    labels = np.where(zero_shot.seen, -1, zero_shot.labels.codes)
    if (labels < 0).all():
        return []
    allowed = np.zeros((len(zero_shot.labels.names), len(zero_shot.classes)), bool)
    for label, own in enumerate(zero_shot.right_classes):
        allowed[label, own] = True
    counts = orca.wrong_votes(zero_shot.ranking(k), allowed, labels)
    pairs = zero_shot.setup.first_concepts(k)
    first = {pair: at for at, pair in reversed(list(enumerate(pairs)))}  # A repeated concept is listed once.
    wrong, votes = (np.bincount([first[pair] for pair in pairs], count) for count in counts)
    worst = map(int, top(wrong.astype(float), _WRONG_CONCEPTS))
    return [WrongConcept(*pairs[at], int(wrong[at]), int(votes[at])) for at in worst if wrong[at]]


def _examples(subject: Subject, run: Run, verdict: Verdict) -> list[Example]:
    """The most confident mistakes, or else the worst images, or else the least confident."""
    wrong, graded = np.flatnonzero(verdict.correct == 0), verdict.performance
    rows: Indices
    if len(wrong):
        rows = wrong[top(verdict.rank[wrong], _EXAMPLES)]
    else:
        rows = top(-np.nan_to_num(graded.goodness, nan=np.inf) if graded else -verdict.rank, _EXAMPLES)
    concepts_explain = run.method.texts is ORCA_R.texts and run.method.predicts_as_concepts
    zero_shot = subject.zero_shot if concepts_explain else None
    return [
        Example(
            id=id,
            label=subject.labels.at(row),
            prediction=verdict.predicted.at(row) if verdict.predicted else None,
            confidence=float(verdict.confidence[row]) if verdict.has_confidence else None,
            performance=graded.mean(np.array([row])) if graded else None,
            is_mistake=bool(len(wrong)),
            why=why(zero_shot, row, run.k) if zero_shot else None,
        )
        for row, id in zip(rows.tolist(), subject.view.ids_at(rows), strict=True)
    ]


@with_notices
def score(
    subject: Subject,
    methods: Sequence[str] = (),
    *,
    threshold: float | None = None,
    share: float | None = None,
    despite_drift: bool = False,
) -> Scores:
    """Images below `threshold` go to review, or the least confident `share`, or else as the set-up is calibrated."""
    calibration = subject.setup.calibration if threshold is None and share is None else None
    runs = choose_runs(subject, methods)
    main = _calibrated_run(subject, calibration) if calibration else _main_run(subject, runs, asked=bool(methods))
    runs = list(dict.fromkeys([main, *runs] if methods else [*runs, main]))
    if threshold is not None:
        check_threshold(subject, main, threshold)
    fetch_texts(subject, runs)

    plotted = list(dict.fromkeys([main, *(run for run in runs if run.method.plotted), *reversed(runs)]))[:_PLOTTED]
    metrics, lines, bias = {}, {}, None
    for run in sorted(runs, key=lambda run: run.k):  # Methods with one K share their work.
        verdict = run.verdict(subject)
        metrics[run] = verdict.metrics()
        bias = bias or why_unrepresentative(subject, verdict)
        if run in plotted and verdict.has_confidence:
            lines[run] = curves(verdict)
        if run == main:
            main_verdict = verdict
        del verdict
    if bias:
        notice(f"{bias} So there are no metrics. Label a random sample too, or select these with --where label!=.")
        metrics, lines = dict.fromkeys(metrics, Metrics()), {}
    voting = [run.k for run in runs if run.method.votes]
    wrong_concepts = _wrong_concepts(subject.zero_shot, max(voting)) if subject.zero_shot and voting else []
    if subject.zero_shot:
        subject.zero_shot.forget()

    order = queue_order(subject, main, main_verdict, untie=share is not None)
    rule = Rule(threshold=threshold, share=share, calibration=calibration, despite_drift=despite_drift)
    flagged, summary = review(subject, main_verdict, order, rule) or (None, None)
    if summary and bias:
        summary = replace(summary, error_among_accepted=None)
    return Scores(
        name=subject.view.version.dataset,
        version=subject.view.version.id,
        rows=len(subject.view),
        labelled=int(main_verdict.judged_by.known.sum()),
        uncovered=subject.uncovered,
        unknown_rows=subject.model.unknown_rows if subject.model else 0,
        label_disagreements=subject.model.label_disagreements if subject.model else 0,
        chose_concepts=int(subject.zero_shot.seen.sum()) if subject.zero_shot else 0,
        outcome=main_verdict.judged_by.name,
        lower_is_better=main_verdict.judged_by.lower_is_better,
        representative=not bias,
        methods={run.name: metrics[run] for run in runs},
        method=main.name,
        review=summary,
        wrong_concepts=wrong_concepts,
        table=queue(subject, main, main_verdict, flagged, order),
        curves={run.name: lines[run] for run in plotted if run in lines},
        examples=_examples(subject, main, main_verdict),
    )
