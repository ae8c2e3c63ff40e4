"""A user's table once it is read: cells as texts or numbers, and errors that name the row."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from featurestore.errors import FeaturestoreError
from featurestore.vectors import Floats, Indices

_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_UNKNOWN = ("nan", "na", "n/a", "#n/a", "null", "none", "-")


@dataclass(frozen=True)
class Table:
    """Columns under lower-case headings. `places` numbers the rows as their author sees them."""

    name: str
    data: pa.Table
    places: Indices | range
    written: Mapping[str, str] = field(default_factory=dict)
    """The author's heading for each column that now has a role's name."""
    spelt: Mapping[str, str] = field(default_factory=dict)
    """Each heading in the author's case."""
    named: frozenset[str] = frozenset()
    """The roles that the user has given to columns."""

    def __len__(self) -> int:
        return len(self.data)

    def __contains__(self, column: str) -> bool:
        return column in self.data.column_names

    def with_role(self, role: str, headings: Sequence[str]) -> "Table":
        """Unless a column has the role, the first of these headings that the table has takes it."""
        found = next((name for name in headings if name in self), None)
        if role in self or not found:
            return self
        return replace(self, data=self.data.rename_columns({found: role}), written={**self.written, role: found})

    def flat(self) -> "Table":
        """Without columns of lists, records or bytes."""
        kept = [one.name for one in self.data.schema if not pa.types.is_nested(one.type) and one.type != pa.binary()]
        return replace(self, data=self.data.select(kept))

    def fail(self, row: int, problem: str) -> NoReturn:
        raise FeaturestoreError(f"{self.name}, row {self.places[row]}: {problem}")

    def texts(self, column: str, *, required: bool = False, trim: bool = True) -> pa.Array:
        """Null where a cell is empty."""
        try:
            cells = as_text(self.data[column])
        except pa.ArrowException:
            raise FeaturestoreError(f"Column {column} of {self.name} holds neither text nor numbers.") from None
        cells = pc.utf8_trim_whitespace(cells) if trim else cells
        blank = pc.or_(pc.equal(cells, ""), pc.utf8_is_space(cells))
        if pc.any(blank).as_py():
            cells = pc.if_else(blank, pa.scalar(None, pa.string()), cells)
        if required and cells.null_count:
            self.fail(pc.index(pc.is_null(cells), True).as_py(), f"{column} is empty. Fill it in or delete the row.")
        return cells

    def numbers(self, column: str, *, required: bool = True) -> Floats:
        """Finite numbers. Unless they are `required`, NaN stands for a cell that is empty or says that it is."""
        values = as_numbers(self.data[column]) if _is_numeric(self.data[column].type) else self._parsed(column)
        if np.isfinite(values).all():
            return values
        cells = self.texts(column, required=required)
        unknown = np.asarray(pc.is_in(pc.utf8_lower(cells), pa.array([None, *_UNKNOWN], pa.string())))
        wrong = ~np.isfinite(values) & (required | ~unknown)
        if wrong.any():
            row = int(wrong.argmax())
            self.fail(row, f"{column} is {cells[row].as_py()[:40]!r}, not a finite number. Fix or delete the row.")
        return values

    def _parsed(self, column: str) -> Floats:
        cells = self.texts(column)
        grouped = pc.match_substring_regex(cells, r"^[+-]?[1-9]\d{0,2},\d{3}$")
        if pc.any(grouped).as_py() and pc.any(pc.match_substring(cells, ".")).as_py():
            row = pc.index(grouped, True).as_py()
            self.fail(row, f"the comma in {column} {cells[row]} may mark decimals or thousands. Use a point.")
        return as_numbers(cells)

    def cells(self, column: str) -> pa.Array:
        """Numbers stay numbers where the format says that they are, and all else is text."""
        cells = self.data[column]
        if pa.types.is_float32(cells.type) or pa.types.is_float64(cells.type):
            return pa.array(cells.to_numpy(), from_pandas=True)
        return self.texts(column)

    def check_distinct(self, ids: pa.Array) -> None:
        first = pc.index_in(ids, ids).to_numpy()
        repeats = np.flatnonzero(first != np.arange(len(ids)))
        if len(repeats):
            row = repeats[0]
            self.fail(row, f"id {ids[row]} is repeated from row {self.places[first[row]]}. Keep one of the two.")


def _is_numeric(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind)


def as_numbers(cells: pa.Array | pa.ChunkedArray) -> Floats:
    """NaN for a cell that is no number. A decimal comma and a percent sign are understood."""
    if _is_numeric(cells.type):
        return np.asarray(cells.cast(pa.float64(), safe=False))
    plain = pc.replace_substring(pc.replace_substring(cells, ",", "."), "−", "-")
    plain = pc.utf8_rtrim(plain, "% \u00a0\u202f")
    values = np.asarray(pc.if_else(pc.match_substring_regex(plain, _NUMBER), plain, None).cast(pa.float64()))
    return np.where(pc.ends_with(cells, "%").fill_null(False), values / 100, values)


def stored_name(column: str) -> str:
    """`key` is the store's own column."""
    return "source_key" if column == "key" else column


def as_text(cells: pa.ChunkedArray | pa.Array) -> pa.Array:
    if isinstance(cells, pa.ChunkedArray):
        cells = cells.chunk(0) if cells.num_chunks == 1 else cells.combine_chunks()
    if pa.types.is_floating(cells.type):
        cells = cells.cast(pa.float64()) if cells.type == pa.float16() else cells
        cells = pc.if_else(pc.is_nan(cells), pa.scalar(None, cells.type), cells)
    return cells.cast(pa.string())


def cells_at(cells: pa.Array | pa.ChunkedArray, rows: Indices) -> pa.Array | pa.ChunkedArray:
    """A row of -1 gives an empty cell."""
    return cells.take(pa.array(rows, mask=rows < 0))


def heading(cell: object) -> str:
    return str(cell).replace("\ufeff", "").strip().casefold()
