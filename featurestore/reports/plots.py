"""Curves and histograms, as the templates draw them: in the unit square."""

from dataclasses import dataclass

from featurestore.analyses.curves import Curves
from featurestore.vectors import Floats

_HISTOGRAMS = 4
_RISK_CEILINGS = (0.04, 0.1, 0.2, 0.4, 0.6, 0.8, 1)


@dataclass(frozen=True)
class Histogram:
    name: str
    ticks: list[str]
    peak: int
    bars: dict[str, Floats]


@dataclass(frozen=True)
class ScorePlots:
    """Lines are SVG polylines. A method's colour is its place in `names`."""

    names: list[str]
    roc: dict[str, str]
    risk: dict[str, str]
    risk_ticks: list[str]
    histograms: list[Histogram]


def _points(x: Floats, y: Floats) -> str:
    return " ".join(f"{a:.4f},{b:.4f}" for a, b in zip(x, y, strict=True))


def _histogram(name: str, curves: Curves) -> Histogram:
    highest = max(int(bins.max()) for bins in curves.counts.values())
    peak = max(2, highest + highest % 2)
    ticks = [f"{value:.4g}" for value in curves.edges[:: len(curves.edges) // 2]]
    return Histogram(name, ticks, peak, {kind: bins / peak for kind, bins in curves.counts.items()})


def score_plots(curves: dict[str, Curves]) -> ScorePlots:
    risks = {name: own.risk_coverage for name, own in curves.items() if own.risk_coverage}
    peak = max([0, *(risk.max() for _, risk in risks.values())])
    ceiling = next((level for level in _RISK_CEILINGS if level >= peak), 1)
    return ScorePlots(
        names=list(curves),
        roc={name: _points(*own.roc) for name, own in curves.items() if own.roc},
        risk={name: _points(coverage, risk / ceiling) for name, (coverage, risk) in risks.items()},
        risk_ticks=[f"{25 * ceiling * step:g}%" for step in range(5)],
        histograms=[_histogram(name, own) for name, own in list(curves.items())[:_HISTOGRAMS]],
    )
