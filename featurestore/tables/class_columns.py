"""Tables with a column for each class: of probabilities, as Kaggle's are, or of 0 and 1, as Roboflow's are."""

import re
from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from featurestore.notices import notice
from featurestore.tables.roles import ROLES
from featurestore.tables.table import Table, as_numbers
from featurestore.vectors import Floats

_PREFIX = re.compile(r"(?i)^(p|probs?|proba|probability|score|class|label)[_ :](?=.)")
_SUFFIX = re.compile(r"(?i)(?<=.)[_ ](probs?|proba|probability|score)$")
_SUMMARIES = ("score", "prob", "probability", "conf", "margin")
_SUM_TOLERANCE = 0.05
_MOST_ROWS, _NEARLY_ALL_ROWS = 0.5, 0.9


class ClassColumns(NamedTuple):
    headings: list[str]
    classes: list[str]
    values: Floats


def _fractions(table: Table, column: str) -> Floats | None:
    kind = table.data[column].type
    if pa.types.is_nested(kind) or pa.types.is_binary(kind):
        return None
    values = as_numbers(table.cells(column))
    is_fraction = (values >= 0) & (values <= 1)
    if not is_fraction.any() or np.nanmax(values) > 1:
        return None
    is_empty = np.asarray(table.cells(column).is_null())
    return values if (is_fraction | is_empty).mean() > _NEARLY_ALL_ROWS else None


def _is_graded(values: Floats) -> bool:
    return bool((np.nan_to_num(values) % 1).any())


def _summing_to_one(columns: dict[str, Floats]) -> dict[str, Floats]:
    """All the columns, or else those without flags of 0 and 1, or else also without a summary such as `score`."""
    graded = {name: values for name, values in columns.items() if _is_graded(values)}
    specific = {name: values for name, values in graded.items() if name not in _SUMMARIES}
    tries = [(columns, _NEARLY_ALL_ROWS if graded else _MOST_ROWS), (graded, _MOST_ROWS), (specific, _MOST_ROWS)]
    for chosen, needed in tries:
        sums = np.nansum(list(chosen.values()), axis=0)
        if len(chosen) > 1 and np.mean(np.abs(sums - 1) <= _SUM_TOLERANCE) > needed:
            return chosen
    return {}


def class_columns(table: Table) -> ClassColumns | None:
    """The columns of fractions, if in most rows they sum to 1."""
    found = {name: _fractions(table, name) for name in table.data.column_names if name not in ROLES}
    columns = _summing_to_one({name: values for name, values in found.items() if values is not None})
    if not columns:
        return None
    values = np.column_stack(list(columns.values()))
    classes = [table.spelt.get(name, name) for name in columns]
    for affix in (_PREFIX, _SUFFIX):
        if all(map(affix.search, classes)):
            classes = [affix.sub("", name) for name in classes]
    return ClassColumns(list(columns), classes, values)


def with_one_hot_label(table: Table, known: Collection[str]) -> Table:
    """With a column `label` for columns of 0 and 1. Beside quite other `known` labels, they are mere flags."""
    found = None if "label" in table or not len(table) else class_columns(table)
    if not found or _is_graded(found.values):
        return table
    ones = found.values == 1
    is_foreign = "id" in table.written
    if known and {name.casefold() for name in known}.isdisjoint(found.headings):
        notice(f"The columns of {table.name} are none of the dataset's labels, so they stay columns of 0 and 1.")
        return table
    counts = ones.sum(axis=1)
    if counts.max() > 1:
        notice(f"Row {table.places[counts.argmax()]} of {table.name} has several classes, so it gives no labels.")
        return table
    labels = pa.array(found.classes).take(pa.array(ones.argmax(axis=1), mask=counts == 0))
    data = table.data.drop_columns(found.headings) if is_foreign else table.data
    return replace(table, data=data.append_column("label", labels))
