"""A method's curves and histogram, thinned to what a plot needs."""

from dataclasses import dataclass

import numpy as np

from featurestore.analyzers.metrics import Ranking
from featurestore.scoring.verdicts import Verdict
from featurestore.vectors import Floats, Indices

_POINTS, _BINS, _MOST_ROWS = 300, 20, 200_000
Line = tuple[Floats, Floats]


@dataclass(frozen=True)
class Curves:
    """`counts` has a histogram of the confidence for the `right` and the `wrong` images, or for `all`."""

    roc: Line | None
    risk_coverage: Line | None
    edges: Floats
    counts: dict[str, Indices]


def _thinned(x: Floats, y: Floats) -> Line:
    """Evenly along the line's length."""
    length = np.r_[0, np.cumsum(np.abs(np.diff(x)) + np.abs(np.diff(y)))]
    kept = np.unique(np.searchsorted(length, np.linspace(0, length[-1], _POINTS)))
    return x[kept], y[kept]


def curves(verdict: Verdict) -> Curves:
    outcome, roc, risk_coverage = verdict.judged_by, None, None
    rows = np.flatnonzero(outcome.known)
    if len(rows) > _MOST_ROWS:  # More would draw the same line.
        rows = np.random.default_rng(0).choice(rows, _MOST_ROWS)
    best = outcome.best if len(rows) else None
    if best:
        curve = Ranking(verdict.rank[rows], outcome.values[rows] / best).curve()
        risk_coverage = _thinned(*curve.risk_coverage())
        if not outcome.graded and curve.right[-1] and curve.wrong[-1]:
            roc = _thinned(*curve.roc())
    low, high = float(verdict.confidence.min()), float(verdict.confidence.max())
    edges = np.linspace(low, high if high > low else low + 1, _BINS + 1)
    known = verdict.known
    sets = {"right": verdict.correct == 1, "wrong": verdict.correct == 0} if known.any() else {"all": ~known}
    counts = {kind: np.histogram(verdict.confidence[own], edges)[0] for kind, own in sets.items()}
    return Curves(roc, risk_coverage, edges, counts)
