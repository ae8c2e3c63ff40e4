"""Tables that users open elsewhere. Text stays text there, and a file is never left half-written."""

import os
from collections.abc import Collection
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from featurestore.errors import FeaturestoreError, UsageError
from featurestore.files import atomic
from featurestore.files.tables import FORMULA
from featurestore.files.text import PathLike

REPORT_SUFFIXES = (".html", ".htm")
TABLE_SUFFIXES = (".csv", ".tsv", ".parquet")


def check_output(path: PathLike | None, suffixes: Collection[str], *inputs: object) -> None:
    """Refuse, before any work is done, a name of the wrong kind or one that would overwrite an input."""
    if path is None:
        return
    file = Path(path).expanduser()
    if file.suffix.lower() not in suffixes:
        raise UsageError(f"{path} must end in {' or '.join(suffixes)}.")
    for given in inputs:
        if isinstance(given, str | os.PathLike) and Path(given).expanduser().resolve() == file.resolve():
            raise FeaturestoreError(f"{path} is also an input, and would be overwritten. Choose another name.")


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
