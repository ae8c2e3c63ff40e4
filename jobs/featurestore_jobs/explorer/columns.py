"""A view's columns as the page needs them: to sort by, and in parts that `--where` can name."""

from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from featurestore.tables.table import as_numbers
from featurestore.vectors import Floats, Indices, top
from featurestore.view.categories import Categories
from featurestore.view.view import Cells, View
from featurestore.view.where import CLASS_COLUMNS, Condition, one_spelling

_RANGES = 8
_FEW_NUMBERS = 20
_MOST_VALUES = 20_000
_COLUMNS_KEPT = 12


@dataclass(frozen=True)
class Parts:
    """Each row's part, as a place in `names` and `conditions`, or -1. The parts of numbers are `ordered` ranges."""

    names: list[str]
    conditions: list[list[Condition]]
    codes: Indices
    ordered: bool = False


def _numbers(cells: Cells) -> Floats | None:
    """A dataset's columns are all text, so this goes by what the cells say."""
    if pa.types.is_boolean(cells.type):
        return np.asarray(cells.cast(pa.float64()))
    if pa.types.is_string(cells.type) and np.isnan(as_numbers(cells.drop_null()[:100])).any():
        return None
    numbers = as_numbers(cells)
    return None if pa.types.is_string(cells.type) and np.isnan(numbers).sum() > cells.null_count else numbers


def _ranges(name: str, cells: Cells, numbers: Floats) -> Parts:
    """About equally full, with cuts as short as still keeps them apart."""
    quantiles = np.quantile(numbers[np.isfinite(numbers)], np.arange(1, _RANGES) / _RANGES)
    for digits in range(2, 8):
        rounded = np.unique([float(f"{value:.{digits}g}") for value in quantiles])
        if len(rounded) == len(np.unique(quantiles)):
            break
    cuts = [np.format_float_positional(value, trim="-") for value in rounded]
    stored = rounded.astype(np.float32 if cells.type == pa.float32() else float)
    codes = np.where(np.isnan(numbers), -1, np.searchsorted(stored, numbers, side="right"))
    names = [f"below {cuts[0]}", *(f"{low} to {high}" for low, high in pairwise(cuts)), f"from {cuts[-1]}"]
    above = [[], *([Condition(name, ">=", cut)] for cut in cuts)]
    below = [*([Condition(name, "<", cut)] for cut in cuts), []]
    return Parts(names, [low + high for low, high in zip(above, below, strict=True)], codes, ordered=True)


def _values(name: str, cells: Cells) -> Parts:
    counted = pc.value_counts(cells.drop_null())
    if len(counted) > _MOST_VALUES:
        common = counted.field("values").take(top(np.asarray(counted.field("counts"), float), _MOST_VALUES))
        groups = Categories.of(pc.if_else(pc.is_in(cells, common), cells, None))
    else:
        groups = Categories.of(cells)
    groups = groups if name in CLASS_COLUMNS else one_spelling(groups)
    return Parts(groups.names, [[Condition(name, "=", value)] for value in groups.names], groups.codes)


class Columns:
    def __init__(self, view: View) -> None:
        self._view = view
        self.names = list(dict.fromkeys([*view.own_columns, *(() if view.unmeasured else view.dataset.measures)]))
        self.parts = lru_cache(_COLUMNS_KEPT)(self._parts)
        self.order = lru_cache(_COLUMNS_KEPT)(self._order)

    def _parts(self, name: str) -> Parts:
        """Empty cells are the last part."""
        cells = self._view.column(name)
        numbers = None if name in CLASS_COLUMNS else _numbers(cells)
        if numbers is not None and len(np.unique(numbers[np.isfinite(numbers)])) > _FEW_NUMBERS:
            parts = _ranges(name, cells, numbers)
        else:
            parts = _values(name, cells)
        codes = np.where(cells.is_null(), len(parts.names), parts.codes).astype(np.int32)
        return Parts([*parts.names, "(empty)"], [*parts.conditions, [Condition(name, "=", "")]], codes, parts.ordered)

    def _order(self, name: str, descending: bool) -> Indices:
        """All rows, with empty cells last, and equal ones in the dataset's order."""
        cells = self._view.column(name)
        numbers = _numbers(cells)
        keys = cells if numbers is None else pa.array(numbers, from_pandas=True)
        return np.asarray(pc.array_sort_indices(keys, order="descending" if descending else "ascending"), np.int32)
