"""`versions`, `remove` and `settle`: a dataset's history."""

from dataclasses import dataclass
from datetime import datetime

from featurestore.errors import UsageError
from featurestore.results import Result
from featurestore.store.datasets import load
from featurestore.store.store import StoreLike, as_store
from featurestore.store.versions import Content


@dataclass(frozen=True)
class VersionInfo:
    version: str
    parents: tuple[str, ...]
    created: datetime
    rows: int
    removed: bool
    newest: bool


@dataclass(frozen=True)
class VersionList(Result):
    name: str
    versions: list[VersionInfo]


@dataclass(frozen=True)
class NewVersion(Result):
    name: str
    version: str
    rows: int


def versions(store: StoreLike, name: str) -> VersionList:
    """A dataset's versions, newest first."""
    store = as_store(store)
    if not (history := store.versions.history(name := name.partition("@")[0])).versions:
        store.versions.resolve(name)
    listed = [
        VersionInfo(v.id, v.parents, v.created, v.content.rows, v.removed, v in history.heads)
        for v in reversed(history.oldest_first())
    ]
    return VersionList(name, listed)


def remove(store: StoreLike, name: str) -> NewVersion:
    """Record a dataset's removal. Its earlier versions can be read until a prune."""
    if "@" in name:
        raise UsageError("Only a whole dataset can be removed, so leave out @VERSION.")
    store = as_store(store)
    with store.writing():
        if not (history := store.versions.history(name)).exists:
            store.versions.resolve(name)
        return NewVersion(name, store.versions.commit(name, Content(), history.heads).id, 0)


def settle(store: StoreLike, name: str) -> NewVersion:
    """Make NAME@VERSION the newest version: this ends a conflict, undoes a change, or brings a dataset back."""
    if "@" not in name:
        raise UsageError(f"Name the version to keep, as {name}@VERSION. `featurestore versions` lists them.")
    store = as_store(store)
    with store.writing():
        if not (kept := store.versions.resolve(name, removal=True)).removed:
            dataset = load(store, name)
            dataset.take(dataset.cache.lacks(dataset.keys).nonzero()[0]).vectors()
        version = store.versions.commit(kept.dataset, kept.content, store.versions.history(kept.dataset).heads)
    return NewVersion(kept.dataset, version.id, kept.content.rows)
