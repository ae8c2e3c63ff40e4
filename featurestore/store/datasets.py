"""Reading a dataset: its rows, a selection of them, and their vectors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from featurestore.errors import FeaturestoreError, UsageError, listing, suggestion
from featurestore.store import pictures
from featurestore.store.cache import Cache, LackingError
from featurestore.store.keys import Keys
from featurestore.store.records import MissingError
from featurestore.store.rows import keys_of, read_rows
from featurestore.store.store import Store
from featurestore.store.versions import Version
from featurestore.vectors import Indices, Vectors

Where = Mapping[str, object] | Sequence[str] | str | None


@dataclass(frozen=True)
class Dataset:
    """Some or all rows of one version."""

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
    def sources(self) -> list[str]:
        return pictures.sources(self.store.records, self.version.dataset)

    def ids_at(self, rows: Indices | Sequence[int]) -> list[str]:
        return self.ids.take(np.asarray(rows, np.int64)).to_pylist()

    def take(self, rows: Indices | Sequence[int]) -> "Dataset":
        return replace(self, table=self.table.take(rows))

    def column(self, name: str) -> pa.ChunkedArray:
        known = ["id", *self.version.content.columns]
        matches = [other for other in known if other.casefold() == name.strip().casefold()]
        if not matches:
            raise FeaturestoreError(f"Dataset {self.version.dataset} has no column {name}. {suggestion(name, known)}")
        return self.table[matches[0]]

    def where(self, where: Where) -> "Dataset":
        """Rows that meet `COLUMN=VALUE` conditions. Several values for one column are alternatives."""
        dataset = self
        for name, values in _conditions(where).items():
            known = pc.unique(self.column(name)).drop_null()
            for value in values:
                if known.index(value).as_py() < 0:
                    raise FeaturestoreError(
                        f"No row of {self.version.dataset} has {name}={value}. {suggestion(value, known.to_pylist())}"
                    )
            dataset = replace(self, table=dataset.table.filter(pc.is_in(dataset.column(name), pa.array(values))))
        if not len(dataset):
            raise FeaturestoreError(f"No row of {self.version.dataset} is left to analyse. Loosen --where.")
        return dataset

    def vectors(self) -> Vectors:
        """In row order and as stored, so float16 in a `fast` store."""
        try:
            return self.cache.read(self.keys)
        except LackingError as error:
            raise FeaturestoreError(
                f"{len(error.places):,} rows of {self.version.reference} have no vector in the store "
                f"({listing(self.ids_at(error.places[:6]))}), since a segment is lost or pruned. "
                "Embed, import or sync the dataset again."
            ) from error


def _conditions(where: Where) -> dict[str, list[str]]:
    if isinstance(where, Mapping):
        return {
            name: [str(one) for one in (value if isinstance(value, list | tuple | set) else [value])]
            for name, value in where.items()
        }
    conditions: dict[str, list[str]] = {}
    for condition in [where] if isinstance(where, str) else where or []:
        name, equals, value = condition.partition("=")
        if not equals:
            raise UsageError(f"--where takes COLUMN=VALUE, not {condition!r}.")
        conditions.setdefault(name.strip(), []).append(value.strip())
    return conditions


def load(store: Store, reference: str) -> Dataset:
    version = store.versions.resolve(reference)
    try:
        return Dataset(store, version, read_rows(store.records, version))
    except MissingError:
        if version in store.versions.history(version.dataset).live():
            raise
        raise FeaturestoreError(f"{version.reference} was removed and its rows were pruned.") from None
