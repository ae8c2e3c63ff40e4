"""LBEE, language-based error explainability, implemented from the poster.

The poster leaves open the split's margin, the clustering, the ranking formulas and the pool's size. They are
our reading of it, and each is an option.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from featurestore.analyzers.prototypes import kmeans
from featurestore.errors import FeaturestoreError
from featurestore.vectors import Floats, Indices, Vectors, VectorsLike, top

SELECTORS = ("tops", "pdiff", "setdiff", "fpdiff")
MARGIN = 0.2


class EmptySetError(FeaturestoreError):
    """No image is hard, or none is easy."""


@dataclass(frozen=True)
class Pair:
    """A hard cluster and the easy one nearest to it. Rows come nearest to their prototype first."""

    hard: Vectors
    easy: Vectors
    hard_rows: Indices
    easy_rows: Indices


@dataclass(frozen=True)
class Evaluation:
    """Fractions, or None where undefined. `hr` and `cr` have one value a cluster."""

    tpr: float | None
    ji: float | None
    ahr: float | None
    acr: float | None
    hr: tuple[float | None, ...]
    cr: tuple[float | None, ...]


def split(confidence: Floats, *, margin: float = MARGIN) -> tuple[Indices, Indices]:
    """Hard rows lie more than `margin` standard deviations below the mean, easy rows as far above."""
    mean, reach = confidence.mean(), margin * confidence.std()
    hard, easy = np.flatnonzero(confidence < mean - reach), np.flatnonzero(confidence > mean + reach)
    if not len(hard) or not len(easy):
        raise EmptySetError(
            f"The {'easy' if len(hard) else 'hard'} set is empty, since the values that split the images "
            f"hardly vary around their mean of {mean:.4g}. Split by values that vary, or lower --margin."
        )
    return hard, easy


def pair_clusters(
    images: VectorsLike, hard: Indices, easy: Indices, *, clusters: int = 15, seed: int = 0
) -> list[Pair]:
    """Cluster the hard and the easy rows separately, and match each hard prototype to an easy one."""
    hard_set, easy_set = kmeans(images[hard], clusters, seed=seed), kmeans(images[easy], clusters, seed=seed)
    nearest = (hard_set.prototypes @ easy_set.prototypes.T).argmax(axis=1)
    return [
        Pair(hard_set.prototypes[h], easy_set.prototypes[e], hard[hard_set.members(h)], easy[easy_set.members(e)])
        for h, e in enumerate(nearest)
    ]


def select(
    selector: str, hard: Vectors, easy: Vectors, sentences: Vectors, *, count: int = 3, pool: int = 10
) -> list[int]:
    """The sentences that describe a hard prototype, best first. SetDiff may find fewer than `count`."""
    to_hard, to_easy = sentences @ hard, sentences @ easy
    fit = to_hard if selector in ("tops", "setdiff") else to_hard - to_easy
    among = np.arange(len(sentences)) if selector in ("tops", "pdiff") else top(to_hard, pool)
    if selector == "setdiff":
        among = among[~np.isin(among, top(to_easy, pool))]
    return among[top(fit[among], count)].tolist()


def failure_sentences(relevant: Sequence[Indices], performance: Floats, *, margin: float = MARGIN) -> set[int]:
    """S*: sentences whose relevant rows do worse than the mean by over `margin` standard deviations."""
    bar = performance.mean() - margin * performance.std()
    return {sentence for sentence, rows in enumerate(relevant) if len(rows) and performance[rows].mean() < bar}


def evaluate(
    chosen: Sequence[Sequence[int]], members: Sequence[Indices], relevant: Sequence[Indices], truth: set[int]
) -> Evaluation:
    """Judge each cluster's chosen sentences against S* (`truth`) and against the rows they are true of."""
    found = {sentence for sentences in chosen for sentence in sentences}
    hr = tuple(_mean([sentence in truth for sentence in sentences]) for sentences in chosen)
    cr = tuple(
        _mean([np.isin(rows, relevant[sentence]).mean() for sentence in sentences])
        for sentences, rows in zip(chosen, members, strict=True)
    )
    return Evaluation(
        tpr=len(truth & found) / len(truth) if truth else None,
        ji=len(truth & found) / len(truth | found) if truth | found else None,
        ahr=_mean([value for value in hr if value is not None]),
        acr=_mean([value for value in cr if value is not None]),
        hr=hr,
        cr=cr,
    )


def _mean(values: Sequence[float]) -> float | None:
    return float(np.mean(values)) if values else None
