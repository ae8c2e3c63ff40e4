"""Reading one version of a dataset: its rows, and their vectors."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from featurestore.errors import FeaturestoreError, listing
from featurestore.keys import Keys
from featurestore.plumbing.sealing import MissingError
from featurestore.store.cache import Cache, LackingError
from featurestore.store.history import Version
from featurestore.store.measures import read_measures
from featurestore.store.origins import Origin, origins
from featurestore.store.references import resolve
from featurestore.store.rows import keys_of, read_rows
from featurestore.store.store import Store
from featurestore.store.versions import read_failures
from featurestore.vectors import Floats, Indices, Vectors


@dataclass(frozen=True)
class Dataset:
    store: Store
    version: Version
    table: pa.Table

    def __len__(self) -> int:
        return len(self.table)

    @property
    def ids(self) -> pa.ChunkedArray:
        return self.table["id"]

    @cached_property
    def keys(self) -> Keys:
        return keys_of(self.table)

    @property
    def cache(self) -> Cache:
        return self.store.cache(self.version.content.kind or "images")

    @cached_property
    def origins(self) -> list[Origin]:
        return origins(self.store.records, self.version.dataset)

    @property
    def sources(self) -> list[str]:
        return [origin.location for origin in self.origins] or [self.version.dataset]

    @cached_property
    def owner(self) -> str:
        """Texts and set-ups that are made for this dataset are marked so, and travel only with it."""
        return self.store.versions.history(self.version.dataset, lenient=True).owner(self.version)

    @cached_property
    def measures(self) -> dict[str, Floats]:
        return read_measures(self.store.records, self.version.dataset, self.keys)

    def vectors(self, rows: Indices | None = None) -> Vectors:
        """Those of some rows or of all, as stored."""
        try:
            return self.cache.read(self.keys if rows is None else self.keys[rows])
        except LackingError as error:
            lacking = error.places if rows is None else rows[error.places]
            raise FeaturestoreError(
                f"{len(lacking):,} rows of {self.version.reference} have no vector in the store "
                f"({listing(self.ids.take(lacking[:6]))}), since a segment is lost or pruned. "
                "Embed, import or sync the dataset again."
            ) from error

    def check_whole(self) -> None:
        """Read whatever of the version may be missing, so that the error names it."""
        self.vectors(np.flatnonzero(self.cache.lacks(self.keys)))
        read_failures(self.store.records, self.version)


def _in_one_piece(table: pa.Table) -> pa.Table:
    """Arrow would otherwise join a column's parts each time that some rows are taken."""
    table = table.combine_chunks()
    pa.default_memory_pool().release_unused()
    return table


def load(store: Store, reference: str) -> Dataset:
    version = resolve(store, reference)
    try:
        return Dataset(store, version, _in_one_piece(read_rows(store.records, version)))
    except MissingError:
        if version not in store.versions.history(version.dataset, lenient=True).live():
            raise FeaturestoreError(
                f"{version.reference} was removed, and this store no longer has its rows."
            ) from None
        if version.absent == "withheld":
            raise FeaturestoreError(
                f"The rows of {version.reference} were not copied to this store. Sync again with --history."
            ) from None
        if version.absent == "lost":
            raise FeaturestoreError(f"Some rows of {version.reference} are lost. Sync them from a copy.") from None
        raise
