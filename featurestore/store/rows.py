"""A version's rows, as Parquet parts: `id`, `key`, and columns of text.

Parts end where the keys say so, not at fixed counts. A change thus rewrites only the parts that it touches, and
versions share the rest.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Literal

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from featurestore import limits
from featurestore.errors import DamagedError
from featurestore.images.failures import Failure
from featurestore.images.scaling import Reading
from featurestore.keys import KEY_BYTES, Keys, as_keys, derived_key, join
from featurestore.plumbing.sealing import HASH, checksum
from featurestore.store.history import DERIVATION, Content, Version, failed_path, part_path
from featurestore.store.records import Records
from featurestore.vectors import Indices, Mask

KEY_TYPE = pa.binary(KEY_BYTES)
_FEWEST_ROWS, _USUAL_ROWS, _MOST_ROWS = 1024, 8192, 65_536
_SMALLEST_PIECE = 64
_MOST_PIECES = (_MOST_ROWS // _SMALLEST_PIECE).bit_length() + 1


def schema(columns: Sequence[str]) -> pa.Schema:
    return pa.schema([("id", pa.string()), ("key", KEY_TYPE), *((name, pa.string()) for name in columns)])


def no_rows() -> pa.Table:
    return schema([]).empty_table()


def user_columns(table: pa.Table) -> list[str]:
    return [name for name in table.column_names if name not in ("id", "key", *DERIVATION)]


def tidy(table: pa.Table) -> pa.Table:
    """With the columns in order, and none that is empty."""
    columns = sorted(name for name in table.column_names[2:] if table[name].null_count < len(table))
    return table.select(["id", "key", *columns]).cast(schema(columns))


def key_column(keys: Keys) -> pa.Array:
    return pa.Array.from_buffers(KEY_TYPE, len(keys), [None, pa.py_buffer(keys.tobytes())])


def keys_of(table: pa.Table) -> Keys:
    return join(
        as_keys([chunk.buffers()[1]])[chunk.offset : chunk.offset + len(chunk)]
        for chunk in table["key"].chunks
        if len(chunk)
    )


def places_in(values: pa.ChunkedArray, among: pa.ChunkedArray) -> Indices:
    """Each value's first place, or -1."""
    return np.array(pc.fill_null(pc.index_in(values, among.combine_chunks()), -1), np.int64)


def pictures_of(table: pa.Table) -> Keys:
    """What each row shows, whichever way it was decoded: a file's bytes, or a box in them."""
    keys = keys_of(table)
    if "FILE" not in table.column_names:
        return keys
    boxes = table["BOX"].to_pylist() if "BOX" in table.column_names else [None] * len(table)
    return as_keys(
        derived_key(bytes.fromhex(file), box=box) if file else key
        for key, file, box in zip(keys.tolist(), table["FILE"].to_pylist(), boxes, strict=True)
    )


def same_rows(table: pa.Table, other: pa.Table) -> tuple[Indices, Mask]:
    """For each row, the row of `other` that has its id or else -1, and whether that shows the same picture."""
    places = places_in(table["id"], other["id"])
    same = places >= 0
    same[same] = pictures_of(table)[same] == pictures_of(other)[places[same]]
    return places, same


def appended(old: pa.Table, new: pa.Table) -> pa.Table:
    """Old rows stay in their places, unless a new one has the id, and new ids follow."""
    replaced = places_in(old["id"], new["id"])
    kept = np.where(replaced < 0, np.arange(len(old)), len(old) + replaced)
    added = len(old) + np.setdiff1d(np.arange(len(new)), replaced)
    return pa.concat_tables([old, new], promote_options="default").take(np.r_[kept, added])


def _spans(keys: Keys) -> Iterator[tuple[int, int]]:
    """The last span is cut by the binary digits of its length, so that appends rewrite each row only a few times."""
    first_bits = keys.view("<u2")[:: KEY_BYTES // 2]
    ends = np.r_[np.flatnonzero(first_bits % _USUAL_ROWS == 0) + 1, len(keys)]
    start = 0
    while True:
        end = ends[min(np.searchsorted(ends, start + _FEWEST_ROWS), len(ends) - 1)]
        end = min(int(end), start + _MOST_ROWS)
        if end == len(keys):
            break
        yield start, end
        start = end
    while start < len(keys):
        left = len(keys) - start
        size = left if left < _SMALLEST_PIECE else 1 << (left.bit_length() - 1)
        yield start, start + size
        start += size


def serialise(
    dataset: str, kind: Literal["images", "imported"], table: pa.Table, failed: Iterable[Failure], layout: str | None
) -> tuple[Content, dict[str, bytes]]:
    """A version's content, and its blobs by path."""
    limits.check(len(table), limits.TABLE_ROWS, f"Dataset {dataset}", "rows")
    parts, blobs, failed_name = [], {}, None
    for start, end in _spans(keys_of(table)):
        sink = pa.BufferOutputStream()
        pq.write_table(table.slice(start, end - start).combine_chunks(), sink, compression="zstd")
        data = sink.getvalue().to_pybytes()
        parts.append(checksum(data))
        blobs[part_path(dataset, parts[-1])] = data
    if failures := sorted(set(failed)):
        data = msgspec.json.encode(failures)
        failed_name = checksum(data)
        blobs[failed_path(dataset, failed_name)] = data
    return Content(kind, len(table), tuple(table.column_names[2:]), tuple(parts), failed_name, layout), blobs


def _are_keys(cells: pa.ChunkedArray) -> bool:
    """Empty cells don't count."""
    return pc.all(pc.match_substring_regex(cells, f"^{HASH}$"), min_count=0).as_py()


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
    if "FILE" in table.column_names and not _are_keys(table["FILE"]):
        raise DamagedError(path, "names a file by something other than its key")
    return table


def read_parts(records: Records, version: Version, parts: Iterable[str]) -> pa.Table:
    tables = records.each(lambda part: read_part(records, version, part), parts)
    return pa.concat_tables([schema(version.content.columns).empty_table(), *tables])


def read_rows(records: Records, version: Version) -> pa.Table:
    limits.check(version.content.rows, limits.TABLE_ROWS, version.reference, "rows")
    if len(version.content.parts) > version.content.rows // _FEWEST_ROWS + _MOST_PIECES:
        raise DamagedError(version.path, "lists more parts than its rows can fill")
    table = read_parts(records, version, version.content.parts)
    if len(table) != version.content.rows:
        raise DamagedError(version.path, "lists another number of rows than its parts hold")
    return table


class PartKeys:
    """The keys in some versions' parts. A part that versions share is read once, and a damaged one is noted."""

    def __init__(self, records: Records, versions: Iterable[Version]) -> None:
        self.keys: dict[str, Keys] = {}
        self.damaged: dict[str, DamagedError] = {}
        parts = {path: (version, part) for version in versions for path, part in version.parts_by_path.items()}

        def read(path: str) -> None:
            try:
                self.keys[path] = keys_of(read_part(records, *parts[path]))
            except DamagedError as error:
                self.damaged[path] = error

        records.each(read, parts)

    def of(self, versions: Iterable[Version]) -> Keys:
        paths = dict.fromkeys(path for version in versions for path in version.part_paths)
        return join(self.keys[path] for path in paths if path in self.keys)

    def having(self, versions: Iterable[Version], chosen: Callable[[Keys], Mask]) -> set[str]:
        """The parts of these versions that hold a chosen key."""
        paths = list(dict.fromkeys(path for v in versions for path in v.part_paths if path in self.keys))
        ends = np.cumsum([len(self.keys[path]) for path in paths])
        rows = np.flatnonzero(chosen(join(self.keys[path] for path in paths)))
        return {paths[at] for at in np.unique(np.searchsorted(ends, rows, side="right"))}


def readings_in(rows: pa.Table) -> list[Reading]:
    """A dataset remembers --range and --bands in its rows."""
    texts = rows["DECODING"].unique().drop_null().to_pylist() if "DECODING" in rows.column_names else []
    return [Reading.parse(text) for text in texts]
