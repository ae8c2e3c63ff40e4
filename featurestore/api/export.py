"""`export` and `read`: a dataset's vectors, for use elsewhere."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa

from featurestore.errors import FeaturestoreError, listing
from featurestore.notices import with_notices
from featurestore.plumbing.text import PathLike
from featurestore.results import Result
from featurestore.store.datasets import Dataset, load
from featurestore.store.rows import places_in
from featurestore.store.store import StoreLike, as_store
from featurestore.tables.export_samples import Sample, sample_export
from featurestore.tables.exports import EXPORT_SUFFIXES, write_vectors
from featurestore.tables.outputs import refuse_to_overwrite, replaced_file
from featurestore.tables.roles import ColumnsLike, Roles
from featurestore.tables.table import as_text
from featurestore.vectors import Vectors, blocks, held, widen
from featurestore.view.view import View, open_view
from featurestore.view.where import Where, narrow, where_files

_READ_VALUES = 1 << 26
_VERSIONS_TRIED = 50


@dataclass(frozen=True)
class Exported(Result):
    rows: int
    out: str


@dataclass(frozen=True)
class Rows(Result):
    """Unit vectors in float32, and a table with each one's id and columns."""

    vectors: Vectors = field(repr=False)
    table: pa.Table = field(repr=False)


def read(store: StoreLike, name: str, *, where: Where = None, column: ColumnsLike = None) -> Rows:
    view = narrow(open_view(as_store(store), name), where, Roles.of(column))
    return Rows(widen(view.vectors), view.table)


def _holds(dataset: Dataset, sample: Sample) -> bool:
    places = places_in(pa.chunked_array([sample.columns["id"]]), dataset.ids)
    if (places < 0).any() or not np.array_equal(dataset.vectors(places[: len(sample.vectors)]), sample.vectors):
        return False
    return all(
        as_text(dataset.table[name].take(places)).fill_null("") == cells for name, cells in sample.columns.items()
    )


def _check_replaceable(file: Path, dataset: Dataset) -> None:
    """Only a file that one of the dataset's versions could have written holds nothing of its own."""
    sample = sample_export(file)
    if sample and sample.others:
        refuse_to_overwrite(file, f"also holds {listing(sorted(sample.others))}")
    if not sample or "id" not in sample.columns:
        refuse_to_overwrite(file, "is a store or holds other data")
    history = dataset.store.versions.history(dataset.version.dataset, lenient=True)
    versions = [dataset.version, *history.live()[:_VERSIONS_TRIED]]
    fitting = [version for version in versions if set(sample.columns) <= {"id", *version.content.user_columns}]
    for version in fitting:
        with suppress(FeaturestoreError):
            if _holds(dataset if version is dataset.version else load(dataset.store, version.reference), sample):
                return
    refuse_to_overwrite(file, f"holds rows, cells or vectors that {dataset.version.dataset} doesn't")


def _blocks(view: View) -> Iterator[tuple[slice, Vectors]]:
    """In row order."""
    step = _READ_VALUES // view.vectors.shape[1]
    for start in range(0, len(view), step):
        done = start
        for _, block in blocks(held(view.vectors[start : start + step])):
            yield slice(done, done + len(block)), block
            done += len(block)


@with_notices
def export(store: StoreLike, name: str, out: PathLike, *, where: Where = None, column: ColumnsLike = None) -> Exported:
    """Ids, vectors and columns in row order."""
    replaced = replaced_file(out, EXPORT_SUFFIXES, where_files(where))
    view = narrow(open_view(as_store(store), name), where, Roles.of(column))
    if replaced:
        _check_replaceable(replaced, view.dataset)
    write_vectors(out, view.table, _blocks(view), view.store.declared.width)
    return Exported(len(view), str(out))
