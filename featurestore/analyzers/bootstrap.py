"""Paired bootstrap intervals for the difference between two scorings of the same images."""

from dataclasses import asdict, dataclass

import numpy as np

from featurestore.analyzers.metrics import Curve, Ranking
from featurestore.vectors import Floats, Indices

_MOST_DRAWN_UNITS = 5000
_DRAWN_ROWS, _FEWEST_DRAWS = 30_000_000, 60
_T_QUANTILE = 2.0  # Student's at 97.5%, for the fewest draws.
_NORMAL_QUANTILE = 1.96


@dataclass(frozen=True)
class Difference:
    """`change` is after minus before, and `low` to `high` its 95% interval. None where undefined."""

    before: float | None
    after: float | None
    change: float | None
    low: float | None
    high: float | None


def _values(curve: Curve) -> dict[str, float]:
    return {
        name: np.nan if value is None else value
        for name, value in asdict(curve.metrics()).items()
        if name != "performance"
    }


def paired_differences(
    before: Ranking, after: Ranking, units: Indices, *, draws: int = 1000, seed: int = 0
) -> dict[str, Difference]:
    """Rows that share a unit, such as the frames of one video, are drawn together.

    With many units the changes are normal, and their spread takes far fewer draws than their quantiles.
    """
    rng = np.random.default_rng(seed)
    units = np.unique(units, return_inverse=True)[1]
    count = units.max() + 1
    is_normal = count * draws > _DRAWN_ROWS
    draws = max(_FEWEST_DRAWS, _DRAWN_ROWS // count) if is_normal else draws
    changes = []
    for _ in range(draws if count > 1 else 0):
        counts = np.bincount(rng.integers(count, size=count), minlength=count)[units]
        old, new = _values(before.curve(counts)), _values(after.curve(counts))
        changes.append({name: new[name] - old[name] for name in old})
    old, new = _values(before.curve()), _values(after.curve())
    result = {}
    for name in old:
        drawn = [one[name] for one in changes if not np.isnan(one[name])]
        interval = np.quantile(drawn, [0.025, 0.975]) if drawn else (np.nan, np.nan)
        change = new[name] - old[name]
        if is_normal and len(drawn) > 1:
            reach = _T_QUANTILE * np.std(drawn, ddof=1)
            interval = (change - reach, change + reach)
        figures = (old[name], new[name], change, *interval)
        result[name] = Difference(*(None if np.isnan(figure) else float(figure) for figure in figures))
    return result


def paired_mean_difference(
    before: Floats, after: Floats, units: Indices, *, draws: int = 1000, seed: int = 0
) -> Difference:
    """The change in a mean. With many units, the bootstrap's limit stands in for its draws."""
    units = np.unique(units, return_inverse=True)[1]
    sums, sizes = np.bincount(units, after - before), np.bincount(units)
    change, count = float(sums.sum() / sizes.sum()), len(sizes)
    low = high = None
    if count > _MOST_DRAWN_UNITS:
        reach = _NORMAL_QUANTILE * float(np.sqrt(np.square(sums - change * sizes).sum()) / sizes.sum())
        low, high = change - reach, change + reach
    elif count > 1:
        drawn = np.random.default_rng(seed).integers(count, size=(draws, count))
        low, high = np.quantile(sums[drawn].sum(axis=1) / sizes[drawn].sum(axis=1), [0.025, 0.975]).tolist()
    return Difference(float(before.mean()), float(after.mean()), change, low, high)
