"""Better zero-shot predictions from the whole dataset. No labels are used."""

import numpy as np

from featurestore.analyzers.baselines import Classified, from_log_odds, log_odds, softmax_scores
from featurestore.analyzers.class_model import (
    FEWEST_IMAGES,
    TEMPER,
    class_evidence,
    nearest,
    principal,
    random_parts,
    softmax,
    support,
)
from featurestore.vectors import Floats, Indices, Vectors, VectorsLike, widen

_TEXT_WEIGHT, _PRIOR_WEIGHT = 2, 0.5
_NEIGHBOURS = 10
_FREE_ROUNDS, _EVEN_ROUNDS, _OFFSET_ROUNDS = 5, 14, 3
# By the share of the classes that seem to be there: from where to where each further model takes over.
_EVEN, _SPARSE = (0.72, 0.82), (0.4, 0.6)


def smoothed(values: Floats, neighbours: Indices, weight: float = 1) -> Floats:
    around = sum(values.take(column, axis=0) for column in neighbours.T)
    return (values + weight * around / neighbours.shape[1]) / (1 + weight)


def _log_sizes(shares: Floats) -> Floats:
    return np.log(shares.mean(axis=0) + 1e-6)


def _evened(logits: Floats) -> Floats:
    """With an offset for each class that gives all about the same size."""
    for _ in range(_OFFSET_ROUNDS):
        logits = logits - _log_sizes(softmax(logits))
    return logits


def _free_model(points: Vectors, neighbours: Indices, logits: Floats) -> Floats:
    joined = logits
    for _ in range(_FREE_ROUNDS):
        shares = smoothed(softmax(joined), neighbours)
        joined = _TEXT_WEIGHT * logits + TEMPER * class_evidence(points, shares) + _PRIOR_WEIGHT * _log_sizes(shares)
    return joined


def _even_model(points: Vectors, neighbours: Indices, logits: Floats) -> Floats:
    """A text that suits all images alike says nothing, so each class's mean logit is taken off."""
    logits = logits - logits.mean(axis=0)
    joined = logits
    for _ in range(_EVEN_ROUNDS):
        shares = smoothed(softmax(_evened(joined)), neighbours)
        joined = _TEXT_WEIGHT * logits + TEMPER * class_evidence(points, shares)
    return _evened(joined)


def present_share(logits: Floats) -> float:
    """The effective number of classes over their count, with Miller's correction for few images."""
    rows, classes = logits.shape
    sizes = softmax(logits).mean(axis=0)
    return float(np.exp((classes - 1) / (2 * rows) - sizes @ np.log(sizes + 1e-9))) / classes


def adapted_logits(points: Vectors, neighbours: Indices, logits: Floats) -> Floats:
    """The texts' logits, joined with a class model that is fitted to them.

    Evening out the classes mends a text that never wins, but would carve an absent class out of the others. So it is
    done only where nearly all classes seem to be there. Where few do, the texts and the neighbours count for more.
    """
    neighbours = neighbours[:, :_NEIGHBOURS]
    joined = _free_model(points, neighbours, logits)
    present = present_share(joined)
    even = float(np.interp(present, _EVEN, (0, 1)))
    if even:
        return (1 - even) * joined + even * _even_model(points, neighbours, logits)
    plain = smoothed(logits, neighbours, support(logits.argmax(axis=1)))
    plain = 2 * _TEXT_WEIGHT * (plain + _PRIOR_WEIGHT * _log_sizes(softmax(plain)))
    sparse = float(np.interp(present, _SPARSE, (0.5, 0)))
    return (1 - sparse) * joined + sparse * plain


def adapted(images: VectorsLike, texts: Vectors, *, scale: float = 100.0) -> Classified:
    """Texts have the shape (classes, texts a class, width). With few images, this is DescCLIP."""
    weights = scale * widen(texts).mean(axis=1)
    if len(images) < FEWEST_IMAGES:
        return softmax_scores(widen(images) @ weights.T)
    prediction, odds = np.empty(len(images), np.int32), np.empty(len(images))
    for rows, part in random_parts(images, len(weights)):
        points = principal(part)
        logits = adapted_logits(points, nearest(points), part @ weights.T) / _TEXT_WEIGHT
        prediction[rows], odds[rows] = logits.argmax(axis=1), log_odds(logits, "msp")
    return from_log_odds(prediction, odds)
