"""How many of some rows have each value, or each pair of label and prediction, and how they went."""

from dataclasses import dataclass

import numpy as np

from featurestore.scoring.verdicts import Outcome
from featurestore.vectors import Floats, Indices, top
from featurestore_jobs.explorer.columns import Parts

_VALUES_SHOWN = 50
_CLASSES_SHOWN = 20


@dataclass(frozen=True)
class Count:
    name: str
    where: list[str]
    rows: int
    performance: float | None


@dataclass(frozen=True)
class Facet:
    """`more` values have fewer rows than these."""

    values: list[Count]
    more: int


@dataclass(frozen=True)
class Cell:
    rows: int
    right: bool
    where: list[str]


@dataclass(frozen=True)
class Matrix:
    """A row of cells for each label. Labels with few mistakes and rare predictions can leave some rows `unshown`."""

    labels: list[str]
    predictions: list[str]
    cells: list[list[Cell]]
    unshown: int


def _where(parts: Parts, code: int) -> list[str]:
    return [condition.text for condition in parts.conditions[code]]


def facet(parts: Parts, rows: Indices, outcome: Outcome | None) -> Facet:
    rows = rows[parts.codes[rows] >= 0]
    codes, count = parts.codes[rows], len(parts.names)
    sizes = np.bincount(codes, minlength=count)
    means = outcome.means_by(codes, count, rows)[1] if outcome else np.full(count, np.nan)
    shown = [code for code in np.sort(top(sizes.astype(float), _VALUES_SHOWN)).tolist() if sizes[code]]
    values = [Count(parts.names[code], _where(parts, code), int(sizes[code]), float(means[code])) for code in shown]
    return Facet(values, int(np.count_nonzero(sizes)) - len(shown))


def _commonest(codes: Indices, weights: Floats | None, count: int) -> Indices:
    totals = np.bincount(codes, weights, count).astype(float)
    return np.array([code for code in top(totals, _CLASSES_SHOWN) if totals[code]], int)


def matrix(labels: Parts, predictions: Parts, correct: Floats, rows: Indices) -> Matrix:
    """Each label's right prediction has its place on the diagonal, whatever the two are called."""
    rows = rows[~np.isnan(correct[rows]) & (labels.codes[rows] >= 0) & (predictions.codes[rows] >= 0)]
    label, predicted, right = labels.codes[rows], predictions.codes[rows], correct[rows] == 1
    shown = np.sort(_commonest(label, ~right + 1e-9, len(labels.names)))
    width = len(predictions.names)
    kept = np.isin(label, shown)
    pairs = np.searchsorted(shown, label[kept]) * width + predicted[kept]
    sizes, rights = (np.bincount(pairs, own, len(shown) * width).reshape(-1, width) for own in (None, right[kept]))
    diagonal = [int(own.argmax()) for own in rights if own.any()]
    columns = list(dict.fromkeys([*diagonal, *_commonest(predicted[kept], None, width).tolist()]))
    cells = [
        [
            Cell(int(sizes[at, column]), bool(rights[at, column]), _where(labels, code) + _where(predictions, column))
            for column in columns
        ]
        for at, code in enumerate(shown.tolist())
    ]
    names = [labels.names[code] for code in shown]
    return Matrix(names, [predictions.names[code] for code in columns], cells, len(rows) - int(sizes[:, columns].sum()))
