"""Bringing far-out values nearer to the others."""

import numpy as np

from featurestore.vectors import Floats

FOR_TESTS, FOR_FIGURES = 0.25, 20.0
"""How far a value may lie beyond the central ones, in their own width. Normal values are cut at 3.1 deviations."""
_OUTER_SHARE = 0.02


def tamed(values: Floats, leeway: float) -> Floats:
    """Winsorised, so that an outlier neither makes nor hides a result. NaN stays."""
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
