"""What is to be kept by a prune, or sent by a sync. Each kind of record trims itself to that."""

from dataclasses import dataclass

from featurestore.keys import KeyIndex
from featurestore.store.history import History, Version

Kept = dict[str, bytes | None]
"""Objects by path, blobs first. None stands for the object as it is, and bytes for a new one with less in it."""


@dataclass(frozen=True)
class StoreScope:
    datasets: frozenset[str]
    owners: frozenset[str]
    keys: KeyIndex


@dataclass(frozen=True)
class DatasetScope:
    """`keys` are those of `versions`, and `pictured` those that may have thumbnails."""

    history: History
    versions: list[Version]
    keys: KeyIndex
    pictured: KeyIndex
    store: StoreScope
