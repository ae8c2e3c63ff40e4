"""Which images a person should review, and in which order."""

import math
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from featurestore.analyses.drift import drift_from_calibration
from featurestore.analyzers.calibration import remoteness
from featurestore.errors import FeaturestoreError, UsageError, listing
from featurestore.keys import as_keys, first_halves
from featurestore.notices import notice
from featurestore.scoring.methods import MODEL, Basis, Run
from featurestore.scoring.options import differing
from featurestore.scoring.subject import Subject
from featurestore.scoring.texts import concept_texts
from featurestore.scoring.verdicts import Verdict
from featurestore.store import setups
from featurestore.store.setups import Calibration
from featurestore.vectors import Indices, Mask
from featurestore.view.categories import Categories

QUEUE_COLUMNS = ("prediction", "confidence", "label", "correct", "performance", "loss", "review")
_BEYOND = 0.25


@dataclass(frozen=True)
class Review:
    """`far` counts the images that a calibrated set-up sends to review for being unlike its own.

    For a numeric performance, the error is the mean share by which it falls short of the best. `drift` says
    how the images as a whole differ from the calibration images, where they do.
    """

    review: int
    accept: int
    threshold: float | None
    far: int
    error_among_accepted: float | None
    drifted: bool = False
    drift: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Rule:
    """At most one of these says which images go to review."""

    threshold: float | None = None
    share: float | None = None
    calibration: Calibration | None = None
    despite_drift: bool = False


def check_threshold(subject: Subject, run: Run, threshold: float) -> None:
    """A calibrated threshold that was copied by hand has no guarantee under another set-up."""
    if run.method is MODEL and threshold > 0 and subject.model and subject.model.from_entropy:
        raise UsageError(
            f"Confidence is minus the entropy here. To review above {threshold}, give --threshold=-{threshold}."
        )
    if threshold == round(threshold, 3):
        return
    changes = {}
    for name, newest in setups.all_newest(subject.view.store.records).items():
        for setup in newest:
            if setup.calibration and setup.calibration.threshold == threshold:
                changes[name] = differing(subject.setup, setup) if setup.calibration.method == run.name else "method"
    if changes and all(changes.values()):
        name, changed = changes.popitem()
        raise FeaturestoreError(
            f"The threshold {threshold} was calibrated with the set-up {name}, from which this run differs in "
            f"{changed}. Use --setup {name}, or calibrate again."
        )


def queue_order(subject: Subject, run: Run, verdict: Verdict, *, untie: bool) -> Indices:
    """Least confident first, or else worst first. Where ties matter, they go by DescCLIP's confidence or by chance."""
    if not verdict.has_confidence:
        return np.argsort(verdict.outcome.goodness, kind="stable")
    if not untie:
        return np.argsort(verdict.rank, kind="stable")
    if subject.zero_shot and run.method.basis is Basis.CONCEPTS and len(np.unique(verdict.rank)) < len(verdict.rank):
        return np.lexsort((subject.zero_shot.softmax(concept_texts, run.k, "msp").rank, verdict.rank))
    return np.lexsort((first_halves(subject.view.keys), verdict.rank))


def _check_same_scale(verdict: Verdict, calibration: Calibration) -> None:
    """Percentages, or confidences in place of entropies, would all be accepted."""
    highest, usual = calibration.highest, float(np.median(verdict.confidence))
    if highest is not None and usual > highest + _BEYOND * max(abs(highest), highest - calibration.threshold):
        raise FeaturestoreError(
            f"Most of these confidences are {usual:.3g} or more, and the threshold was calibrated on ones up to "
            f"{highest:.3g}. Give the same column on the same scale, or calibrate again."
        )


def _far(subject: Subject, calibration: Calibration) -> Mask:
    cache, keys = subject.view.store.cache(calibration.kind), as_keys([calibration.reference])
    if cache.lacks(keys).any():
        raise FeaturestoreError(
            f"The store lacks the images of {calibration.dataset}, which this threshold rests on. Calibrate again."
        )
    return remoteness(subject.view.vectors, cache.read(keys)) > calibration.radius


def _drift(subject: Subject, calibration: Calibration, despite: bool) -> tuple[bool, list[str]]:
    found = drift_from_calibration(subject.view, calibration)
    causes = [f"{'more' if one.after > one.before else 'less'} of {one.name}" for one in found.findings]
    if found.drifted:
        outcome = (
            "The threshold is applied all the same, with no guarantee."
            if despite
            else "So all go to review. Calibrate on such images, or add --despite-drift."
        )
        how = f" ({listing(causes, 3)})" if causes else ""
        notice(
            f"These images differ from those of {calibration.dataset}{how}, for which the guarantee holds. {outcome}"
        )
    return found.drifted, causes


def review(subject: Subject, verdict: Verdict, order: Indices, rule: Rule) -> tuple[Mask, Review] | None:
    if rule.threshold is None and rule.share is None and rule.calibration is None:
        return None
    if not verdict.has_confidence and not rule.calibration:
        raise UsageError("--review and --threshold go by confidence, and the table has none. Add a column confidence.")
    if rule.calibration:
        _check_same_scale(verdict, rule.calibration)
    threshold = rule.calibration.threshold if rule.calibration else rule.threshold
    far = _far(subject, rule.calibration) if rule.calibration else np.zeros(len(order), bool)
    flagged = far.copy()
    if threshold is not None:
        flagged |= verdict.confidence < threshold
    elif rule.share:
        flagged[order[: math.ceil(round(rule.share * len(order), 6))]] = True
    drifted, causes = _drift(subject, rule.calibration, rule.despite_drift) if rule.calibration else (False, [])
    if drifted and not rule.despite_drift:
        flagged[:] = True
    outcome = verdict.judged_by
    top, accepted = outcome.bound if rule.calibration else outcome.best, ~flagged & outcome.known
    error = 1 - float(outcome.as_shares(top)[accepted].mean()) if top and accepted.any() else None
    return flagged, Review(int(flagged.sum()), int((~flagged).sum()), threshold, int(far.sum()), error, drifted, causes)


def queue(subject: Subject, run: Run, verdict: Verdict, flagged: Mask | None, order: Indices) -> pa.Table:
    """Labels are written as the classes that they stand for, so that the table reads back without a label map."""
    labels = subject.labels
    zero_shot = subject.zero_shot if run.method.basis is Basis.CONCEPTS else None
    says_correctness = False
    if zero_shot and all(len(own) == 1 for own in zero_shot.right_classes):
        labels = Categories([zero_shot.classes[own[0]] for own in zero_shot.right_classes], labels.codes)
        says_correctness = True
    columns = {"id": subject.view.ids.take(order)}
    if verdict.predicted:
        columns["prediction"] = Categories(verdict.predicted.names, verdict.predicted.codes[order]).cells()
    if verdict.has_confidence:
        columns["confidence"] = verdict.confidence[order]
    if labels.names:
        columns["label"] = Categories(labels.names, labels.codes[order]).cells()
    if verdict.known.any() and not says_correctness:
        columns["correct"] = pa.array(verdict.correct[order] == 1, mask=~verdict.known[order])
    if verdict.performance:
        name = "loss" if verdict.performance.lower_is_better else "performance"
        columns[name] = pa.array(verdict.performance.values[order], from_pandas=True)
    if flagged is not None:
        columns["review"] = flagged[order]
    return pa.table(columns)
