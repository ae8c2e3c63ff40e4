"""Softmax confidences: MSP, ODIN and DOCTOR, on a user's logits or on a classifier made of texts."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from featurestore.vectors import Floats, Indices, Vectors, VectorsLike, blocks, widen

CONFIDENCES = ("msp", "odin", "doctor")
ODIN_TEMPERATURE = 1000.0


@dataclass(frozen=True)
class Classified:
    """One method's verdict on n images.

    `rank` orders the images as `confidence` does, but keeps apart values that round to a probability of 1.
    """

    prediction: Indices
    confidence: Floats
    rank: Floats


def from_log_odds(prediction: Indices, log_odds: Floats) -> Classified:
    return Classified(prediction, np.exp(-np.logaddexp(0, -log_odds)), log_odds)


def log_odds(logits: Floats, kind: str) -> Floats:
    """log(c / (1 − c)) of each row's confidence c, for logits of shape (n, classes ≥ 2)."""
    rivals = logits.astype(np.float64) / (ODIN_TEMPERATURE if kind == "odin" else 1.0)
    rows, best = np.arange(len(rivals)), rivals.argmax(axis=1)
    rivals -= rivals[rows, best][:, None]
    rivals[rows, best] = -np.inf
    second = rivals.max(axis=1)
    scaled = np.exp(rivals - second[:, None])
    total = scaled.sum(axis=1)
    if kind != "doctor":
        return -second - np.log(total)
    # With s and q the sums of the rivals' odds and of their squares, Σp² = (1 + q) / (1 + s)².
    size, squares = np.exp(second), np.square(scaled).sum(axis=1)
    return np.log1p(size**2 * squares) - second - np.log(2 * total + size * (total**2 - squares))


def softmax_scores(logits: Floats, kind: str = "msp") -> Classified:
    return from_log_odds(logits.argmax(axis=1), log_odds(logits, kind))


def text_classifier(
    images: VectorsLike, texts: Vectors, *, scale: float = 100.0, kinds: Sequence[str] = CONFIDENCES
) -> tuple[Indices, dict[str, Floats]]:
    """Classify by the mean logit of each class's texts, which have shape (classes, texts a class, width).

    Gives the predictions, and the log-odds of each kind of confidence.
    One prompt a class is zero-shot CLIP, several prompts are the ensemble, and concepts are DescCLIP.
    """
    weights = scale * widen(texts).mean(axis=1)
    prediction = np.empty(len(images), np.int32)
    odds: dict[str, Floats] = {kind: np.empty(len(images)) for kind in kinds}
    for rows, block in blocks(images, width=4 * len(weights)):
        logits = block @ weights.T
        prediction[rows] = logits.argmax(axis=1)
        for kind in kinds:
            odds[kind][rows] = log_odds(logits, kind)
    return prediction, odds
