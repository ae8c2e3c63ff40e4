"""Confidence from the whole dataset: how far the other images bear a prediction out. No labels are used."""

import numpy as np

from featurestore.analyzers.adapted import adapted_logits, present_share, smoothed
from featurestore.analyzers.baselines import Classified, from_log_odds
from featurestore.analyzers.class_model import (
    FEWEST_IMAGES,
    TEMPER,
    backing,
    class_evidence,
    nearest,
    principal,
    random_parts,
    softmax,
    support,
)
from featurestore.vectors import Floats, Indices, Vectors, VectorsLike, widen

_TEXT_WEIGHT, _TEXT_TRUST = 6, 16
_COHERENCE_WEIGHT = ((0.8, 1), (1.75, 0.1))  # By the share of the classes that seem to be there.
_AGREEMENT_WEIGHT, _LEAST_AGREEMENT = 0.5, 0.05
_CLASS_MODEL_WEIGHT, _NAMES_WEIGHT = 0.3, 0.5  # Beside another model's own confidence.


def _agreement(prediction: Indices, neighbours: Indices) -> tuple[Floats, Floats]:
    """The log share of each image's neighbours with its prediction, and the same over all with that prediction.

    The second shows a class that is absent: its predictions lie scattered among those of other classes.
    """
    agreeing = (prediction[neighbours] == prediction[:, None]).mean(axis=1)
    coherence = (np.bincount(prediction, agreeing) + 1) / (np.bincount(prediction) + 2)
    return np.log(agreeing + _LEAST_AGREEMENT), np.log(coherence)[prediction]


def consensus(images: VectorsLike, concepts: Vectors, scored: Classified, *, scale: float = 100.0) -> Classified:
    """ORCA-R's predictions (`scored`) with a better confidence. Concepts have shape (classes, K, width)."""
    if len(images) < FEWEST_IMAGES:
        return scored
    texts = scale * widen(concepts).mean(axis=1)
    evidence = 2 + np.log(scored.confidence)
    for rows, part in random_parts(images, len(texts)):
        prediction, points = scored.prediction[rows], principal(part)
        neighbours = nearest(points)
        logits = part @ texts.T
        joined = adapted_logits(points, neighbours, logits)
        # Where the dataset hardly ever overrules the texts, they are the better witness. Near-copies only echo.
        trust = _TEXT_WEIGHT * np.mean(joined.argmax(axis=1) == logits.argmax(axis=1)) ** _TEXT_TRUST
        own = backing(logits, prediction) + np.log(scored.confidence[rows])
        refitted = logits + TEMPER * class_evidence(points, smoothed(softmax(joined), neighbours))
        model = (backing(joined, prediction) + backing(refitted, prediction)) / 2 + trust * own
        agreement, coherence = _agreement(prediction, neighbours)
        coherence *= np.interp(present_share(joined), *_COHERENCE_WEIGHT)
        evidence[rows] += model + support(prediction) * (_AGREEMENT_WEIGHT * agreement + coherence)
    return from_log_odds(scored.prediction, evidence)


def consensus_for_model(
    images: VectorsLike, prediction: Indices, confidence: Floats, texts: Vectors | None
) -> Classified:
    """Another model's predictions, with its confidence, on any scale, joined to what the other images say.

    `texts` has a vector for each class, if their names mean anything. They count only as far as they agree with
    the model's surer half, so that a specialist isn't overruled where the encoder knows little.
    """
    from scipy.special import ndtri  # SciPy takes long to import.

    _, level, counts = np.unique(confidence, return_inverse=True, return_counts=True)
    own = ndtri((counts.cumsum() - counts / 2) / len(confidence))[level]
    if len(images) < FEWEST_IMAGES:
        return from_log_odds(prediction, own)
    evidence = own.copy()
    for rows, part in random_parts(images, int(prediction.max()) + 1):
        classes, predicted, sizes = np.unique(prediction[rows], return_inverse=True, return_counts=True)
        if len(classes) < 2:
            continue
        points = principal(part)
        shares = (predicted[:, None] == np.arange(len(classes))).astype(np.float32)
        model = backing(TEMPER * class_evidence(points, shares) + np.log(sizes), predicted)
        agreement, _ = _agreement(predicted, nearest(points))
        evidence[rows] += support(predicted) * (_AGREEMENT_WEIGHT * agreement + _CLASS_MODEL_WEIGHT * model)
        if texts is not None:
            named = backing(100 * part @ texts[classes].T, predicted)
            surer_half = own[rows] >= np.median(own[rows])
            trust = np.mean(named[surer_half] > 0) ** 2
            evidence[rows] += _NAMES_WEIGHT * trust * named
    return from_log_odds(prediction, evidence)
