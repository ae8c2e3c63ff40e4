"""Seeded k-means, and matching images to the prototypes that it finds."""

from dataclasses import dataclass

import numpy as np

from featurestore.analyzers.faiss_loader import load_faiss
from featurestore.vectors import Floats, Indices, Vectors, VectorsLike, blocks, sums_by_group, unit, widen

_RESTARTS, _ROUGH_ROUNDS = 3, 6
_ROWS_TO_START, _ROWS_TO_START_ROUGHLY = 128, 16
_ROWS_TO_REFINE, _MOST_TO_REFINE = 4096, 1 << 17
_PRODUCTS_WORTH_A_GPU = 10**10  # FAISS sets a GPU up afresh for each call.


@dataclass(frozen=True)
class Clustering:
    """Clusters, largest first and none empty. A prototype is its cluster's mean at unit length."""

    prototypes: Vectors
    assignment: Indices
    similarity: Floats

    def members(self, cluster: int) -> Indices:
        """A cluster's rows, nearest to its prototype first."""
        rows = np.flatnonzero(self.assignment == cluster).astype(np.int32)
        return rows[np.argsort(-self.similarity[rows], kind="stable")]


def sample(vectors: VectorsLike, most: int, rng: np.random.Generator) -> Vectors:
    """At most `most` rows, as float32."""
    if len(vectors) > most:
        vectors = vectors[np.sort(rng.choice(len(vectors), most, replace=False))]
    return widen(vectors)


def lloyd(points: Vectors, centres: Vectors, *, rounds: int) -> tuple[Vectors, float]:
    """Refine centres with FAISS, on one GPU where that pays. Also gives the sum of squared distances."""
    faiss = load_faiss()
    model = faiss.Kmeans(
        points.shape[1],
        len(centres),
        niter=rounds,
        min_points_per_centroid=1,
        max_points_per_centroid=len(points),
        gpu=min(1, faiss.get_num_gpus()) if points.size * len(centres) >= _PRODUCTS_WORTH_A_GPU else 0,
    )
    objective = model.train(points, init_centroids=centres)
    return model.centroids, float(objective)


def _spread_centres(points: Vectors, k: int, rng: np.random.Generator) -> Vectors:
    """Greedy k-means++. Gives fewer than k centres where there are fewer distinct points."""
    lengths = np.square(points).sum(axis=1)

    def distances(rows: Indices) -> Floats:
        squared = lengths[rows, None] + lengths - 2 * points[rows] @ points.T
        return np.where(squared < 1e-5, 0, squared).astype(np.float64)

    chosen = [int(rng.integers(len(points)))]
    nearest = distances(np.array(chosen))[0]
    while len(chosen) < k and nearest.any():
        tries = rng.choice(len(points), 2 + int(np.log(k)), p=nearest / nearest.sum())
        outcomes = np.minimum(nearest, distances(tries))
        best = outcomes.sum(axis=1).argmin()
        chosen.append(int(tries[best]))
        nearest = outcomes[best]
    return points[chosen]


def rough_centres(points: Vectors, k: int) -> Vectors:
    """The means of at most k clusters, from one quick start."""
    rng = np.random.default_rng(0)
    centres = _spread_centres(sample(points, _ROWS_TO_START_ROUGHLY * k, rng), k, rng)
    for _ in range(_ROUGH_ROUNDS):  # FAISS's threads would wait for NumPy's, for longer than this takes.
        nearest = nearest_centre(points, centres)
        sizes = np.bincount(nearest, minlength=len(centres))[:, None].astype(np.float32)
        centres = np.where(sizes, sums_by_group(points, nearest, len(centres)) / np.maximum(sizes, 1), centres)
    return centres


def nearest_centre(vectors: VectorsLike, centres: Vectors) -> Indices:
    offsets = np.square(centres).sum(axis=1) / 2
    assignment = np.empty(len(vectors), np.int32)
    for rows, block in blocks(vectors, width=len(centres)):
        assignment[rows] = (block @ centres.T - offsets).argmax(axis=1)
    return assignment


def kmeans(vectors: VectorsLike, k: int, *, seed: int = 0) -> Clustering:
    """At most k clusters of n > 0 vectors: the best of a few starts on a sample, refined on many more rows."""
    rng = np.random.default_rng(seed)
    points = sample(vectors, min(_ROWS_TO_REFINE * k, _MOST_TO_REFINE), rng)
    few = sample(points, _ROWS_TO_START * k, rng)
    starts = [_spread_centres(few, k, rng) for _ in range(_RESTARTS)]
    if len(starts[0]) < k:
        few, starts = points, [_spread_centres(points, k, rng)]
    centres, _ = min((lloyd(few, start, rounds=10) for start in starts), key=lambda fit: fit[1])
    centres, _ = lloyd(points, centres, rounds=10)

    assignment = nearest_centre(vectors, centres)
    sizes = np.bincount(assignment)
    by_size = np.argsort(-sizes, kind="stable")
    assignment = np.argsort(by_size).astype(np.int32)[assignment]
    prototypes = unit(sums_by_group(vectors, assignment, int(np.count_nonzero(sizes))))
    similarity = np.empty(len(vectors), np.float32)
    for rows, block in blocks(vectors):
        similarity[rows] = np.einsum("nd,nd->n", block, prototypes[assignment[rows]])
    return Clustering(prototypes, assignment, similarity)


def match(vectors: VectorsLike, prototypes: Vectors) -> Clustering:
    """Give each vector its most similar prototype. These keep their order, so some may have no rows."""
    assignment, similarity = np.empty(len(vectors), np.int32), np.empty(len(vectors), np.float32)
    for rows, block in blocks(vectors, width=len(prototypes)):
        cosines = block @ prototypes.T
        assignment[rows], similarity[rows] = cosines.argmax(axis=1), cosines.max(axis=1)
    return Clustering(prototypes, assignment, similarity)
