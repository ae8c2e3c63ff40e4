"""Bringing far-out values nearer to the others."""

import numpy as np

from featurestore.vectors import Floats, Mask

_FOR_TESTS, _FOR_FIGURES = 0.25, 20.0
"""How far a value may lie beyond the central ones, in their own width. Normal values are cut at 3.1 deviations."""
_OUTER_SHARE = 0.02
_FAR = 2.0
_MANY = 5  # Outliers. So many are no accident.


def _winsorised(values: Floats, leeway: float) -> Floats:
    """NaN stays."""
    known = values[~np.isnan(values)]
    outer = max(1, int(_OUTER_SHARE * len(known)))
    if len(known) <= 2 * outer + 1:
        return values
    low, high = np.partition(known, [outer, -1 - outer])[[outer, -1 - outer]]
    reach = leeway * (high - low)
    if low == high:  # Nearly all are alike, as with rare mistakes, and the others set the scale.
        odd = np.abs(known[known != low] - low)
        reach = max(1, leeway) * np.quantile(odd, 0.5, method="lower") if len(odd) else 0
    return np.clip(values, low - reach, high + reach)


def tamed(values: Floats) -> Floats:
    """For tests, so that an outlier neither makes nor hides a result."""
    return _winsorised(values, _FOR_TESTS)


def without_wild(values: Floats) -> Floats:
    """For figures, which a stray value would swamp."""
    nearer = _winsorised(values, _FOR_FIGURES)
    return nearer if np.count_nonzero(np.abs(nearer - values) > 0) < _MANY else values


def far_below(values: Floats) -> Mask | None:
    """The values that lie far below the others, if there are many."""
    is_far = values < _winsorised(values, _FAR)
    return is_far if is_far.sum() >= _MANY else None
