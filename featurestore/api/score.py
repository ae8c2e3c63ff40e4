"""`score`: how well each method's confidence finds the mistakes, and which images a person should review."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from featurestore.analyzers import orca
from featurestore.analyzers.metrics import Metrics
from featurestore.errors import FeaturestoreError, UsageError
from featurestore.files.concepts import ListsLike
from featurestore.files.outputs import check_report_output, check_table_output, write_table
from featurestore.files.tables import TableLike
from featurestore.files.text import PathLike
from featurestore.notices import with_notices
from featurestore.results import Result
from featurestore.scoring.labels import Names as Labels
from featurestore.scoring.options import Names, Options, differing, listed
from featurestore.scoring.scoring import PAPER_METHODS, Scoring, Verdict
from featurestore.store import setups
from featurestore.store.datasets import Where
from featurestore.store.keys import as_keys
from featurestore.store.records import check_name
from featurestore.store.setups import Calibration
from featurestore.store.store import StoreLike, as_store
from featurestore.vectors import Indices, Mask, top


@dataclass(frozen=True)
class WrongConcept:
    """A concept, and how many of its votes went to images of another class."""

    name: str
    concept: str
    wrong: int
    votes: int


@dataclass(frozen=True)
class Review:
    """`far` counts the images that a calibrated set-up sends to review for being unlike its own."""

    review: int
    accept: int
    threshold: float | None
    far: int
    error_among_accepted: float | None


@dataclass(frozen=True)
class Scores(Result):
    """`table` is the review queue of `method`: one row an image, least confident first."""

    name: str
    version: str
    rows: int
    labelled: int
    uncovered: int
    unknown_rows: int
    label_disagreements: int
    chose_concepts: int
    methods: dict[str, Metrics]
    method: str
    review: Review | None
    wrong_concepts: list[WrongConcept]
    table: pa.Table = field(repr=False)


@with_notices
def score(
    store: StoreLike,
    name: str,
    *,
    concepts: ListsLike | None = None,
    predictions: TableLike | None = None,
    prompt: Names = None,
    label_map: ListsLike | None = None,
    k: int | str | Sequence[int] | None = None,
    weighting: str | None = None,
    setup: str | None = None,
    method: Names = None,
    where: Where = None,
    threshold: float | None = None,
    review: float | str | None = None,
    allow_seen: bool = False,
    save: str | None = None,
    out: PathLike | None = None,
    report: PathLike | None = None,
    images: PathLike | None = None,
) -> Scores:
    """Failure detection from concepts, a user's predictions, or both. `review` is a share, such as "5%"."""
    inputs = [concepts, predictions, label_map]
    check_table_output(out, inputs, always=("id", "confidence"), sometimes=("prediction", "label", "correct", "review"))
    check_report_output(report, inputs)
    if threshold is not None and (review is not None or not math.isfinite(threshold)):
        raise UsageError("Give either a finite --threshold or --review, not both.")
    share = None if review is None else parse_share(review, "--review")
    if save:
        check_name(save, "set-up")
    store, asked = as_store(store), listed(method)
    options = Options(concepts, prompt, label_map, k, weighting, setup)
    scoring = Scoring(store, name, options, predictions=predictions, where=where, allow_seen=allow_seen)
    calibration = scoring.setup.calibration if threshold is None and share is None else None

    usual = ["model", *PAPER_METHODS, *(["consensus"] if not asked and scoring.consensus_is_quick() else [])]
    methods = scoring.methods([calibration.method, *asked] if calibration and asked else asked, usual)
    main = calibration.method if calibration else _main_method(methods, asked)
    if main not in methods:
        raise UsageError("This set-up's threshold is for your own model's confidences. Give --predictions.")
    if threshold is not None:
        _check_threshold_fits(scoring, main, threshold)
        if main == "model" and threshold > 0 and scoring.predictions and scoring.predictions.from_entropy:
            raise UsageError(
                f"Confidence is minus the entropy here. To review above {threshold}, give --threshold=-{threshold}."
            )
    scoring.prepare(list(methods.values()))
    verdicts = {shown: scoring.verdict(*how) for shown, how in methods.items()}
    verdict = verdicts[main]

    order = np.argsort(verdict.rank, kind="stable") if share is None else _untied(scoring, verdict, methods[main][1])
    flagged, summary = _review(scoring, verdict, order, calibration, threshold, share)
    result = Scores(
        name=scoring.dataset.version.dataset,
        version=scoring.dataset.version.id,
        rows=len(scoring.dataset),
        labelled=int(verdict.known.sum()),
        uncovered=scoring.uncovered,
        unknown_rows=scoring.unknown_rows,
        label_disagreements=scoring.disagreements,
        chose_concepts=int(scoring.seen.sum()),
        methods={shown: each.metrics() for shown, each in verdicts.items()},
        method=main,
        review=summary,
        wrong_concepts=_wrong_concepts(scoring, methods),
        table=_queue(scoring, verdict, flagged).take(order),
    )
    if save:
        scoring.save(save, scoring.setup)
    if out:
        write_table(out, result.table)
    if report:
        from featurestore.reports.score import write_score_report

        write_score_report(report, result, scoring, verdicts, methods[main][1], images=images)
    return result


def parse_share(value: float | str, option: str) -> float:
    text = str(value).strip().replace(",", ".")
    try:
        share = float(text.rstrip("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        share = math.nan
    if not 0 <= share <= 1:
        raise UsageError(f"{option} takes a share, such as 5% or 0.05, not {value}.")
    return share


def _main_method(methods: dict[str, tuple[str, int]], asked: list[str]) -> str:
    """The first that was asked for, or else ORCA-R at the largest K, or else the user's own model."""
    orcas = [shown for shown, (method, _) in methods.items() if method == "orca-r"]
    return next(iter(methods)) if asked or not orcas else max(orcas, key=lambda shown: methods[shown][1])


def _check_threshold_fits(scoring: Scoring, method: str, threshold: float) -> None:
    """A calibrated threshold that was copied by hand has no guarantee under another set-up."""
    saved = [(name, setup) for name, own in setups.all_newest(scoring.store.records).items() for setup in own]
    changes = {
        name: "method" if calibration.method != method else differing(scoring.setup, setup)
        for name, setup in saved
        if (calibration := setup.calibration) and calibration.threshold == threshold != round(threshold, 3)
    }
    if changes and all(changes.values()):
        name, changed = changes.popitem()
        raise FeaturestoreError(
            f"The threshold {threshold} was calibrated with the set-up {name}, from which this run differs in "
            f"{changed}. Use --setup {name}, or calibrate again."
        )


def _untied(scoring: Scoring, verdict: Verdict, k: int) -> Indices:
    """Least confident first. Ties go by DescCLIP's confidence or else by chance, never by the ids' order."""
    from_concepts = verdict.predicted and verdict.predicted.names is scoring.classes
    if from_concepts and len(np.unique(verdict.rank)) < len(verdict.rank):
        return np.lexsort((scoring.verdict("descclip-msp", k).rank, verdict.rank))
    return np.lexsort((scoring.dataset.keys.view("<u8")[::2], verdict.rank))


def _review(
    scoring: Scoring,
    verdict: Verdict,
    order: Indices,
    calibration: Calibration | None,
    threshold: float | None,
    share: float | None,
) -> tuple[Mask | None, Review | None]:
    far = np.zeros(len(verdict.rank), bool)
    if calibration:
        from featurestore.analyzers.calibration import remoteness

        cache, keys = scoring.store.cache(calibration.kind), as_keys([calibration.reference])
        if cache.lacks(keys).any():
            raise FeaturestoreError(
                f"The store lacks the images of {calibration.dataset}, which this threshold rests on. Calibrate again."
            )
        threshold, far = (calibration.threshold, remoteness(scoring.images, cache.read(keys)) > calibration.radius)
    if threshold is not None:
        flagged = far | (verdict.confidence < threshold)
    elif share is not None:
        flagged = far.copy()
        flagged[order[: math.ceil(round(share * len(far), 6))]] = True
    else:
        return None, None
    judged = verdict.correct[~flagged & verdict.known]
    error = float(1 - judged.mean()) if len(judged) else None
    return flagged, Review(int(flagged.sum()), int((~flagged).sum()), threshold, int(far.sum()), error)


def _queue(scoring: Scoring, verdict: Verdict, flagged: Mask | None) -> pa.Table:
    """Labels are written as the classes that they stand for, so that the table reads back without a label map."""
    columns = {"id": scoring.dataset.ids}
    if verdict.predicted:
        columns["prediction"] = verdict.predicted.cells()
    columns["confidence"] = verdict.confidence
    labels, plain = scoring.labels, False
    if verdict.predicted and verdict.predicted.names is scoring.classes:
        plain = all(len(own) == 1 for own in scoring.right_classes)
        if plain:
            labels = Labels([scoring.classes[own[0]] for own in scoring.right_classes], labels.codes)
    if labels.names:
        columns["label"] = labels.cells()
    if verdict.known.any() and not plain:
        columns["correct"] = pa.array(verdict.correct == 1, mask=~verdict.known)
    if flagged is not None:
        columns["review"] = flagged
    return pa.table(columns)


def _wrong_concepts(scoring: Scoring, methods: dict[str, tuple[str, int]]) -> list[WrongConcept]:
    sweep = [k for method, k in methods.values() if method.startswith("orca")]
    if not sweep or not (judged := (scoring.labels.codes >= 0) & ~scoring.seen).any():
        return []
    allowed = np.zeros((len(scoring.labels.names), len(scoring.classes)), bool)
    for label, own in enumerate(scoring.right_classes):
        allowed[label, own] = True
    counts = orca.wrong_votes(scoring.ranking(max(sweep))[judged], allowed, scoring.labels.codes[judged])
    pairs = scoring.setup.first_concepts(max(sweep))
    first = {pair: at for at, pair in reversed(list(enumerate(pairs)))}  # A repeated concept is listed once.
    wrong, votes = (np.bincount([first[pair] for pair in pairs], count) for count in counts)
    worst = top(wrong.astype(float), 10)
    return [WrongConcept(*pairs[int(at)], int(wrong[at]), int(votes[at])) for at in worst if wrong[at]]
