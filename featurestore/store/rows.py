"""A version's rows, as Parquet parts: `id`, `key`, and columns of text.

Parts end where the keys say so, not at fixed counts. A change thus rewrites only the parts that it touches, and
versions share the rest.
"""

from collections.abc import Collection, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from featurestore import limits
from featurestore.errors import DamagedError
from featurestore.store.keys import KEY_BYTES, Keys, as_keys, join
from featurestore.store.records import Records, checksum
from featurestore.store.versions import Version

KEY_TYPE = pa.binary(KEY_BYTES)
_FEWEST_ROWS, _USUAL_ROWS, _MOST_ROWS = 1024, 8192, 65_536


def schema(columns: Sequence[str]) -> pa.Schema:
    return pa.schema([("id", pa.string()), ("key", KEY_TYPE), *((name, pa.string()) for name in columns)])


def key_column(keys: Keys) -> pa.Array:
    return pa.Array.from_buffers(KEY_TYPE, len(keys), [None, pa.py_buffer(keys.tobytes())])


def keys_of(table: pa.Table) -> Keys:
    return join(
        as_keys([chunk.buffers()[1]])[chunk.offset : chunk.offset + len(chunk)]
        for chunk in table["key"].chunks
        if len(chunk)
    )


def part_path(dataset: str, part: str) -> str:
    return f"datasets/{dataset}/rows/{part}.parquet"


def _spans(keys: Keys) -> Iterator[tuple[int, int]]:
    ends = np.r_[np.flatnonzero(keys.view("<u2")[:: KEY_BYTES // 2] % _USUAL_ROWS == 0) + 1, len(keys)]
    start = 0
    while start < len(keys):
        end = ends[min(np.searchsorted(ends, start + _FEWEST_ROWS), len(ends) - 1)]
        end = min(int(end), start + _MOST_ROWS)
        yield start, end
        start = end


def write_rows(records: Records, dataset: str, table: pa.Table, *, present: Collection[str]) -> tuple[str, ...]:
    """Store the parts that are not `present` already, and name them all."""
    parts = []
    for start, end in _spans(keys_of(table)):
        sink = pa.BufferOutputStream()
        pq.write_table(table.slice(start, end - start).combine_chunks(), sink, compression="zstd")
        data = sink.getvalue().to_pybytes()
        parts.append(checksum(data))
        if parts[-1] not in present:
            records.put_blob(f"datasets/{dataset}/rows", ".parquet", data)
    return tuple(parts)


def read_part(records: Records, version: Version, part: str) -> pa.Table:
    path = part_path(version.dataset, part)
    data = records.blob(path, part)
    try:
        file = pq.ParquetFile(pa.BufferReader(data))
        groups = [file.metadata.row_group(at) for at in range(file.num_row_groups)]
        if file.metadata.num_rows > _MOST_ROWS or sum(g.total_byte_size for g in groups) > limits.TABLE_BYTES:
            raise DamagedError(path, "is larger than anything that a store writes")
        table = file.read(use_threads=False)
        table.validate(full=True)
    except (pa.ArrowException, OSError, ValueError) as error:
        raise DamagedError(path, f"is not a table of rows ({error})") from error
    if table.schema != schema(version.content.columns) or table["id"].null_count or table["key"].null_count:
        raise DamagedError(path, "doesn't have the columns that its version lists")
    return table


def read_rows(records: Records, version: Version) -> pa.Table:
    limits.check(version.content.rows, limits.TABLE_ROWS, version.reference, "rows")
    if len(version.content.parts) > version.content.rows // _FEWEST_ROWS + 1:
        raise DamagedError(version.path, "lists more parts than its rows can fill")
    parts = records.each(lambda part: read_part(records, version, part), version.content.parts)
    table = pa.concat_tables([schema(version.content.columns).empty_table(), *parts])
    if len(table) != version.content.rows:
        raise DamagedError(version.path, "lists another number of rows than its parts hold")
    return table
