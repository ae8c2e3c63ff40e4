"""A confidence threshold whose error among accepted images is under a risk, with 95% confidence."""

from dataclasses import dataclass

import numpy as np

from featurestore.analyzers.metrics import Ranking
from featurestore.analyzers.neighbours import exact_neighbours
from featurestore.analyzers.tails import SIGNIFICANCE
from featurestore.vectors import Floats, Indices, Mask, VectorsLike, blocks, widen

FAR_SHARE = 0.05
_STEPS = 200
_ENTRIES = 4
_FIRST_ENTRY = 1.5  # Times the fewest images that could pass.
_LAST_ENTRY = 0.25  # Of all the images.
_NEIGHBOURS = 3


@dataclass(frozen=True)
class Threshold:
    """Coverage and error are those of the calibration images."""

    threshold: float
    coverage: float
    error: float


def _p_values(loss: Floats, counted: Mask, units: Indices, ends: Indices, risk: float) -> Floats:
    """For each prefix, the binomial chance of so few errors if the true rate were `risk`.

    A unit's rows are taken to be right or wrong together, which leaves (Σ size)² / Σ size² independent ones.
    For losses between 0 and 1, Bentkus's inequality makes that chance e times as large, unless Hoeffding's is less.
    """
    from scipy.special import betainc, rel_entr  # SciPy takes long to import.

    by_unit = np.argsort(units, kind="stable")
    running = np.cumsum(counted[by_unit])
    starts = np.searchsorted(units[by_unit], units[by_unit])
    size = np.empty(len(units))
    size[by_unit] = running - (running - counted[by_unit])[starts]
    rows = np.cumsum(counted)[ends]
    independent = rows**2 / np.maximum(1, np.cumsum(counted * (2 * size - 1))[ends])
    mean = np.cumsum(loss * counted)[ends] / np.maximum(1, rows)

    def binomial(errors: Floats) -> Floats:
        return np.where(errors < independent, betainc(np.maximum(independent - errors, 1e-9), errors + 1, 1 - risk), 1)

    if np.isin(loss, (0, 1)).all():
        return binomial(independent * mean)
    seen = np.minimum(mean, risk)
    hoeffding = np.exp(-independent * (rel_entr(seen, risk) + rel_entr(1 - seen, 1 - risk)))
    return np.minimum(hoeffding, np.e * binomial(np.ceil(independent * mean)))


def calibrate(
    confidence: Floats, correct: Mask | Floats, *, risk: float, units: Indices | None = None, near: Mask | None = None
) -> Threshold | None:
    """The lowest threshold that passes, or None. `correct` may also be a degree, from 0 to 1.

    Thresholds are tested from strict to lax, and each passed test hands its share of the significance level on to the
    next (the fallback procedure). Shares enter at a few points, since strict thresholds accept too few images to
    prove much. With `near`, a threshold must pass both on all images and on the near ones.
    """
    ranking = Ranking(confidence, correct)
    curve, count = ranking.curve(), len(confidence)
    units = np.arange(count) if units is None else units
    fewest = np.log(SIGNIFICANCE / _ENTRIES) / np.log1p(-risk) * count / len(np.unique(units))
    first = min(_FIRST_ENTRY * fewest, count)
    last = max(_LAST_ENTRY * count, first)
    entries = np.unique(np.searchsorted(ranking.ends + 1, np.geomspace(first, last, _ENTRIES).round()))
    grid = np.searchsorted(ranking.ends + 1, np.linspace(0, count, _STEPS + 1).round())
    tested = np.union1d(entries, grid[grid >= entries[0]])
    loss, ends = 1.0 - correct[ranking.order], ranking.ends[tested]
    p_values = _p_values(loss, np.ones(count, bool), units[ranking.order], ends, risk)
    if near is not None:
        p_values = np.maximum(p_values, _p_values(loss, near[ranking.order], units[ranking.order], ends, risk))
    share, best = 0.0, None
    for at, p_value in zip(tested, p_values, strict=True):
        if at in entries:
            share += SIGNIFICANCE / len(entries)
        if share and p_value <= share:
            best = at
        else:
            share = 0.0
    if best is None:
        return None
    accepted = ranking.ends[best] + 1
    return Threshold(float(curve.thresholds[best]), float(accepted / count), float(curve.wrong[best] / accepted))


def remoteness(images: VectorsLike, reference: VectorsLike, *, units: tuple[Indices, Indices] | None = None) -> Floats:
    """Each image's mean cosine distance to its few nearest reference images.

    With the `units` of the images and of the reference, neighbours from an image's own unit don't count.
    """
    own = int(np.bincount(units[1]).max()) if units else 0
    distances = np.empty(len(images))
    reference = widen(reference)
    for rows, block in blocks(images):
        cosines, nearest = exact_neighbours(block, reference, _NEIGHBOURS + own)
        usable = units[1][nearest] != units[0][rows][:, None] if units else np.ones(nearest.shape, bool)
        usable &= usable.cumsum(axis=1) <= _NEIGHBOURS
        distances[rows] = 1 - (cosines * usable).sum(axis=1) / np.maximum(1, usable.sum(axis=1))
    return distances
