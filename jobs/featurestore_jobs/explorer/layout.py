"""A place on the map for every row, and the rows inside a lasso."""

import numpy as np

from featurestore.analyzers.prototypes import sample
from featurestore.vectors import Floats, Mask, VectorsLike, blocks

_ANCHORS = 2500
_COMPONENTS = 50
_FEWEST_FOR_TSNE = 10
_SCATTER = 0.2
"""Around an anchor, as a share of the distance between anchors that fill the square evenly."""


def lay_out(vectors: VectorsLike) -> Floats:
    """Places in the unit square. t-SNE lays out a sample, and every row goes beside its nearest image in that."""
    from sklearn.manifold import TSNE

    rng = np.random.default_rng(0)
    anchors = sample(vectors, _ANCHORS, rng)
    centre = anchors.mean(axis=0)
    axes = np.linalg.svd(anchors - centre, full_matrices=False)[2][:_COMPONENTS].T
    anchors = (anchors - centre) @ axes
    if len(np.unique(anchors, axis=0)) < _FEWEST_FOR_TSNE:
        places = np.pad(anchors, ((0, 0), (0, 1)))[:, :2]
    else:
        places = TSNE(perplexity=min(30, len(anchors) / 4), max_iter=500, angle=0.7, random_state=0).fit_transform(
            anchors
        )
    places = (places - places.min(axis=0)) / np.maximum(np.ptp(places, axis=0), 1e-9)
    positions, half_squares = np.empty((len(vectors), 2), np.float32), np.vecdot(anchors, anchors) / 2
    for rows, block in blocks(vectors, width=len(anchors)):
        nearness = (block - centre) @ axes @ anchors.T
        nearness -= half_squares
        positions[rows] = places[nearness.argmax(axis=1)]
    positions += rng.normal(0, _SCATTER / np.sqrt(_ANCHORS), positions.shape)
    return np.clip(0.04 + 0.92 * positions, 0, 1)


def inside(positions: Floats, corners: Floats) -> Mask:
    """A point is inside a polygon if a ray from it crosses an odd number of edges."""
    found = ((positions >= corners.min(axis=0)) & (positions <= corners.max(axis=0))).all(axis=1)
    x, y = np.ascontiguousarray(positions[found].T)
    odd = np.zeros(len(x), bool)
    for (x1, y1), (x2, y2) in zip(corners.tolist(), np.roll(corners, 1, axis=0).tolist(), strict=True):
        if y1 != y2:
            odd ^= ((y1 > y) != (y2 > y)) & (x < x1 + (y - y1) * ((x2 - x1) / (y2 - y1)))
    found[found] = odd
    return found
