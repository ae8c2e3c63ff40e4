"""`export` and `read`: a dataset's vectors, for use elsewhere."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa

from featurestore.errors import FeaturestoreError, listing
from featurestore.files.export_samples import Sample, sample_export
from featurestore.files.exports import EXPORT_SUFFIXES, write_vectors
from featurestore.files.outputs import refuse_to_overwrite, replaced_file
from featurestore.files.text import PathLike
from featurestore.notices import with_notices
from featurestore.results import Result
from featurestore.store.datasets import Dataset, Where, load
from featurestore.store.rows import places_in
from featurestore.store.store import StoreLike, as_store
from featurestore.vectors import Vectors, blocks, widen

_READ_VALUES = 1 << 26
_VERSIONS_TRIED = 50
_ROUNDING = 2e-3


@dataclass(frozen=True)
class Exported(Result):
    rows: int
    out: str


@dataclass(frozen=True)
class Rows(Result):
    """Unit vectors in float32, and a table with each one's id and columns."""

    vectors: Vectors = field(repr=False)
    table: pa.Table = field(repr=False)


def read(store: StoreLike, name: str, *, where: Where = None) -> Rows:
    dataset = load(as_store(store), name).where(where)
    return Rows(widen(dataset.vectors()), dataset.shown_table)


def _holds(dataset: Dataset, sample: Sample) -> bool:
    places = places_in(pa.chunked_array([sample.ids]), dataset.ids)
    if sample.rows > len(dataset) or (places < 0).any():
        return False
    own = widen(dataset.take(places).vectors())
    return own.shape == sample.vectors.shape and np.allclose(own, sample.vectors, atol=_ROUNDING)


def _check_replaceable(file: Path, dataset: Dataset) -> None:
    """Only a file that one of the dataset's versions could have written holds nothing of its own."""
    sample = sample_export(file)
    if not sample:
        refuse_to_overwrite(file, "is a store or holds other data")
    history = dataset.store.versions.history(dataset.version.dataset, lenient=True)
    versions = [dataset.version, *history.live()[:_VERSIONS_TRIED]]
    fitting = [version for version in versions if sample.others <= set(version.content.user_columns)]
    if not fitting:
        others = sample.others - set(dataset.version.content.user_columns)
        refuse_to_overwrite(file, f"also holds {listing(sorted(others))}")
    for version in fitting:
        with suppress(FeaturestoreError):
            if _holds(dataset if version is dataset.version else load(dataset.store, version.reference), sample):
                return
    refuse_to_overwrite(file, f"holds other rows or vectors than {dataset.version.dataset}")


def _blocks(dataset: Dataset) -> Iterator[tuple[slice, Vectors]]:
    step = _READ_VALUES // dataset.store.declared.width
    for start in range(0, len(dataset), step):
        for rows, block in blocks(dataset.take(np.arange(start, min(start + step, len(dataset)))).vectors()):
            yield slice(start + rows.start, start + rows.stop), block


@with_notices
def export(store: StoreLike, name: str, out: PathLike, *, where: Where = None) -> Exported:
    """Ids, vectors and columns in row order."""
    replaced = replaced_file(out, EXPORT_SUFFIXES, [])
    whole = load(as_store(store), name)
    if replaced:
        _check_replaceable(replaced, whole)
    dataset = whole.where(where)
    write_vectors(out, dataset.shown_table, _blocks(dataset), dataset.store.declared.width)
    return Exported(len(dataset), str(out))
