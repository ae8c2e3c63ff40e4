"""`import`, `export` and `read`: vectors that come from elsewhere, or go there."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from featurestore.encoder import same_name
from featurestore.encoding import Choice, check_choice_fits, completed, get_encoder
from featurestore.errors import FeaturestoreError, UsageError
from featurestore.files.ids import joined_columns
from featurestore.files.outputs import check_output
from featurestore.files.tables import Table, TableLike, read_table
from featurestore.files.text import PathLike, read_text
from featurestore.files.vector_files import EXPORT_SUFFIXES, VectorFile, read_vectors, write_vectors
from featurestore.results import Result
from featurestore.store.datasets import Where, load
from featurestore.store.keys import as_keys, first_places, join, key_of
from featurestore.store.publishing import Draft, followed, publish
from featurestore.store.records import check_name
from featurestore.store.rows import key_column
from featurestore.store.segments import SEGMENT_ROWS
from featurestore.store.store import Declaration, Store, StoreLike, as_store
from featurestore.vectors import Vectors, unit, usable, widen


@dataclass(frozen=True)
class Imported(Result):
    name: str
    version: str
    rows: int
    added: int
    changed: int
    removed: int


@dataclass(frozen=True)
class Exported(Result):
    rows: int
    out: str


@dataclass(frozen=True)
class Rows(Result):
    """Unit vectors in float32, and a table with each one's id and columns."""

    vectors: Vectors = field(repr=False)
    table: pa.Table = field(repr=False)


def _blocks(file: VectorFile) -> Iterator[tuple[int, Vectors]]:
    start = 0
    for piece in file.pieces:
        for at in range(0, len(piece), SEGMENT_ROWS):
            with np.errstate(over="ignore"):
                yield start + at, np.ascontiguousarray(piece[at : at + SEGMENT_ROWS], dtype=np.float32)
        start += len(piece)


def _check_model(store: Store, choice: Choice, width: int) -> None:
    """Without torch, only names can be compared. With it, another name for the same weights passes."""
    if not store.declaration():
        model, precision, resize = completed(store, choice)
        store.declare(Declaration(str(model), precision, width, resize))  # type: ignore[arg-type]
    check_choice_fits(store, choice)
    if choice.model and not same_name(choice.model, store.declared.model):
        try:
            known = bool(store.identity() and get_encoder(store, choice))
        except FeaturestoreError:
            known = False
        if not known:
            store.refuse(choice.model, {"model": (store.declared.model, choice.model)})
    if width != store.declared.width:
        raise FeaturestoreError(
            f"These vectors have width {width}, but those of {store.declared.model} in {store.address} have "
            f"{store.declared.width}. Import them into a store of their own."
        )


def import_vectors(
    store: StoreLike,
    file: PathLike,
    *,
    name: str,
    model: str | None = None,
    precision: str | None = None,
    resize: str | None = None,
    ids: PathLike | None = None,
    labels: TableLike | None = None,
    append: bool = False,
    force: bool = False,
) -> Imported:
    """Vectors are scaled to unit length. Ids are the file's, or the lines of `ids`, or else row numbers."""
    store, choice = as_store(store, new=True), Choice(model, precision, resize)
    check_name(name, "dataset")
    check_choice_fits(store, choice)
    store.check_vacant()
    if not model and not store.declaration():
        raise UsageError("A new store needs --model, to say which encoder made these vectors.")
    given = read_vectors(file)
    if len(widths := {piece.shape[1] for piece in given.pieces}) > 1:
        raise FeaturestoreError(f"The shards of {file} have different widths: {sorted(widths)}.")
    count, columns = sum(map(len, given.pieces)), dict(given.columns)
    if ids:
        columns["id"] = pa.array(read_text(ids).strip().split("\n"))
        if len(columns["id"]) != count:
            raise FeaturestoreError(
                f"{ids} has {len(columns['id']):,} lines for {count:,} vectors. Give one id a line."
            )
    elif "id" not in columns and append:
        raise UsageError(f"{file} has no ids, and row numbers would replace the dataset's rows. Give --ids FILE.")
    table = Table(str(file), pa.table({"id": np.arange(count)} | columns), np.arange(count))
    row_ids = table.texts("id", required=True, trim=False)
    table.check_distinct(row_ids)
    columns = {column: table.texts(column) for column in columns if column != "id"}
    columns |= {} if labels is None else joined_columns(read_table(labels), row_ids)

    parts = []
    for start, block in _blocks(given):
        if not (good := usable(block)).all():
            row = start + int(good.argmin())
            table.fail(row, f"the vector of {row_ids[row]} is zero or not finite. Fix or delete it.")
        parts.append(as_keys(map(key_of, block)))
    keys = join(parts)
    with store.writing():
        _check_model(store, choice, widths.pop())
        followed(store, name, "imported", append=append)
        cache = store.cache("imported")
        new = cache.lacks(keys) & (first_places(keys) == np.arange(count))
        for start, block in _blocks(given):
            rows = slice(start, start + len(block))
            block = block[new[rows]]
            cache.add(keys[rows][new[rows]], unit(block / np.abs(block).max(axis=1, keepdims=True)))
        draft = Draft("imported", pa.table({"id": row_ids, "key": key_column(keys), **columns}))
        change = publish(store, name, draft, append=append, force=force)
    return Imported(name, change.version.id, change.version.content.rows, change.added, change.changed, change.removed)


def read(store: StoreLike, name: str, *, where: Where = None) -> Rows:
    dataset = load(as_store(store), name).where(where)
    return Rows(widen(dataset.vectors()), dataset.table.drop_columns("key"))


def export(store: StoreLike, name: str, out: PathLike, *, where: Where = None) -> Exported:
    """Ids, vectors and columns in row order."""
    check_output(out, EXPORT_SUFFIXES)
    dataset = load(as_store(store), name).where(where)
    write_vectors(out, dataset.vectors(), dataset.table.drop_columns("key"))
    return Exported(len(dataset), str(out))
