"""Whether two sets of images could have been drawn alike."""

import numpy as np

from featurestore.analyzers.prototypes import nearest_centre, rough_centres, sample
from featurestore.vectors import Floats, Indices, Mask, Vectors

_SHUFFLES = 999
_SHUFFLES_AT_ONCE = 50
_COMPONENTS, _MOST_CELLS, _IMAGES_A_CELL = 48, 48, 20
_LEARNING_ROWS = 4096


def _features(images: Vectors) -> list[Floats]:
    """Three ways to differ: in the main directions, in how full the clusters are, and in how unusual the images are."""
    learners = sample(images, _LEARNING_ROWS, np.random.default_rng(0))
    centre = learners.mean(axis=0)
    count = max(1, min(_COMPONENTS, len(images) // 4))
    main = (images - centre) @ np.linalg.eigh((learners - centre).T @ (learners - centre))[1][:, -count:]
    centres = rough_centres(learners, max(1, min(_MOST_CELLS, len(images) // _IMAGES_A_CELL)))
    cells = nearest_centre(images, centres)
    unusual = np.linalg.norm(images - centres[cells], axis=1, keepdims=True)
    parts = (main, np.eye(len(centres), dtype=np.float32)[cells], unusual)
    return [(part - part.mean(axis=0)) / (part.std(axis=0) + 1e-6) for part in parts]


def p_value(images: Vectors, is_new: Mask, units: Indices) -> float:
    """The chance of so large a difference, if whole units had fallen on either side at random."""
    _, first, unit_of = np.unique(2 * units + is_new, return_index=True, return_inverse=True)
    parts = _features(images)
    sums = np.zeros((len(first), sum(part.shape[1] for part in parts)), np.float32)
    np.add.at(sums, unit_of, np.concatenate(parts, axis=1))
    starts = np.cumsum([0, *(part.shape[1] for part in parts[:-1])])
    rng, sides = np.random.default_rng(0), is_new[first].astype(np.float32)
    shuffled = (
        rng.permuted(np.tile(sides, (_SHUFFLES_AT_ONCE, 1)), axis=1) @ sums
        for _ in range(0, _SHUFFLES, _SHUFFLES_AT_ONCE)
    )
    differences = np.add.reduceat(np.square(np.vstack([sides @ sums, *shuffled])), starts, axis=1).round(4)
    # Each draw counts by the way in which it stands out most.
    ranks = np.stack([np.searchsorted(np.sort(column), column) for column in differences.T]).max(axis=0)
    return float(np.mean(ranks >= ranks[0]))
