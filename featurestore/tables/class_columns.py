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
    return (
        values
        if is_fraction.any()
        and (is_fraction | np.asarray(table.cells(column).is_null())).mean() > 0.9
        and np.nanmax(values) <= 1
        else None
    )


def class_columns(table: Table) -> ClassColumns | None:
    """The columns of fractions, if in most rows they sum to 1."""
    found = {name: _fractions(table, name) for name in table.data.column_names if name not in ROLES}
    columns = {name: values for name, values in found.items() if values is not None}
    graded = {name: values for name, values in columns.items() if (np.nan_to_num(values) % 1).any()}
    for chosen in (columns, graded, {name: own for name, own in graded.items() if name not in _SUMMARIES}):
        sums = np.nansum(list(chosen.values()), axis=0)
        if len(chosen) > 1 and np.mean(np.abs(sums - 1) <= 0.05) > (0.9 if chosen is columns and graded else 0.5):
            columns = chosen
            break
    else:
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
    if not found or (np.nan_to_num(found.values) % 1).any():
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
