"""The chance that each label is wrong, from what the other images and a model say."""

from dataclasses import dataclass

import numpy as np

from featurestore.analyzers.class_model import class_evidence, nearest, principal, random_parts, softmax
from featurestore.vectors import Floats, Indices, Vectors, VectorsLike

IS_DOUBTFUL = 0.5
_SHARPENING = 2
_GROSS_NOISE = 0.1
_NOISE_ROUNDS = 20
_FEWEST_OF_A_CLASS = 5
_MOST_NOISE = 0.45
_STRONGEST = 3.0
_FIRST_WEIGHT, _FIRST_NOISE = 0.3, 0.1
_FITTING_ROUNDS = 25
_FITTED_CELLS = 300_000


@dataclass(frozen=True)
class Doubts:
    """`suggested` is the likeliest class other than the label. The doubt is NaN where the label can't be judged.

    `power` is the share of the labels that would be doubted, had they been swapped for another at random.
    """

    doubt: Floats
    suggested: Indices
    power: float = 0.0


def _fitted(witnesses: Floats, labels: Indices, prior: Floats) -> Floats:
    """The witnesses' weights that best explain the labels, if some share of those is drawn at random."""
    from scipy.optimize import minimize  # SciPy takes long to import.

    step = 1 + witnesses[0].size // _FITTED_CELLS
    witnesses, labels = witnesses[:, ::step].astype(float), labels[::step]
    rows = np.arange(len(labels))

    def cost(guess: Floats) -> tuple[float, Floats]:
        weights, noise = guess[:-1], guess[-1]
        chances = softmax(np.tensordot(weights, witnesses, 1) + np.log(prior))
        own = chances[rows, labels]
        seen = (1 - noise) * own + noise * prior[labels]
        pulls = witnesses[:, rows, labels] - np.einsum("wnc,nc->wn", witnesses, chances)
        slopes = np.r_[pulls @ ((1 - noise) * own / seen), ((prior[labels] - own) / seen).sum()]
        return float(-np.log(seen).mean()), -slopes / len(rows)

    bounds = [(0, _STRONGEST)] * len(witnesses) + [(1e-4, _MOST_NOISE)]
    start = [_FIRST_WEIGHT] * len(witnesses) + [_FIRST_NOISE]
    best = minimize(cost, start, jac=True, bounds=bounds, options={"maxiter": _FITTING_ROUNDS}).x
    return best[:-1].astype(np.float32)


def _power(chances: Floats, labels: Indices, prior: Floats, noise: float) -> float:
    doubts = noise * prior / (noise * prior + (1 - noise) * chances) * (1 - chances)
    others = prior * (labels[:, None] != np.arange(len(prior)))
    return float(((others * (doubts > IS_DOUBTFUL)).sum(axis=1) / others.sum(axis=1)).mean())


def _true_classes(images: Vectors, labels: Indices, classes: int, outside: list[Floats]) -> tuple[Floats, float]:
    """Each image's chances of each class, given its label too, and the power. No image is a witness for itself."""
    points, rows = principal(images), np.arange(len(labels))
    neighbours, given = nearest(points), np.eye(classes, dtype=np.float32)[labels]
    prior = (given.sum(axis=0) + 1) / (len(labels) + classes)
    votes = sum(given[column] for column in neighbours.T)
    witnesses = np.stack([class_evidence(points, given), np.log((votes + prior) / prior), *outside])
    # People err most on doubtful images, which makes the fit too timid.
    weights = _SHARPENING * _fitted(witnesses, labels, prior)
    chances = softmax(np.tensordot(weights, witnesses, 1) + np.log(prior))
    own, noise = chances[rows, labels], _MOST_NOISE / 2
    for _ in range(_NOISE_ROUNDS):
        drawn = noise * prior[labels] / (noise * prior[labels] + (1 - noise) * own)
        noise = min(_MOST_NOISE, float(drawn.mean()))
    shares = chances * drawn[:, None]
    shares[rows, labels] += 1 - drawn
    return shares, _power(chances, labels, prior, max(noise, _GROSS_NOISE))


def doubtful_labels(
    images: VectorsLike,
    labels: Indices,
    *,
    prediction: Indices | None = None,
    sureness: Floats | None = None,
) -> Doubts:
    """`prediction` is a model's class or -1, and `sureness` runs from 0 to 1.

    Each witness counts only as far as it explains the labels, so one that knows nothing of them does no harm.
    """
    classes = int(labels.max()) + 1
    doubt, suggested = np.full(len(labels), np.nan), np.full(len(labels), -1, np.int32)
    power = 0.0
    for rows, part in random_parts(images, classes):
        own, outside = labels[rows], []
        if prediction is not None and sureness is not None:
            said = (prediction[rows, None] == np.arange(classes)).astype(np.float32)
            outside += [said, said * sureness[rows, None].astype(np.float32)]
        shares, own_power = _true_classes(part, own, classes, outside)
        power += own_power * len(own) / len(labels)
        shares[np.arange(len(own)), own] = 0
        judged = np.bincount(own)[own] >= _FEWEST_OF_A_CLASS
        doubt[rows[judged]], suggested[rows[judged]] = shares.sum(axis=1)[judged], shares.argmax(axis=1)[judged]
    return Doubts(doubt, suggested, power)
