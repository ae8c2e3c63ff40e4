"""How well a confidence tells right predictions from wrong ones.

A correct prediction is the positive class. Equal confidences are one threshold, so row order changes nothing.
"""

from dataclasses import dataclass

import numpy as np

from featurestore.vectors import Floats, Indices, Mask


@dataclass(frozen=True)
class Metrics:
    """Fractions. AUROC and FPR95 are None where every prediction is right, or every one wrong."""

    accuracy: float
    auroc: float | None
    fpr95: float | None
    aurc: float
    augrc: float


@dataclass(frozen=True)
class Curve:
    """Right and wrong predictions accepted at each distinct confidence, highest first."""

    thresholds: Floats
    right: Indices
    wrong: Indices

    def roc(self) -> tuple[Floats, Floats]:
        """False and true positive rates, from (0, 0). Needs a right and a wrong prediction."""
        return np.r_[0, self.wrong] / self.wrong[-1], np.r_[0, self.right] / self.right[-1]

    def risk_coverage(self) -> tuple[Floats, Floats]:
        """The share accepted and the error among the accepted. Coverage 0 repeats the first risk."""
        accepted = self.right + self.wrong
        risk = self.wrong / accepted
        return np.r_[0, accepted] / accepted[-1], np.r_[risk[0], risk]


def curve(confidence: Floats, correct: Mask) -> Curve:
    """Sweep a threshold over n > 0 confidences; both arguments have shape (n,)."""
    order = np.argsort(confidence)[::-1]
    ranked = confidence[order]
    ends = np.r_[np.flatnonzero(ranked[1:] != ranked[:-1]), len(ranked) - 1]
    right = np.cumsum(correct[order])[ends]
    return Curve(ranked[ends], right, ends + 1 - right)


def metrics(confidence: Floats, correct: Mask) -> Metrics:
    """All five metrics. FPR95 is the lowest FPR with TPR ≥ 0.95, never a point just below it."""
    swept = curve(confidence, correct)
    coverage, risk = swept.risk_coverage()
    auroc = fpr95 = None
    if swept.right[-1] and swept.wrong[-1]:
        fpr, tpr = swept.roc()
        auroc = float(np.trapezoid(tpr, fpr))
        fpr95 = float(fpr[np.argmax(tpr >= 0.95)])
    return Metrics(
        accuracy=float(swept.right[-1] / len(correct)),
        auroc=auroc,
        fpr95=fpr95,
        aurc=float(np.trapezoid(risk, coverage)),
        augrc=float(np.trapezoid(risk * coverage, coverage)),
    )
