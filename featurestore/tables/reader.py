"""The one table reader: CSV, TSV, Parquet, JSON Lines and Excel, as people and spreadsheets save them."""

import csv
import io
import json
import math
import os
import re
import warnings
import zipfile
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from featurestore import limits
from featurestore.errors import FeaturestoreError, listing
from featurestore.plumbing.text import PathLike, existing, read_text
from featurestore.tables.roles import ID_HEADINGS, IMAGE_FILE, NO_ROLES, Roles
from featurestore.tables.table import Table, heading
from featurestore.vectors import Indices

TableLike = PathLike | Any
"""A path, or anything that `pyarrow.table` takes: a dict of columns, or a pandas or Polars frame."""

_HEADER_WITHIN = 50
_BATCH_ROWS = 20_000
FORMULA = r"'*[=+\-@\t\r]"
"""Text that a spreadsheet would run. Our CSV files put an apostrophe before it, which reading takes off."""


class _NoHeaderError(FeaturestoreError):
    pass


def _is_header(cells: Sequence[str], keys: Collection[str]) -> bool:
    """A row that names an image is data, even if its label is `id`."""
    return any(heading(cell) in keys for cell in cells) and not any(re.search(IMAGE_FILE, cell) for cell in cells)


def read_table(
    source: TableLike, *, keys: Collection[str] = ("id",), roles: Roles = NO_ROLES, empty: bool = False
) -> Table:
    """Read a table whose header has one of `keys`, or a usual name for the id. Rows above the header, and empty
    rows, are passed over."""
    try:
        table = _read(source, [*keys, *(name for role, name in roles.headings.items() if role in keys)])
    except _NoHeaderError as error:
        try:
            table = _read(source, ID_HEADINGS)
        except _NoHeaderError:
            raise error from None
    names = roles.renamed(table.data.column_names, table.name)
    written = {role: name for role, name in zip(names, table.data.column_names, strict=True) if role != name}
    named = frozenset(role for role, name in roles.headings.items() if name in table)
    table = replace(table, data=table.data.rename_columns(names), written=written, named=named)
    if not any(key in table for key in keys):
        table = table.with_role("id", ID_HEADINGS)
    if not len(table) and not empty:
        raise FeaturestoreError(f"{table.name} has a header but no rows.")
    return table


def _read(source: TableLike, keys: Collection[str]) -> Table:
    if not isinstance(source, str | os.PathLike):
        try:
            return _from_arrow("The table", pa.table(source), keys)
        except (pa.ArrowException, TypeError, ValueError) as error:
            raise FeaturestoreError(f"The table can't be read as columns: {error}") from error
    file = existing(source, most=limits.TABLE_BYTES)
    suffix = file.suffix.lower()
    if suffix in (".parquet", ".pq"):
        return _from_arrow(str(source), read_parquet(file), keys)
    if suffix in (".xlsx", ".xlsm"):
        return _from_workbook(file, keys)
    if suffix in (".xls", ".ods", ".numbers"):
        raise FeaturestoreError(f"{source} is in a format that can't be read. Save it as .xlsx or CSV.")
    text = read_text(file, most=limits.TABLE_BYTES)
    if suffix in (".jsonl", ".ndjson", ".json"):
        return _from_json_lines(str(source), text, keys)
    return _from_delimited(str(source), text, keys)


def read_parquet(file: Path) -> pa.Table:
    import pyarrow.parquet as pq

    try:
        parquet = pq.ParquetFile(file)
        limits.check(parquet.metadata.num_rows, limits.TABLE_ROWS, file, "rows")
        unpacked = sum(parquet.metadata.row_group(at).total_byte_size for at in range(parquet.num_row_groups))
        limits.check(unpacked, limits.ARRAY_BYTES, file, "bytes once unpacked")
        return parquet.read()
    except (pa.ArrowException, OSError, ValueError) as error:
        raise FeaturestoreError(f"{file} can't be read as Parquet: {error}") from error


def _no_header(name: str, keys: Collection[str], seen: Iterable[object]) -> NoReturn:
    found = listing((cell for cell in seen if cell), 8)
    instead = f"it begins with {found}" if found else "it is empty"
    raise _NoHeaderError(
        f"{name} has no column headed {' or '.join(keys)}; {instead}. "
        "Add that heading above the images' ids, or name their column with --column id=HEADING."
    )


def _from_arrow(name: str, data: pa.Table, keys: Collection[str], places: Indices | None = None) -> Table:
    headings = [heading(column) for column in data.column_names]
    if not set(headings) & set(keys):
        _no_header(name, keys, data.column_names)
    if twice := [column for column, count in Counter(headings).items() if column and count > 1]:
        raise FeaturestoreError(f"{name} has two columns headed {twice[0]}. Rename or delete one.")
    spelt = {column: written.strip() for column, written in zip(headings, data.column_names, strict=True)}
    data = data.rename_columns(headings).select([at for at, column in enumerate(headings) if column])
    return Table(name, data, range(1, len(data) + 1) if places is None else places, spelt=spelt)


def _from_rows(name: str, rows: Iterator[tuple[int, Sequence[str]]], keys: Collection[str], *, ragged: bool) -> Table:
    """`rows` begins with the header. Only in a `ragged` source does a short row just mean empty cells."""
    _, header = next(rows)
    header = list(header)
    written = len(header)
    while not header[-1].strip():
        header.pop()
    width = len(header)
    limits.check(width, limits.TABLE_COLUMNS, name, "columns")
    batches, places = [], []
    while batch := list(islice(rows, _BATCH_ROWS)):
        kept = []
        for place, row in batch:
            if not any(map(str.strip, row)) or row == header:
                continue
            if len(row) != width:
                if any(map(str.strip, row[width:])) or (len(row) < width and not ragged):
                    raise FeaturestoreError(
                        f"{name}, row {place}: it has {len(row)} fields, but the header has {written}. "
                        "Give each row all its fields, and put quotes around one that holds the separator."
                    )
                row = [*row[:width], *[""] * (width - len(row))]
            kept.append(row)
            places.append(place)
        limits.check(len(places), limits.TABLE_ROWS, name, "or more rows")
        if kept:
            batches.append([pa.array(column, pa.string()) for column in zip(*kept, strict=True)])
    columns = [pa.chunked_array([batch[at] for batch in batches], pa.string()) for at in range(width)]
    if not ragged:
        columns = [pc.replace_substring_regex(column, f"^'({FORMULA})", r"\1") for column in columns]
    return _from_arrow(name, pa.table(columns, names=header), keys, np.array(places))


def _from_delimited(name: str, text: str, keys: Collection[str]) -> Table:
    lines = io.StringIO(text)
    first = []
    for skipped, line in enumerate(islice(lines, _HEADER_WITHIN)):
        limits.check(len(line), limits.CELL_CHARACTERS, f"Line {skipped + 1} of {name}", "characters")
        first.append(line.strip())
        for delimiter in "\t;,|":
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            if _is_header(cells, keys):
                # A lone heading shows no separator, so nothing may split that column.
                delimiter = delimiter if len(cells) > 1 else "\x1f"
                rows = _delimited_rows(name, chain([line], lines), delimiter, skipped)
                return _from_rows(name, rows, keys, ragged=False)
    _no_header(name, keys, re.split("[\t;,|]", next(filter(None, first), "")))


def _delimited_rows(name: str, lines: Iterable[str], delimiter: str, skipped: int) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    place = skipped + 1
    try:
        for row in reader:
            yield place, row
            place = skipped + reader.line_num + 1
    except csv.Error as error:
        raise FeaturestoreError(f"{name}, row {place}: {error}. Look for a stray or unclosed quote there.") from error


def _cell(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    is_nan = isinstance(value, float) and math.isnan(value)
    return "" if value is None or is_nan else str(value)


def _from_workbook(file: Path, keys: Collection[str]) -> Table:
    import openpyxl

    try:
        with zipfile.ZipFile(file) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
        limits.check(unpacked, limits.WORKBOOK_BYTES, file, "bytes once unpacked")
        with file.open("rb") as stream, warnings.catch_warnings(action="ignore"):
            found, seen = {}, []
            for sheet in openpyxl.load_workbook(stream, read_only=True, data_only=True).worksheets:
                sheet.reset_dimensions()  # Some programs write wrong ones, which would hide rows.
                rows = enumerate(([_cell(value) for value in row] for row in sheet.values), 1)
                for place, row in islice(rows, _HEADER_WITHIN):
                    seen += row
                    if _is_header(row, keys):
                        found[sheet.title] = chain([(place, row)], rows)
                        break
            if len(found) > 1:
                raise FeaturestoreError(f"{file} has a table on several sheets ({listing(found)}). Keep one.")
            if not found:
                _no_header(str(file), keys, seen)
            return _from_rows(str(file), found.popitem()[1], keys, ragged=True)
    except FeaturestoreError:
        raise
    except Exception as error:  # openpyxl passes on the errors of its zip and XML readers.
        raise FeaturestoreError(f"{file} can't be read as an Excel workbook: {error}") from error


def _from_json_lines(name: str, text: str, keys: Collection[str]) -> Table:
    columns: dict[str, list[str]] = {}
    places: list[int] = []
    for place, line in enumerate(io.StringIO(text), 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line)
            # Encoding refuses half a surrogate pair, which JSON allows and Arrow does not.
            cells = {heading(key).encode().decode(): _cell(value).encode().decode() for key, value in record.items()}
        except (ValueError, AttributeError, RecursionError):
            raise FeaturestoreError(
                f'{name}, row {place}: it is not a JSON object. Write one a line, as {{"id": "a.jpg", …}}.'
            ) from None
        for column in cells.keys() - columns.keys():
            columns[column] = [""] * len(places)
        limits.check(len(columns), limits.TABLE_COLUMNS, name, "columns")
        limits.check(len(places) + 1, limits.TABLE_ROWS, name, "or more rows")
        for column, values in columns.items():
            values.append(cells.get(column, ""))
        places.append(place)
    return _from_arrow(name, pa.table(dict(sorted(columns.items()))), keys, np.array(places))
