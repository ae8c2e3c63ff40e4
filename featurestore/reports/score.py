"""The report of `score`."""

from typing import TYPE_CHECKING, Any

import numpy as np

from featurestore.analyzers.metrics import Ranking
from featurestore.api.why import reasons
from featurestore.files.text import PathLike
from featurestore.reports.page import write_page
from featurestore.scoring.scoring import Scoring, Verdict
from featurestore.vectors import Floats, top

if TYPE_CHECKING:
    from featurestore.api.score import Scores

_CURVES, _POINTS, _BINS, _CARDS = 5, 300, 20, 24


def _points(x: Floats, y: Floats) -> str:
    """An SVG polyline in the unit square, thinned evenly along its length."""
    length = np.r_[0, np.cumsum(np.abs(np.diff(x)) + np.abs(np.diff(y)))]
    kept = np.unique(np.searchsorted(length, np.linspace(0, length[-1], _POINTS)))
    return " ".join(f"{a:.4f},{b:.4f}" for a, b in zip(x[kept], y[kept], strict=True))


def _histogram(name: str, verdict: Verdict) -> dict[str, Any]:
    low, high = float(verdict.confidence.min()), float(verdict.confidence.max())
    edges = np.linspace(low, high if high > low else low + 1, _BINS + 1)
    sets = (
        {"right": verdict.correct == 1, "wrong": verdict.correct == 0}
        if verdict.known.any()
        else {"all": ~verdict.known}
    )
    counts = {kind: np.histogram(verdict.confidence[rows], edges)[0] for kind, rows in sets.items()}
    peak = 2 * -(-max(int(bins.max()) for bins in counts.values()) // 2)
    ticks = [f"{value:.4g}" for value in edges[:: _BINS // 2]]
    return {"name": name, "ticks": ticks, "peak": peak, "bars": {kind: bins / peak for kind, bins in counts.items()}}


def _card(scoring: Scoring, verdict: Verdict, row: int, k: int) -> dict[str, Any]:
    return {
        "id": scoring.dataset.ids_at([row])[0],
        "label": scoring.labels.at(row),
        "prediction": verdict.predicted.at(row) if verdict.predicted else None,
        "confidence": float(verdict.confidence[row]),
        "why": reasons(scoring, row, k) if scoring.classes else None,
    }


def write_score_report(
    path: PathLike, scores: "Scores", scoring: Scoring, verdicts: dict[str, Verdict], k: int, *, images: PathLike | None
) -> None:
    main = verdicts[scores.method]
    telling = [
        name for name in verdicts if name.partition("@")[0] in ("model", "consensus", "zeroshot-msp", "descclip-msp")
    ]
    shown = list(dict.fromkeys([scores.method, *telling, *reversed(verdicts)]))[:_CURVES]
    curves = {
        n: Ranking(v.rank[v.known], v.correct[v.known] == 1).curve() for n in shown if (v := verdicts[n]).known.any()
    }
    risks = {name: curve.risk_coverage() for name, curve in curves.items()}
    peak = max([0, *(risk.max() for _, risk in risks.values())])
    ceiling = next(level for level in (0.04, 0.1, 0.2, 0.4, 0.6, 0.8, 1) if level >= peak)
    wrong = np.flatnonzero(main.correct == 0)
    rows = wrong[top(main.rank[wrong], _CARDS)] if len(wrong) else top(-main.rank, _CARDS)
    cards = [_card(scoring, main, row, k) for row in rows.tolist()]
    write_page(
        path,
        "score.html",
        scoring.dataset,
        [card["id"] for card in cards],
        images,
        scores=scores,
        roc={name: _points(*curve.roc()) for name, curve in curves.items() if curve.right[-1] and curve.wrong[-1]},
        risk={name: _points(coverage, risk / ceiling) for name, (coverage, risk) in risks.items()},
        risk_ticks=[f"{25 * ceiling * step:g}%" for step in range(5)],
        colours=shown,
        histograms=[_histogram(name, verdicts[name]) for name in shown[:4]],
        cards=cards,
        mistakes=bool(len(wrong)),
    )
