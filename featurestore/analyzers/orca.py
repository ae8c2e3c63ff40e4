"""ORCA (Nguyen, Li and Peng, 2025): an image's best-fitting concepts vote for their classes.

Concept vectors have shape (classes, K, width). A concept's number is class × K + its place in the class.
"""

import numpy as np

from featurestore.analyzers.baselines import Classified
from featurestore.vectors import Floats, Indices, Mask, Vectors, VectorsLike, blocks, widen

WEIGHTINGS = ("logarithmic", "linear", "polynomial", "exponential")
_VOTED_ROWS, _COUNTED_ROWS = 1024, 65_536


def rank_weights(k: int, weighting: str = "logarithmic") -> Floats:
    """Weights of the top k ranks, best first, summing to 1. `uniform` gives ORCA-B, the others ORCA-R."""
    rank = np.arange(k, 0, -1, dtype=np.float64)
    weights = {
        "uniform": np.ones(k),
        "logarithmic": np.log1p(rank),
        "linear": rank,
        "polynomial": rank**2,
        "exponential": np.exp(rank - k),
    }[weighting]
    return weights / weights.sum()


def top_concepts(images: VectorsLike, concepts: Vectors) -> Indices:
    """Each image's K most similar concepts, best first, of shape (n, K)."""
    classes, k, width = concepts.shape
    by_place = widen(concepts.transpose(1, 0, 2)).reshape(-1, width)
    ranking = np.empty((len(images), k), np.int16 if classes * k < 2**15 else np.int32)
    for rows, block in blocks(images, width=classes * k):
        cosines = (block @ by_place.T).reshape(len(block), k, classes)
        contenders = np.broadcast_to(np.arange(classes), (len(block), classes))
        if classes > 2 * k:
            # The K best concepts lie in the K classes whose own best concepts are best.
            contenders = np.sort(np.argpartition(cosines.max(axis=1), -k, axis=1)[:, -k:], axis=1)
            cosines = np.take_along_axis(cosines, contenders[:, None, :], axis=2)
        best = np.argsort(-cosines.reshape(len(block), -1), axis=1)[:, :k]
        place, contender = np.divmod(best, contenders.shape[1])
        ranking[rows] = np.take_along_axis(contenders, contender, axis=1) * k + place
    return ranking


def class_shares(ranking: Indices, classes: int, weighting: str = "logarithmic") -> Floats:
    """Each class's share of the vote, of shape (n, classes)."""
    n, k = ranking.shape
    cells = np.arange(n)[:, None] * classes + ranking // k
    shares = np.asarray(np.bincount(cells.ravel(), np.tile(rank_weights(k, weighting), n), n * classes), float)
    # Sums that are equal on paper, such as log 2 + log 3 and log 6, must tie.
    return shares.reshape(n, classes).round(13)


def vote(ranking: Indices, classes: int, weighting: str = "logarithmic") -> Classified:
    """The class with the largest share, and that share. A tie goes to the class listed first."""
    prediction, confidence = np.empty(len(ranking), np.int32), np.empty(len(ranking))
    for start in range(0, len(ranking), _VOTED_ROWS):
        rows = slice(start, start + _VOTED_ROWS)
        shares = class_shares(ranking[rows], classes, weighting)
        prediction[rows], confidence[rows] = shares.argmax(axis=1), shares.max(axis=1)
    return Classified(prediction, confidence, confidence)


def orca(images: VectorsLike, concepts: Vectors, *, weighting: str = "logarithmic") -> Classified:
    return vote(top_concepts(images, concepts), len(concepts), weighting)


def wrong_votes(ranking: Indices, allowed: Mask, labels: Indices) -> tuple[Indices, Indices]:
    """For each concept, the votes it cast for images of another class, and all its votes.

    `allowed[label, class]` says whether the class is right for that label. A label of -1 is left out.
    """
    k = ranking.shape[1]
    wrong, votes = np.zeros((2, allowed.shape[1] * k), np.int64)
    for start in range(0, len(ranking), _COUNTED_ROWS):
        rows = slice(start, start + _COUNTED_ROWS)
        labelled = labels[rows] >= 0
        cast, own = ranking[rows][labelled], labels[rows][labelled]
        wrong += np.bincount(cast[~allowed[own[:, None], cast // k]], minlength=len(wrong))
        votes += np.bincount(cast.ravel(), minlength=len(votes))
    return wrong, votes
