"""Vectors that stay in the store until they are asked for."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from featurestore.store.datasets import Dataset
from featurestore.vectors import Indices, LazyVectors, Mask, Vectors

_PIECE_VALUES = 1 << 24


class StoredVectors(LazyVectors):
    def __init__(self, dataset: Dataset, rows: Indices | None = None) -> None:
        self._dataset, self._rows = dataset, rows
        self.shape = (len(dataset) if rows is None else len(rows), dataset.cache.width)
        self.dtype = np.dtype(dataset.cache.dtype)

    def _in_dataset(self, rows: slice | Indices | Mask) -> Indices:
        if self._rows is not None:
            return self._rows[rows]
        if isinstance(rows, slice):
            return np.arange(*rows.indices(len(self)))
        return np.flatnonzero(rows) if rows.dtype == bool else np.asarray(rows, np.int64)

    def __getitem__(self, rows: slice | Indices | Mask) -> "StoredVectors":
        return StoredVectors(self._dataset, self._in_dataset(rows))

    def read(self) -> Vectors:
        return self._dataset.vectors(self._rows)

    @cached_property
    def _order(self) -> Indices | None:
        """The rows in the order in which they are stored, so that each chunk is read once. None if it is their own."""
        keys = self._dataset.keys if self._rows is None else self._dataset.keys[self._rows]
        places = self._dataset.cache.places(keys)
        return None if (places[1:] >= places[:-1]).all() else np.argsort(places, kind="stable").astype(np.int32)

    def pieces(self) -> Iterator[tuple[slice | Indices, Vectors]]:
        step = _PIECE_VALUES // self.shape[1]
        for start in range(0, len(self), step):
            span = slice(start, min(start + step, len(self)))
            rows = span if self._order is None else self._order[span]
            yield rows, self[rows].read()
