"""Reading a dataset: its rows, a selection of them, and their vectors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from featurestore.errors import FeaturestoreError, UsageError, listing, suggestion
from featurestore.store.cache import Cache, LackingError
from featurestore.store.history import Version
from featurestore.store.keys import Keys
from featurestore.store.origins import Origin, origins
from featurestore.store.references import resolve
from featurestore.store.rows import keys_of, read_rows
from featurestore.store.sealing import MissingError
from featurestore.store.store import Store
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
    def origins(self) -> list[Origin]:
        return origins(self.store.records, self.version.dataset)

    @property
    def sources(self) -> list[str]:
        return [origin.location for origin in self.origins] or [self.version.dataset]

    @cached_property
    def owner(self) -> str:
        """Texts and set-ups that are made for this dataset are marked so, and travel only with it."""
        return self.store.versions.history(self.version.dataset, lenient=True).owner(self.version)

    @property
    def shown_table(self) -> pa.Table:
        """The ids and the user's columns."""
        return self.table.select(["id", *self.version.content.user_columns])

    def ids_at(self, rows: Indices | Sequence[int]) -> list[str]:
        return self.ids.take(np.asarray(rows, np.int64)).to_pylist()

    def take(self, rows: Indices | Sequence[int]) -> "Dataset":
        return replace(self, table=self.table.take(rows))

    def column(self, name: str) -> pa.ChunkedArray:
        known = ["id", *self.version.content.user_columns]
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
    version = resolve(store, reference)
    try:
        return Dataset(store, version, read_rows(store.records, version))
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
