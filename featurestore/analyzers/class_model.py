"""Gaussian classes with one covariance, fitted to soft labels, and what the methods that use them share."""

import math
from collections.abc import Iterator

import numpy as np

from featurestore.analyzers.neighbours import exact_neighbours
from featurestore.vectors import Floats, Indices, Vectors, VectorsLike, gathered, unit

FEWEST_IMAGES = 50
TEMPER = 0.5  # Embeddings aren't Gaussian, so the class model overstates its evidence.
_COMPONENTS, _NEIGHBOURS = 128, 20
_PRIOR_IMAGES = 5
_LEAST_SHRINKAGE = 0.1
_LOWEST_LOGIT = -40
_SMALLEST_PART, _USUAL_PART, _LARGEST_PART = 2000, 7000, 20_000
_IMAGES_A_CLASS = 100
_CELLS = 20_000_000


def random_parts(images: VectorsLike, classes: int) -> Iterator[tuple[Indices, Vectors]]:
    """Random parts, each judged on its own. They keep the cost linear, and more rows would add little."""
    wanted = max(_USUAL_PART, _IMAGES_A_CLASS * classes)
    affordable = max(_SMALLEST_PART, _CELLS // classes)
    size = min(wanted, affordable, _LARGEST_PART)
    shuffled = np.random.default_rng(0).permutation(len(images))
    parts = list(map(np.sort, np.array_split(shuffled, math.ceil(len(images) / size))))
    return zip(parts, gathered(images, parts), strict=True)


def principal(images: Vectors) -> Vectors:
    centred = images - images.mean(axis=0)
    return centred @ np.ascontiguousarray(np.linalg.eigh(centred.T @ centred)[1][:, -_COMPONENTS:])


def nearest(points: Vectors) -> Indices:
    directions = unit(points)
    return exact_neighbours(directions, directions, _NEIGHBOURS + 1)[1][:, 1:]


def softmax(logits: Floats) -> Floats:
    odds = np.exp(np.maximum(logits - logits.max(axis=1, keepdims=True), _LOWEST_LOGIT))
    return odds / odds.sum(axis=1, keepdims=True)


def backing(logits: Floats, prediction: Indices) -> Floats:
    """The prediction's log-odds, flattened at both ends so that no one witness can outvote the others."""
    rows, rivals = np.arange(len(logits)), logits.copy()
    rivals[rows, prediction] = -np.inf
    best = rivals.max(axis=1)
    against = best + np.log(np.exp(np.maximum(rivals - best[:, None], _LOWEST_LOGIT)).sum(axis=1))
    return np.arcsinh((logits[rows, prediction] - against) / 2)


def class_evidence(points: Vectors, shares: Floats) -> Floats:
    """Log-likelihoods under Gaussians with one covariance, fitted to soft `shares` of shape (n, classes).

    Each point is left out of the means that judge it. Otherwise a small class would only confirm its own members.
    """
    rows, width = points.shape
    sizes, sums = shares.sum(axis=0), shares.T @ points
    within = (points.T @ points - (sums.T / (sizes + _PRIOR_IMAGES)) @ sums).astype(float) / rows
    shrinkage = max(_LEAST_SHRINKAGE, width / (width + rows))
    within = (1 - shrinkage) * within + (shrinkage * np.trace(within) / width + 1e-9) * np.eye(width)
    whiten = np.linalg.cholesky(np.linalg.inv(within)).astype(np.float32)
    points, sums = points @ whiten, sums @ whiten
    own, products = shares * np.einsum("nd,nd->n", points, points)[:, None], points @ sums.T
    others = sizes - shares + _PRIOR_IMAGES
    return (products - own) / others - (np.square(sums).sum(axis=1) - shares * (2 * products - own)) / (2 * others**2)


def support(prediction: Indices) -> float:
    """From 0 to 1: whether the predicted classes have enough images to fill a neighbourhood."""
    return min(1.0, float(np.bincount(prediction)[prediction].mean() - 1) / _NEIGHBOURS)
