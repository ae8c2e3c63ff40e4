"""How well a confidence tells right predictions from wrong ones.

A correct prediction is the positive class. Equal confidences are one threshold, so row order changes nothing.
"""

from dataclasses import dataclass

import numpy as np

from featurestore.vectors import Floats, Indices, Mask


@dataclass(frozen=True)
class Metrics:
    """Fractions. All are None without labels; AUROC and FPR95 also where every prediction is right, or wrong."""

    accuracy: float | None = None
    auroc: float | None = None
    fpr95: float | None = None
    aurc: float | None = None
    augrc: float | None = None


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

    def metrics(self) -> Metrics:
        """FPR95 is the lowest FPR with TPR ≥ 0.95; ORCA's authors take the nearest point, which can lie below."""
        coverage, risk = self.risk_coverage()
        auroc = fpr95 = None
        if self.right[-1] and self.wrong[-1]:
            fpr, tpr = self.roc()
            auroc = float(np.trapezoid(tpr, fpr))
            fpr95 = float(fpr[np.argmax(tpr >= 0.95)])
        return Metrics(
            accuracy=float(self.right[-1] / (self.right[-1] + self.wrong[-1])),
            auroc=auroc,
            fpr95=fpr95,
            aurc=float(np.trapezoid(risk, coverage)),
            augrc=float(np.trapezoid(risk * coverage, coverage)),
        )


class Ranking:
    """n > 0 predictions, sorted once by confidence. Both arguments have shape (n,)."""

    def __init__(self, confidence: Floats, correct: Mask) -> None:
        self.order = np.argsort(confidence)[::-1]
        ranked = confidence[self.order]
        self.ends = np.r_[np.flatnonzero(ranked[1:] != ranked[:-1]), len(ranked) - 1]
        self._thresholds, self._correct = ranked[self.ends], correct[self.order]

    def curve(self, counts: Indices | None = None) -> Curve:
        """With `counts`, each row stands for that many, as in a bootstrap."""
        if counts is None:
            right = np.cumsum(self._correct.astype(int))[self.ends]
            return Curve(self._thresholds, right, self.ends + 1 - right)
        counts = counts[self.order]
        right, accepted = np.cumsum(counts * self._correct)[self.ends], np.cumsum(counts)[self.ends]
        used = np.diff(accepted, prepend=0) > 0
        return Curve(self._thresholds[used], right[used], (accepted - right)[used])


def metrics(confidence: Floats, correct: Mask) -> Metrics:
    return Ranking(confidence, correct).curve().metrics()
