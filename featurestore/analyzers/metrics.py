"""How well a confidence tells right predictions from wrong ones.

A correct prediction is the positive class. Equal confidences are one threshold, so row order changes nothing.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from featurestore.vectors import Floats, Indices, Mask


@dataclass(frozen=True)
class Metrics:
    """Fractions. All are None without labels; AUROC and FPR95 also where every prediction is right, or wrong.

    `performance` is the mean of a numeric outcome, where there is one.
    """

    accuracy: float | None = None
    auroc: float | None = None
    fpr95: float | None = None
    aurc: float | None = None
    augrc: float | None = None
    performance: float | None = None


def _area(y: Floats, x: Floats) -> float:
    """By trapezoids, with one temporary array where NumPy's function has three."""
    steps = np.diff(x)
    return float(steps @ y[1:] + steps @ y[:-1]) / 2


@dataclass(frozen=True)
class Curve:
    """Right and wrong predictions accepted at each distinct confidence, highest first."""

    thresholds: Floats
    right: Indices | Floats
    wrong: Indices | Floats

    def roc(self) -> tuple[Floats, Floats]:
        """False and true positive rates, from (0, 0). Needs a right and a wrong prediction."""
        return np.r_[0, self.wrong] / self.wrong[-1], np.r_[0, self.right] / self.right[-1]

    def risk_coverage(self) -> tuple[Floats, Floats]:
        """The share accepted and the error among the accepted. Coverage 0 repeats the first risk."""
        accepted = self.right + self.wrong
        risk = self.wrong / accepted
        return np.r_[0, accepted] / accepted[-1], np.r_[risk[0], risk]

    def metrics(self) -> Metrics:
        """FPR95 is the lowest FPR with TPR ≥ 0.95; ORCA's authors take the nearest point, which can lie below."""
        auroc = fpr95 = None
        if self.right[-1] and self.wrong[-1]:
            fpr, tpr = self.roc()
            auroc, fpr95 = _area(tpr, fpr), float(fpr[np.argmax(tpr >= 0.95)])
            del fpr, tpr
        coverage, risk = self.risk_coverage()
        return Metrics(
            accuracy=float(self.right[-1] / (self.right[-1] + self.wrong[-1])),
            auroc=auroc,
            fpr95=fpr95,
            aurc=_area(risk, coverage),
            augrc=_area(risk * coverage, coverage),
        )


class Ranking:
    """n > 0 predictions, sorted once by confidence. Both arguments have shape (n,).

    `correct` may also be a degree, from 0 to 1.
    """

    def __init__(self, confidence: Floats, correct: Mask | Floats) -> None:
        self.order = np.argsort(confidence)[::-1]
        ranked = confidence[self.order]
        self.ends = np.r_[np.flatnonzero(ranked[1:] != ranked[:-1]), len(ranked) - 1]
        self._thresholds = ranked[self.ends]
        self.correct: NDArray[Any] = correct[self.order]

    def among(self, kept: Mask) -> "Ranking":
        """Of only these predictions."""
        confidence, correct = np.empty(len(kept)), np.empty_like(self.correct)
        confidence[self.order], correct[self.order] = (
            self._thresholds.repeat(np.diff(self.ends, prepend=-1)),
            self.correct,
        )
        return Ranking(confidence[kept], correct[kept])

    def curve(self, counts: Indices | None = None) -> Curve:
        """With `counts`, each row stands for that many, as in a bootstrap."""
        if counts is None:
            right = np.cumsum(self.correct)[self.ends]
            return Curve(self._thresholds, right, self.ends + 1 - right)
        counts = counts[self.order]
        right, accepted = np.cumsum(counts * self.correct)[self.ends], np.cumsum(counts)[self.ends]
        used = np.diff(accepted, prepend=0) > 0
        return Curve(self._thresholds[used], right[used], (accepted - right)[used])


def metrics(confidence: Floats, correct: Mask) -> Metrics:
    curve = Ranking(confidence, correct).curve()
    return curve.metrics()


def _unequal_pairs(values: Floats) -> float:
    counts = np.unique(values, return_counts=True)[1].astype(float)
    return (len(values) ** 2 - counts @ counts) / 2


def concordance(confidence: Floats, performance: Floats) -> float | None:
    """Of two images that did differently, the chance that the better has more confidence. For 1 and 0, it is AUROC."""
    from scipy.stats import kendalltau  # SciPy takes long to import.

    pairs, ranked = _unequal_pairs(performance), _unequal_pairs(confidence)
    if not pairs or not ranked:
        return 0.5 if pairs else None
    return float(1 + kendalltau(confidence, performance, method="asymptotic").statistic * np.sqrt(ranked / pairs)) / 2


def graded_metrics(confidence: Floats, performance: Floats, best: float | None) -> Metrics:
    """For a numeric outcome. The risk is the share by which it falls short of the `best`, where the scale has one."""
    risks = Ranking(confidence, performance / best).curve().metrics() if best else Metrics()
    return Metrics(auroc=concordance(confidence, performance), aurc=risks.aurc, augrc=risks.augrc)
