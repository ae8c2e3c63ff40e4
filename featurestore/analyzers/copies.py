"""Copies and near-copies: images that are far nearer than their next neighbours, once all directions count alike."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from featurestore.analyzers.bounded_means import effective_units
from featurestore.analyzers.neighbours import exact_neighbours
from featurestore.analyzers.prototypes import lloyd, sample
from featurestore.vectors import Floats, Indices, Mask, Vectors, VectorsLike, blocks, unit, widen

IS_COPY = 0.5
NEIGHBOURS = 32
_BACKGROUND = slice(10, NEIGHBOURS)
_WHITENED_FROM = 20_000
_RIDGE = 0.02
_EXACT_PAIRS = 10**8
_LIST_ROWS, _PROBES = 1000, 3
_LEARNERS_A_LIST = 40
_QUERIES_AT_ONCE = 8192
_CROWDED = 0.25  # Nearer than this, an image's 20th neighbour is more likely a further copy than a mere neighbour.
_PACKED = 0.9  # Within one dataset it must be this near, or every tile of open sea would be a copy.
_ALIKE, _ALL_BUT_THE_SAME = 0.08, 0.02  # The same two cases, as shares of the mean distance between two images.
_WIDE = 256
_PROBED, _MOST_PROBES = 4, 512
_REFERENCE_ROWS, _COUNTED_ROWS = 1536, 256


@dataclass(frozen=True)
class Matches:
    """Each query's nearest rows, or -1. A score is 1 for the same picture, and about 0 for a mere neighbour."""

    rows: Indices
    scores: Floats


@dataclass(frozen=True)
class _Whitened:
    vectors: Vectors
    lists: Indices


def _without_crowds(points: Vectors, within: float = _ALIKE) -> Vectors:
    """Whitening would even out the direction that many copies of one picture share, and so set them apart."""
    if points.shape[1] < _WIDE or len(points) < _PROBED * NEIGHBOURS:
        return points
    probes = sample(points, min(_MOST_PROBES, len(points) // _PROBED), np.random.default_rng(0))
    spread = 1 - np.square(points.mean(axis=0)).sum()
    is_lone = (points @ probes.T > 1 - within * spread).sum(axis=1) <= 1
    # From only a few points, the whitening is slight.
    return points[is_lone] if is_lone.sum() > NEIGHBOURS else probes[:NEIGHBOURS]


def _whitening(points: Vectors) -> tuple[Vectors, Vectors]:
    """With few images, the directions are little known, and are evened out less."""
    centre, width = points.mean(axis=0), points.shape[1]
    covariance = (points - centre).T @ (points - centre) / len(points)
    ridge = (_RIDGE + width / len(points)) * np.trace(covariance) / width + 1e-12
    root = np.linalg.cholesky(covariance + ridge * np.eye(width))
    return centre, np.linalg.inv(root).T.astype(np.float32)


def _whitened(images: VectorsLike, centre: Vectors, matrix: Vectors, centres: Vectors | None) -> _Whitened:
    vectors, lists = np.empty(images.shape, np.float16), np.zeros((len(images), _PROBES), np.int32)
    for rows, block in blocks(images, width=0 if centres is None else len(centres)):
        vectors[rows] = unit((block - centre) @ matrix)
        if centres is not None:
            lists[rows] = exact_neighbours(block, centres, _PROBES)[1]
    return _Whitened(vectors, lists)


def _by_list(lists: Indices, count: int) -> list[Indices]:
    order = np.argsort(lists.ravel(), kind="stable") // lists.shape[1]
    return np.split(order, np.cumsum(np.bincount(lists.ravel(), minlength=count))[:-1])


def _nearest(queries: _Whitened, base: _Whitened, count: int) -> tuple[Floats, Indices]:
    """Each query meets the rows of its nearest lists, a list at a time, so that the work is in matrix products."""
    cosines = np.full((len(queries.vectors), NEIGHBOURS), -1, np.float32)
    nearest = np.full(cosines.shape, -1, np.int32)
    asking = _by_list(queries.lists[:, : min(count, _PROBES)], count)
    for members, askers in zip(_by_list(base.lists[:, :1], count), asking, strict=True):
        if not len(members):
            continue
        held = widen(base.vectors[members])
        for start in range(0, len(askers), _QUERIES_AT_ONCE):
            rows = askers[start : start + _QUERIES_AT_ONCE]
            found, places = exact_neighbours(queries.vectors[rows], held, NEIGHBOURS)
            found, places = np.c_[cosines[rows], found], np.c_[nearest[rows], members[places]]
            best = np.argsort(-found, axis=1, kind="stable")[:, :NEIGHBOURS]
            cosines[rows], nearest[rows] = np.take_along_axis(found, best, 1), np.take_along_axis(places, best, 1)
    return cosines, nearest


def _background(cosines: Floats, nearest: Indices) -> Floats:
    """How near a query's mere neighbours are. The first few may be further copies."""
    present = nearest[:, _BACKGROUND] >= 0
    return np.maximum(0, (cosines[:, _BACKGROUND] * present).sum(axis=1) / np.maximum(1, present.sum(axis=1)))


def _past_the_crowd(background: Floats, width: int) -> Floats:
    """So that many copies of a picture don't hide one another. In few dimensions, a class is as tight as they are."""
    return np.minimum(background, _CROWDED) if width >= _WIDE else background


def _scores(cosines: Floats, background: Floats) -> Floats:
    return np.minimum(1, (cosines - background[:, None]) / np.maximum(1 - background[:, None], 1e-3))


def find_matches(images: VectorsLike, others: VectorsLike | None = None) -> Matches:
    """Each image's matches among the `others`, or else among the other images."""
    rng = np.random.default_rng(0)
    sides = [images] if others is None else [images, others]
    points = np.concatenate([sample(side, _WHITENED_FROM, rng) for side in sides])
    count = 1 if len(images) * len(sides[-1]) <= _EXACT_PAIRS else max(_PROBES, len(sides[-1]) // _LIST_ROWS)
    centres = None
    if count > 1:
        learners = sample(sides[-1], _LEARNERS_A_LIST * count, rng)
        centres = unit(lloyd(learners, sample(learners, count, rng), rounds=5)[0])
        del learners
    centre, matrix = _whitening(_without_crowds(points, _ALL_BUT_THE_SAME if others is None else _ALIKE))
    del points
    whitened = [_whitened(side, centre, matrix, centres) for side in sides]
    cosines, nearest = _nearest(whitened[0], whitened[-1], count)
    del whitened  # As large as all the vectors.
    background = _background(cosines, nearest)
    past_the_crowd = _past_the_crowd(background, images.shape[1])
    if others is None:
        nearest[nearest == np.arange(len(nearest))[:, None]] = -1
    background = np.where((others is not None) | (background > _PACKED), past_the_crowd, background)
    scores = _scores(cosines, background)
    scores[nearest < 0] = -np.inf
    return Matches(nearest, scores)


class CopyCounter:
    """Counts the near-copies within a set of rows, from a sample of it, in milliseconds whatever its size."""

    def __init__(self, images: VectorsLike, units: Indices) -> None:
        self._images, self._units = images, units

    @cached_property
    def _reference(self) -> tuple[Vectors, Vectors, Vectors]:
        points = sample(self._images, _REFERENCE_ROWS, np.random.default_rng(0))
        centre, matrix = _whitening(_without_crowds(points))
        return centre, matrix, unit((points - centre) @ matrix)

    def _copies(self, images: Vectors) -> Mask:
        """Of shape (n, n)."""
        centre, matrix, reference = self._reference
        whitened = unit((images - centre) @ matrix)
        cosines = whitened @ whitened.T
        is_copy = np.zeros(cosines.shape, bool)
        suspects = np.flatnonzero((cosines > IS_COPY).sum(axis=1) > 1)
        distances, count = -whitened[suspects] @ reference.T, min(NEIGHBOURS, len(reference))
        nearest = -np.sort(np.partition(distances, count - 1)[:, :count])
        background = _past_the_crowd(_background(nearest, np.zeros(nearest.shape, int)), images.shape[1])
        is_copy[suspects] = _scores(cosines[suspects], background) > IS_COPY
        return is_copy

    def redundancy(self, rows: Indices) -> float:
        """The factor by which near-copies widen the variance of these rows' mean, beyond what their units do.

        It is 2 where each has one copy, if copies do well or badly together.
        """
        some = np.sort(np.random.default_rng(0).choice(rows, min(len(rows), _COUNTED_ROWS), replace=False))
        if len(some) < 2:
            return 1.0
        units = self._units[some]
        share = (
            (self._copies(widen(self._images[some])) & (units[:, None] != units)).sum() / len(some) / (len(some) - 1)
        )
        return float(1 + share * (len(rows) - 1) / len(rows) * effective_units(self._units[rows]))
