"""Paired bootstrap intervals for the difference between two confidences of the same images."""

from dataclasses import asdict, dataclass

import numpy as np

from featurestore.analyzers.bounded_means import effective_units
from featurestore.analyzers.metrics import Curve, Ranking
from featurestore.vectors import Indices

_DRAWN_ROWS, _FEWEST_DRAWS, _MOST_DRAWS = 10_000_000, 60, 300
_FEWEST_UNITS, _MOST_UNITS = 30, 100_000
_QUANTILE = 2.1  # Student's at 97.5% for the fewest units, and a little for the fewest draws.


@dataclass(frozen=True)
class Difference:
    """`change` is after minus before, and `low` to `high` its 95% interval. None where undefined or withheld."""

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


def _has_enough(ranking: Ranking, units: Indices) -> bool:
    """These metrics set right predictions against wrong ones, so each kind needs its units."""
    right, ranked = ranking.correct > 0, units[ranking.order]
    return min(effective_units(ranked[right]), effective_units(ranked[~right])) >= _FEWEST_UNITS


def _spreads(before: Ranking, after: Ranking, units: Indices, rng: np.random.Generator) -> dict[str, float]:
    """The standard error of each metric's change. That of very many units is scaled from a sample's."""
    count, share = units.max() + 1, 1.0
    if count > _MOST_UNITS:
        kept, share = rng.permutation(count)[units] < _MOST_UNITS, _MOST_UNITS / count
        before, after, count = before.among(kept), after.among(kept), _MOST_UNITS
        units = np.unique(units[kept], return_inverse=True)[1]
    if not _has_enough(before, units) or not _has_enough(after, units):
        return {}
    changes = []
    for _ in range(np.clip(_DRAWN_ROWS // len(units), _FEWEST_DRAWS, _MOST_DRAWS)):
        counts = np.bincount(rng.integers(count, size=count), minlength=count)[units]
        old, new = _values(before.curve(counts)), _values(after.curve(counts))
        changes.append({name: new[name] - old[name] for name in old})
    return {name: float(np.std([one[name] for one in changes], ddof=1)) * share**0.5 for name in changes[0]}


def paired_differences(
    before: Ranking, after: Ranking, units: Indices, *, redundancy: float = 1, seed: int = 0
) -> dict[str, Difference]:
    """Rows that share a unit, such as the frames of one video, are drawn together. Too few units get no interval."""
    spreads = _spreads(before, after, np.unique(units, return_inverse=True)[1], np.random.default_rng(seed))
    old, new = _values(before.curve()), _values(after.curve())
    result = {}
    for name in old:
        change, reach = new[name] - old[name], _QUANTILE * redundancy**0.5 * spreads.get(name, np.nan)
        figures = (old[name], new[name], change, change - reach, change + reach)
        result[name] = Difference(*(None if np.isnan(figure) else float(figure) for figure in figures))
    return result
