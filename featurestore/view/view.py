"""The view: some rows of one dataset version. It is immutable, cheap to narrow, and reads vectors only when asked."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from featurestore.errors import FeaturestoreError, suggestion
from featurestore.keys import Keys, first_places
from featurestore.notices import notice
from featurestore.store.datasets import Dataset, load
from featurestore.store.history import Version
from featurestore.store.store import Store
from featurestore.tables.ids import locate
from featurestore.tables.reader import read_table
from featurestore.tables.table import Table, cells_at, heading
from featurestore.vectors import Indices, Mask, VectorsLike
from featurestore.view.categories import Categories
from featurestore.view.stored_vectors import StoredVectors

HELD_BYTES = 256 << 20
"""Vectors up to this size are read once and held. More are read again, in blocks, for each pass over them."""
_SUGGESTED_AMONG = 5000
_MANY_TIMES = 5
Cells: TypeAlias = pa.Array | pa.ChunkedArray


@dataclass(frozen=True)
class Units:
    """`counted` marks the first row with its bytes. Rows with the same number in `of_row` aren't independent."""

    counted: Mask
    of_row: Indices


@dataclass(frozen=True, eq=False)
class View:
    """`rows` are places in the dataset, or None for all. A `joined` column has a cell for each of those places."""

    dataset: Dataset
    rows: Indices | None = None
    joined: Mapping[str, Callable[[], Cells]] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.dataset) if self.rows is None else len(self.rows)

    @property
    def store(self) -> Store:
        return self.dataset.store

    @property
    def version(self) -> Version:
        return self.dataset.version

    @property
    def whole(self) -> "View":
        return self if self.rows is None else replace(self, rows=None)

    def in_dataset(self, rows: Indices | Sequence[int] | None = None) -> Indices:
        """The dataset's places for these rows, or for all."""
        chosen = np.arange(len(self)) if rows is None else np.asarray(rows, np.int64)
        return chosen if self.rows is None else self.rows[chosen]

    def from_dataset(self, places: Indices) -> Indices:
        """This view's row for each of the dataset's places, or -1. A place of -1 stays so."""
        rows = np.full(len(self.dataset) + 1, -1)
        rows[self.in_dataset()] = np.arange(len(self))
        return rows[places]

    def take(self, rows: Indices | Sequence[int]) -> "View":
        return replace(self, rows=self.in_dataset(rows))

    def filter(self, kept: Mask) -> "View":
        return self if kept.all() else self.take(np.flatnonzero(kept))

    def with_columns(self, columns: Mapping[str, Callable[[], Cells]]) -> "View":
        return replace(self, joined={**self.joined, **columns})

    def with_cells(self, columns: Mapping[str, Callable[[], Cells]]) -> "View":
        """Joins columns that have a cell for each of this view's rows. The dataset's other rows get empty ones."""

        def spread(cells: Callable[[], Cells]) -> Cells:
            rows = self.from_dataset(np.arange(len(self.dataset)))
            return cells_at(cells(), rows)

        return self.with_columns({name: partial(spread, cells) for name, cells in columns.items()})

    def _narrowed(self, cells: Cells) -> Cells:
        return cells if self.rows is None else cells.take(self.rows)

    @cached_property
    def ids(self) -> Cells:
        return self._narrowed(self.dataset.ids)

    def ids_at(self, rows: Indices | Sequence[int]) -> list[str]:
        return self.dataset.ids.take(self.in_dataset(rows)).to_pylist()

    @cached_property
    def keys(self) -> Keys:
        return self.dataset.keys if self.rows is None else self.dataset.keys[self.rows]

    @cached_property
    def vectors(self) -> VectorsLike:
        """In row order and as stored, so float16 in a `fast` store."""
        stored = StoredVectors(self.dataset, self.rows)
        return stored.read() if stored.nbytes <= HELD_BYTES else stored

    @property
    def own_columns(self) -> list[str]:
        """The dataset's columns and those that were joined to it, but not the measures."""
        return list(dict.fromkeys([*self.version.content.user_columns, *self.joined]))

    def column(self, name: str) -> Cells:
        """A joined column, or else the dataset's, or else a measure. Cells are texts or numbers, or null if empty."""
        name = heading(name)
        if name in self.joined:
            return self._narrowed(self.joined[name]())
        if name == "id" or name in self.version.content.user_columns:
            return self._narrowed(self.dataset.table[name])
        if name in self.dataset.measures:
            return self._narrowed(pa.array(self.dataset.measures[name], from_pandas=True))
        known = ["id", *self.own_columns, *self.dataset.measures]
        raise FeaturestoreError(f"Dataset {self.version.dataset} has no column {name}. {suggestion(name, known)}")

    @cached_property
    def unmeasured(self) -> int:
        """How many rows have no measures."""
        first = next(iter(self.dataset.measures.values()), None)
        return len(self) if first is None else int(np.isnan(first[self.in_dataset()]).sum())

    def complete_column(self, name: str) -> Cells:
        """To select or group by. A measure that some rows lack is refused, since they would be passed over unseen."""
        cells = self.column(name)
        if heading(name) not in ("id", *self.own_columns) and self.unmeasured:
            raise FeaturestoreError(
                f"{self.unmeasured:,} of these {len(self):,} images of {self.version.dataset} have no {heading(name)} "
                "yet. Run `embed` again on each of their sources to add it; that encodes nothing."
            )
        return cells

    def categories(self, name: str) -> Categories:
        return Categories.of(self.complete_column(name))

    @cached_property
    def labels(self) -> Categories:
        if "label" in self.own_columns:
            return self.categories("label")
        return Categories([], np.full(len(self), -1, np.int32))

    @property
    def table(self) -> pa.Table:
        """The ids and the dataset's own columns."""
        table = self.dataset.table.select(["id", *self.version.content.user_columns])
        return table if self.rows is None else table.take(self.rows)

    def units(self, group: str | None = None) -> Units:
        """Copies of a picture are one unit, as are the objects of one photo, and the rows of one `group`."""
        units = first_places(self.keys)
        counted = units == np.arange(len(units))
        if "FILE" in self.version.content.columns:
            units = _numbered(Categories.of(self._narrowed(self.dataset.table["FILE"])), units)
        return Units(counted, _numbered(self.categories(group), units) if group else units)

    def is_repeated(self) -> Mask:
        """Which rows have a picture that occurs over and over."""
        first = first_places(self.keys)
        return np.bincount(first)[first] >= _MANY_TIMES

    def locate(self, table: Table, *, repeats: bool = False) -> Indices:
        """For each row of a table, the dataset's place for its id, or -1."""
        return locate(table, self.dataset.ids, repeats=repeats, sources=lambda: self.dataset.sources)

    def locate_listed(self, table: Table) -> Indices:
        """The same for a table that may name an image several times, with a notice of its rows for unknown images."""
        places = self.locate(table, repeats=True)
        if unknown := int((places < 0).sum()):
            notice(f"{table.name} has {unknown:,} rows for unknown images.")
        return places

    def find_row(self, id: str) -> int:
        """An id may be spelt in any way that a table's may."""
        row = pc.index(self.ids, id).as_py()
        if row >= 0:
            return row
        try:
            return int(locate(read_table({"id": [id]}), self.ids)[0])
        except FeaturestoreError:
            near = self.ids.filter(pc.starts_with(self.ids, id[: len(id) // 2], ignore_case=True))
            known = (near if len(near) else self.ids)[:_SUGGESTED_AMONG].to_pylist()
            raise FeaturestoreError(
                f"Dataset {self.version.dataset} has no one image with the id {id}. {suggestion(id, known)}"
            ) from None


def _numbered(groups: Categories, smaller: Indices) -> Indices:
    """A row that is in no group keeps its smaller unit."""
    return np.where(groups.codes < 0, len(groups.names) + smaller, groups.codes)


def open_view(store: Store, reference: str) -> View:
    return View(load(store, reference))
