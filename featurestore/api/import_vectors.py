"""`import`: vectors that come from elsewhere."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from featurestore.encoders.identity import Profile
from featurestore.errors import FeaturestoreError, UsageError
from featurestore.keys import Keys, as_keys, is_first, join, key_of
from featurestore.notices import with_notices
from featurestore.plumbing.text import PathLike, read_text
from featurestore.results import Result
from featurestore.store.cache import Cache
from featurestore.store.encoder_choice import check_choice_fits, completed, get_encoder, is_renamed
from featurestore.store.inheritance import BLANK, Draft
from featurestore.store.publishing import Policy, followed, publish
from featurestore.store.records import check_name
from featurestore.store.rows import key_column
from featurestore.store.segments import SEGMENT_ROWS
from featurestore.store.store import Store, StoreLike, as_store
from featurestore.tables.class_columns import with_one_hot_label
from featurestore.tables.ids import joined_columns
from featurestore.tables.reader import TableLike, read_table
from featurestore.tables.roles import ColumnsLike, Roles
from featurestore.tables.table import Table
from featurestore.tables.vector_files import VectorFile, VectorsSource, read_vectors
from featurestore.vectors import Vectors, blocks, unit, usable

_ROWS_AT_ONCE = 256
"""So few stay in the CPU's cache from one step of the arithmetic to the next."""


@dataclass(frozen=True)
class Imported(Result):
    name: str
    version: str
    rows: int
    added: int
    changed: int
    removed: int


def _batches(file: VectorFile) -> Iterator[tuple[int, Vectors]]:
    """A segment's worth of rows at a time, each batch with its first row's number.

    They are float32, in which a wider number may be infinite or zero, or else float16, which `blocks` widens quicker.
    """
    start = 0
    for piece in file.pieces:
        dtype: type[np.floating] = np.float16 if piece.dtype == np.float16 else np.float32
        for at in range(0, len(piece), SEGMENT_ROWS):
            with np.errstate(over="ignore"):
                batch = np.ascontiguousarray(piece[at : at + SEGMENT_ROWS], dtype=dtype)
            yield start + at, batch
        start += len(piece)


def _given_ids(ids: PathLike | Sequence[str], count: int) -> pa.Array:
    if isinstance(ids, str | os.PathLike):
        source, cells = str(ids), read_text(ids).strip().split("\n")
    else:
        source, cells = "`ids`", list(map(str, ids))
    if len(cells) != count:
        raise FeaturestoreError(f"{source} has {len(cells):,} lines for {count:,} vectors. Give one id a line.")
    return pa.array(cells)


def _checked_keys(given: VectorFile, table: Table, ids: pa.Array) -> Keys:
    """The keys of the vectors' float32 bytes. `table` is the file's own, by which an unusable row is named."""
    parts = []
    for start, batch in _batches(given):
        good = usable(batch)
        if not good.all():
            row = start + int(good.argmin())
            table.fail(row, f"the vector of {ids[row]} is zero or not finite. Fix or delete it.")
        parts += [as_keys(map(key_of, block)) for _, block in blocks(batch, most=_ROWS_AT_ONCE)]
    return join(parts)


def _unit_rows(vectors: Vectors, dtype: str) -> Vectors:
    scaled = np.empty(vectors.shape, dtype)
    for rows, block in blocks(vectors, most=_ROWS_AT_ONCE):
        largest = np.abs(block).max(axis=1, keepdims=True)  # Without this, squares could overflow or vanish.
        scaled[rows] = unit(block / largest)
    return scaled


def _add_vectors(cache: Cache, given: VectorFile, keys: Keys) -> None:
    new = cache.lacks(keys) & is_first(keys)
    for start, batch in _batches(given):
        rows = slice(start, start + len(batch))
        cache.add(keys[rows][new[rows]], _unit_rows(batch[new[rows]], cache.dtype))


def _loads_as_the_stores(store: Store, choice: Profile) -> bool:
    with suppress(FeaturestoreError):
        return bool(store.identity() and get_encoder(store, choice))
    return False


def _check_model(store: Store, choice: Profile, width: int) -> None:
    """Without torch, only names can be compared. With it, another name for the same weights passes."""
    if not store.declaration():
        store.bind(replace(completed(store, choice), width=width), "the vectors")
    check_choice_fits(store, choice)
    if is_renamed(store, choice) and not _loads_as_the_stores(store, choice):
        store.check_encoder(choice, str(choice.model))
    if width != store.declared.width:
        raise FeaturestoreError(
            f"These vectors have width {width}, but those of {store.declared.model} in {store.address} have "
            f"{store.declared.width}. Import them into a store of their own."
        )


@with_notices
def import_vectors(
    store: StoreLike,
    file: VectorsSource,
    *,
    name: str,
    model: str | None = None,
    precision: str | None = None,
    resize: str | None = None,
    ids: PathLike | Sequence[str] | None = None,
    labels: TableLike | None = None,
    column: ColumnsLike = None,
    append: bool = False,
    id_prefix: str = "",
    keep_labels: bool = False,
    force: bool = False,
) -> Imported:
    """Vectors are scaled to unit length. Ids are the file's, or the lines of `ids`, or else row numbers."""
    store, choice = as_store(store, new=True), Profile(model, precision, resize)
    check_name(name, "dataset")
    check_choice_fits(store, choice)
    store.check_vacant()
    if not model and not store.declaration():
        raise UsageError("A new store needs --model, to say which encoder made these vectors.")
    roles = Roles.of(column)
    given = read_vectors(file)
    file = file if isinstance(file, str | os.PathLike) else "The data"
    widths = {piece.shape[1] for piece in given.pieces}
    if len(widths) > 1:
        raise FeaturestoreError(f"The shards of {file} have different widths: {sorted(widths)}.")
    count, columns = sum(map(len, given.pieces)), dict(given.columns)
    if labels is None:
        names = roles.renamed(list(columns), str(file))
        columns = dict(zip(names, columns.values(), strict=True))
    if ids is not None:
        columns["id"] = _given_ids(ids, count)
    elif "id" not in columns and append and not id_prefix:
        raise UsageError(
            f"{file} has no ids, and row numbers would replace the dataset's rows. Give --ids FILE or --id-prefix TEXT."
        )
    table = Table(str(file), pa.table({"id": np.arange(count)} | columns), np.arange(count))
    row_ids = table.texts("id", required=True, trim=False)
    table.check_distinct(row_ids)
    columns = {own: table.texts(own).fill_null(BLANK) for own in columns if own != "id"}
    if labels is not None:
        labels_table = with_one_hot_label(read_table(labels, roles=roles), ())
        for own, cells in joined_columns(labels_table, row_ids, sources=lambda: [name]).items():
            columns[own] = pc.coalesce(cells, columns.get(own, cells))
    if id_prefix:
        row_ids = pc.binary_join_element_wise(id_prefix, row_ids, "")

    keys = _checked_keys(given, table, row_ids)
    with store.writing():
        _check_model(store, choice, widths.pop())
        with store.records.leases.writing():
            started = followed(store, name, "imported", append=append)
            _add_vectors(store.cache("imported"), given, keys)
            draft = Draft("imported", pa.table({"id": row_ids, "key": key_column(keys), **columns}))
            change = publish(store, draft, started, Policy(append, force, keep_labels))
    return Imported(name, change.version.id, change.version.content.rows, change.added, change.changed, change.removed)
