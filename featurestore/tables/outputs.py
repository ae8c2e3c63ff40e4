"""Files that commands write. None replaces an input, or a file that holds more than the output would."""

import os
import re
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NoReturn

import pyarrow as pa
import pyarrow.compute as pc

from featurestore.errors import FeaturestoreError, UsageError, listing
from featurestore.plumbing import atomic
from featurestore.plumbing.text import PathLike
from featurestore.tables.reader import FORMULA, read_table

TABLE_SUFFIXES = (".csv", ".tsv", ".parquet")
_OWN_PAGE = re.compile(
    rb"""<link rel="icon" href="data:,">.* \xc2\xb7 version [0-9a-f]{16} \xc2\xb7 encoder """, re.DOTALL
)
_HEAD_BYTES = 1 << 16


def refuse_to_overwrite(path: PathLike, cause: str) -> NoReturn:
    raise FeaturestoreError(f"{path} {cause}, and would be overwritten. Choose another name, or delete it first.")


def replaced_file(path: PathLike | None, suffixes: Collection[str], inputs: Iterable[object]) -> Path | None:
    """What an output would replace, if anything. A name of the wrong kind is refused, and so is an input."""
    if path is None:
        return None
    file = Path(path).expanduser()
    if file.suffix.lower() not in suffixes:
        raise UsageError(f"{path} must end in {' or '.join(suffixes)}.")
    if not file.exists():
        return None
    given = [Path(one).expanduser() for one in inputs if isinstance(one, str | os.PathLike)]
    if any(one.exists() and file.samefile(one) for one in given):
        refuse_to_overwrite(path, "is also an input")
    is_empty = not any(file.iterdir()) if file.is_dir() else not file.stat().st_size
    return None if is_empty else file


def _is_one_line(file: Path) -> bool:
    """Such a file has no rows, and is no page."""
    with file.open("rb") as stream:
        head = stream.read(_HEAD_BYTES)
    return len(head) < _HEAD_BYTES and not re.search(rb"[\n\r<\0]", head.strip())


def check_table_output(
    path: PathLike | None,
    inputs: Iterable[object],
    *,
    always: Collection[str],
    sometimes: Collection[str] = (),
    one_of: Collection[str] = (),
    prefix: str | tuple[()] = (),
) -> None:
    """An earlier table may be replaced if it has the command's columns, and others only with the `prefix`."""
    file = replaced_file(path, TABLE_SUFFIXES, inputs)
    if not file or _is_one_line(file):
        return
    try:
        table = read_table(file, empty=True)
    except FeaturestoreError:
        refuse_to_overwrite(file, "holds other data")
    columns = {table.written.get(name, name) for name in table.data.column_names if not name.startswith(prefix)}
    if others := columns - {*always, *sometimes}:
        refuse_to_overwrite(file, f"has other columns ({listing(sorted(others))})")
    if not columns.issuperset(always) or (one_of and columns.isdisjoint(one_of)):
        refuse_to_overwrite(file, "is a table of another kind")


def check_report_output(path: PathLike | None, inputs: Iterable[object]) -> None:
    file = replaced_file(path, (".html", ".htm"), inputs)
    if file and not _is_one_line(file):
        with file.open("rb") as stream:
            if not _OWN_PAGE.search(stream.read(_HEAD_BYTES)):
                refuse_to_overwrite(file, "is not one of featurestore's reports")


def write_table(path: PathLike, table: pa.Table) -> None:
    import pyarrow.csv
    import pyarrow.parquet

    file = Path(path).expanduser()
    with atomic.replacing(file) as draft:
        if file.suffix.lower() == ".parquet":
            pyarrow.parquet.write_table(table, draft)
            return
        inert = [
            pc.replace_substring_regex(column, f"^({FORMULA})", r"'\1") if column.type == pa.string() else column
            for column in table.columns
        ]
        delimiter = "\t" if file.suffix.lower() == ".tsv" else ","
        with draft.open("wb") as stream:
            stream.write(delimiter.join(table.column_names).encode() + b"\n")
            options = pyarrow.csv.WriteOptions(include_header=False, delimiter=delimiter)
            pyarrow.csv.write_csv(pa.table(inert, names=table.column_names), stream, options)
