"""`--where`: narrowing a view by conditions on its columns, or by the ids in a table."""

import operator
import os
import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from featurestore.errors import FeaturestoreError, UsageError, suggestion
from featurestore.tables.reader import TableLike, read_table
from featurestore.tables.roles import NO_ROLES, Roles
from featurestore.tables.table import as_numbers, heading
from featurestore.vectors import Mask
from featurestore.view.categories import Categories
from featurestore.view.view import Cells, View

Where = Mapping[str, object] | Sequence[str] | str | TableLike | None
"""Conditions as `--where` takes them, a mapping from columns to their values, or a table of ids."""

_CONDITION = re.compile(r"(.+?)(!=|<=|>=|==|=|<|>)(.*)", re.DOTALL)
_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_TEXT_ORDERS = {"<": pc.less, "<=": pc.less_equal, ">": pc.greater, ">=": pc.greater_equal}
CLASS_COLUMNS = ("id", "label", "prediction")
EXACT_DIGITS = 15
_SUGGESTED_AMONG = 50_000
_DATE = re.compile(r"\d{4}-\d\d")


@dataclass(frozen=True)
class Condition:
    column: str
    relation: str
    value: str

    @property
    def text(self) -> str:
        relation = "==" if self.relation == "=" and self.value.startswith("=") else self.relation
        return f"{self.column}{relation}{self.value}"


def _parse(where: Where) -> tuple[list[Condition], list[Any]]:
    """The conditions, and the tables of ids."""
    if where is None:
        return [], []
    if isinstance(where, Mapping):
        listed = {name: value if isinstance(value, list | tuple | set) else [value] for name, value in where.items()}
        if empty := [name for name, values in listed.items() if not values]:
            raise UsageError(f"`where` has no value for {empty[0]}, so it would select nothing.")
        return [Condition(heading(name), "=", str(value)) for name, values in listed.items() for value in values], []
    if not isinstance(where, str | list | tuple):
        return [], [where]
    conditions, tables = [], []
    for text in [where] if isinstance(where, str) else where:
        if text.startswith("@"):
            tables.append(text[1:])
        elif match := _CONDITION.fullmatch(text):
            conditions.append(Condition(heading(match[1]), match[2].replace("==", "="), match[3].strip()))
        else:
            raise UsageError(f"--where takes COLUMN=VALUE, also with !=, <, <=, > or >=, or else @TABLE; not {text!r}.")
    return conditions, tables


def conditions_of(where: Where) -> list[Condition]:
    return _parse(where)[0]


def where_files(where: Where) -> list[object]:
    return [table for table in _parse(where)[1] if isinstance(table, str | os.PathLike)]


def _number(text: str) -> float:
    return float(as_numbers(pa.array([text]))[0])


def _as_stored(number: float, values: Cells) -> float:
    """0.3 as a float32 is not 0.3 as a float64."""
    return float(np.float32(number)) if values.type == pa.float32() else number


def _equal(values: pa.Array, condition: Condition) -> Mask:
    """Which of a column's distinct values fit. Case and spelling count only between ids, and between classes."""
    value, number = condition.value, _number(condition.value)
    if values.type != pa.string():
        return as_numbers(values) == _as_stored(number, values)
    exact = np.asarray(pc.equal(values, value))
    if exact.any() and condition.column in CLASS_COLUMNS:
        return exact
    forms = pa.array([unicodedata.normalize(form, value) for form in ("NFC", "NFD")])
    composed = np.asarray(pc.is_in(values, forms))
    if condition.column == "id" or (composed.any() and condition.column in CLASS_COLUMNS):
        return composed
    fitting = exact | np.asarray(pc.is_in(pc.utf8_lower(values), pc.utf8_lower(forms)))
    return fitting | (as_numbers(values) == number) if len(value) <= EXACT_DIGITS else fitting


def one_spelling(groups: Categories) -> Categories:
    """As `--where` does, this takes dock and Dock for one value, and 7 and 7.0."""
    first: dict[object, int] = {}
    numbers = as_numbers(pa.array(groups.names, pa.string())).tolist()
    spellings = (
        unicodedata.normalize("NFC", name).lower() if np.isnan(number) or len(name) > EXACT_DIGITS else number
        for name, number in zip(groups.names, numbers, strict=True)
    )
    same = np.array([first.setdefault(spelling, at) for at, spelling in enumerate(spellings)] + [-1])
    return Categories(groups.names, same[groups.codes])


def _ordered(values: pa.Array, condition: Condition) -> Mask:
    number = _number(condition.value)
    if np.isnan(number):
        if values.type == pa.string() and _DATE.match(condition.value) and _DATE.match(values[0].as_py()):
            return np.asarray(_TEXT_ORDERS[condition.relation](values, condition.value))
        raise UsageError(
            f"{condition.relation} in --where compares numbers, or dates such as 2026-01-31; not {condition.value!r}."
        )
    numbers = as_numbers(values)
    if np.isnan(numbers).all():
        raise FeaturestoreError(f"Column {condition.column} has no numbers to compare, but texts such as {values[0]}.")
    return _ORDERS[condition.relation](numbers, _as_stored(number, values))


def meeting(view: View, condition: Condition) -> Mask:
    """An empty cell equals the empty value and no other, and is neither more nor less than any."""
    cells = view.complete_column(condition.column)
    cells = cells.cast(pa.string()) if pa.types.is_boolean(cells.type) else cells
    if not condition.value and condition.relation in ("=", "!="):
        fitting = np.asarray(cells.is_null())
    else:
        values = (cells if condition.column == "id" else pc.unique(cells)).drop_null()
        values = values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values
        if not len(values):
            raise FeaturestoreError(f"Column {condition.column} is empty.")
        fits = _ordered(values, condition) if condition.relation in _ORDERS else _equal(values, condition)
        if not fits.any() and condition.relation not in _ORDERS:
            known = values[:_SUGGESTED_AMONG].cast(pa.string()).to_pylist()
            raise FeaturestoreError(
                f"No row of {view.version.dataset} has {condition.column}={condition.value}. "
                + suggestion(condition.value, known)
            )
        fitting = np.asarray(pc.is_in(cells, values.filter(fits)))
    return ~fitting if condition.relation == "!=" else fitting


def _listed(view: View, source: TableLike, roles: Roles) -> Mask:
    listed = np.zeros(len(view.dataset) + 1, bool)
    listed[view.locate(read_table(source, roles=roles.optional), repeats=True)] = True
    return listed[view.in_dataset()]


def meeting_all(view: View, conditions: Sequence[Condition]) -> Mask:
    """Several values with `=` for one column are alternatives."""
    kept = np.ones(len(view), bool)
    alternatives: dict[str, Mask] = {}
    for condition in conditions:
        fitting = meeting(view, condition)
        if condition.relation == "=":
            alternatives[condition.column] = fitting | alternatives.get(condition.column, False)
        else:
            kept &= fitting
    return np.all([kept, *alternatives.values()], axis=0)


def matching(view: View, where: Where, roles: Roles = NO_ROLES) -> Mask:
    conditions, tables = _parse(where)
    return np.all([meeting_all(view, conditions), *(_listed(view, table, roles) for table in tables)], axis=0)


def narrow(view: View, where: Where, roles: Roles = NO_ROLES) -> View:
    kept = matching(view, where, roles)
    if len(view) and not kept.any():
        raise FeaturestoreError(f"No row of {view.version.dataset} is left to analyse. Loosen --where.")
    return view.filter(kept)
