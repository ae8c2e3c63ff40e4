"""What a store has of a dataset's pictures already: vectors, measures and thumbnails."""

from typing import NamedTuple

import numpy as np

from featurestore.keys import KeyIndex, Keys, as_keys
from featurestore.store.measures import measured_keys
from featurestore.store.store import Store
from featurestore.store.thumbnails import thumbnail_keys
from featurestore.vectors import Mask


class Lacks(NamedTuple):
    vector: Mask
    measures: Mask
    anything: Mask


class Stock:
    """A thumbnail is lacking only if `thumbnails` are wanted."""

    def __init__(self, store: Store, dataset: str, *, thumbnails: bool) -> None:
        self._cache = store.cache("images") if store.declaration() else None
        self._thumbnails = thumbnails
        self._measured = measured_keys(store.records, dataset) if self._cache else KeyIndex(as_keys([]))
        self.pictured = thumbnail_keys(store.records, dataset) if thumbnails else set()
        if self._cache:
            self._cache.refresh()

    def lacks(self, keys: Keys) -> Lacks:
        vector = ~self._cache.has(keys) if self._cache else np.ones(len(keys), bool)
        measures = ~self._measured.has(keys)
        anything = vector | measures
        if self._thumbnails:
            anything |= np.array([key not in self.pictured for key in keys.tolist()], bool)
        return Lacks(vector, measures, anything)

    def settled(self) -> KeyIndex:
        """The keys that lack nothing."""
        keys = self._measured.keys
        return KeyIndex(keys[~self.lacks(keys).anything])
