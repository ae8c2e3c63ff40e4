"""Confidence from the whole dataset: how far the other images bear a prediction out. No labels are used."""

from collections.abc import Iterator

import numpy as np

from featurestore.analyzers.baselines import Classified, from_log_odds
from featurestore.analyzers.neighbours import exact_neighbours
from featurestore.vectors import Floats, Indices, Vectors, VectorsLike, gathered, unit, widen

FEWEST_IMAGES = 50
_COMPONENTS, _NEIGHBOURS, _ROUNDS = 128, 20, 5
_PRIOR_IMAGES = 5
_CELLS = 20_000_000
_TEXT_WEIGHT, _TEXT_TRUST = 6, 16
_TEMPER = 0.5  # Embeddings aren't Gaussian, so the class model overstates its evidence.


def _parts(images: VectorsLike, classes: int) -> Iterator[tuple[Indices, Vectors]]:
    """Random parts, each judged on its own. They keep the cost linear, and more rows would add little."""
    size = min(max(7000, 100 * classes), 20_000, max(2000, _CELLS // classes))
    shuffled = np.random.default_rng(0).permutation(len(images))
    parts = list(map(np.sort, np.array_split(shuffled, -(-len(images) // size))))
    return zip(parts, gathered(images, parts), strict=True)


def _principal(images: Vectors) -> Vectors:
    centred = images - images.mean(axis=0)
    return centred @ np.linalg.eigh(centred.T @ centred)[1][:, -_COMPONENTS:]


def _neighbours(points: Vectors) -> Indices:
    directions = unit(points)
    return exact_neighbours(directions, directions, _NEIGHBOURS + 1)[1][:, 1:]


def _softmax(logits: Floats) -> Floats:
    odds = np.exp(np.maximum(logits - logits.max(axis=1, keepdims=True), -40))
    return odds / odds.sum(axis=1, keepdims=True)


def _backing(logits: Floats, prediction: Indices) -> Floats:
    """The prediction's log-odds, flattened at both ends so that no one witness can outvote the others."""
    rows, rivals = np.arange(len(logits)), logits.copy()
    rivals[rows, prediction] = -np.inf
    best = rivals.max(axis=1)
    against = best + np.log(np.exp(np.maximum(rivals - best[:, None], -40)).sum(axis=1))
    return np.arcsinh((logits[rows, prediction] - against) / 2)


def class_evidence(points: Vectors, shares: Floats) -> Floats:
    """Log-likelihoods under Gaussians with one covariance, fitted to soft `shares` of shape (n, classes).

    Each point is left out of the means that judge it. Otherwise a small class would only confirm its own members.
    """
    rows, width = points.shape
    sizes, sums = shares.sum(axis=0), shares.T @ points
    within = (points.T @ points - (sums.T / (sizes + _PRIOR_IMAGES)) @ sums).astype(float) / rows
    shrinkage = max(0.1, width / (width + rows))
    within = (1 - shrinkage) * within + (shrinkage * np.trace(within) / width + 1e-9) * np.eye(width)
    whiten = np.linalg.cholesky(np.linalg.inv(within)).astype(np.float32)
    points, sums = points @ whiten, sums @ whiten
    own, products = shares * np.square(points).sum(axis=1, keepdims=True), points @ sums.T
    others = sizes - shares + _PRIOR_IMAGES
    return (products - own) / others - (np.square(sums).sum(axis=1) - shares * (2 * products - own)) / (2 * others**2)


def _class_model(points: Vectors, neighbours: Indices, logits: Floats) -> Floats:
    """The logits, joined with a class model that is fitted to them and smoothed over neighbours in turn."""
    joined = logits + _TEMPER * class_evidence(points, _softmax(logits))
    for _ in range(_ROUNDS - 1):
        shares = _softmax(joined)
        shares = (shares + sum(shares[column] for column in neighbours.T) / neighbours.shape[1]) / 2
        joined = logits + _TEMPER * class_evidence(points, shares)
    return joined


def _agreement(prediction: Indices, neighbours: Indices) -> tuple[Floats, Floats]:
    """The log share of each image's neighbours with its prediction, and the same over all with that prediction.

    The second shows a class that is absent: its predictions lie scattered among those of other classes.
    """
    agreeing = (prediction[neighbours] == prediction[:, None]).mean(axis=1)
    coherence = (np.bincount(prediction, agreeing) + 1) / (np.bincount(prediction) + 2)
    return np.log(agreeing + 0.05), np.log(coherence)[prediction]


def _support(prediction: Indices) -> float:
    """From 0 to 1: whether the predicted classes have enough images to fill a neighbourhood."""
    return min(1.0, float(np.bincount(prediction)[prediction].mean() - 1) / _NEIGHBOURS)


def consensus(images: VectorsLike, concepts: Vectors, scored: Classified, *, scale: float = 100.0) -> Classified:
    """ORCA-R's predictions (`scored`) with a better confidence. Concepts have shape (classes, K, width)."""
    if len(images) < FEWEST_IMAGES:
        return scored
    texts, evidence = scale * widen(concepts).mean(axis=1), 2 + 1.5 * np.log(scored.confidence)
    for rows, part in _parts(images, len(texts)):
        prediction, points = scored.prediction[rows], _principal(part)
        neighbours = _neighbours(points)
        logits = part @ texts.T
        joined = _class_model(points, neighbours, logits)
        # Where the dataset hardly ever overrules the texts, they are the better witness. Near-copies only echo.
        trust = _TEXT_WEIGHT * np.mean(joined.argmax(axis=1) == logits.argmax(axis=1)) ** _TEXT_TRUST
        own = _backing(logits, prediction) + np.log(scored.confidence[rows])
        model = _backing(joined, prediction) + trust * own
        agreement, coherence = _agreement(prediction, neighbours)
        evidence[rows] += model + _support(prediction) * (0.5 * agreement + 1.25 * coherence)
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
    evidence = own.copy()
    for rows, part in _parts(images, int(prediction.max()) + 1) if len(images) >= FEWEST_IMAGES else ():
        classes, predicted, sizes = np.unique(prediction[rows], return_inverse=True, return_counts=True)
        if len(classes) < 2:
            continue
        points = _principal(part)
        shares = (predicted[:, None] == np.arange(len(classes))).astype(np.float32)
        model = _backing(_TEMPER * class_evidence(points, shares) + np.log(sizes), predicted)
        evidence[rows] += _support(predicted) * (0.5 * _agreement(predicted, _neighbours(points))[0] + 0.3 * model)
        if texts is not None:
            named = _backing(100 * part @ texts[classes].T, predicted)
            evidence[rows] += 0.5 * np.mean(named[own[rows] >= np.median(own[rows])] > 0) ** 2 * named
    return from_log_odds(prediction, evidence)
