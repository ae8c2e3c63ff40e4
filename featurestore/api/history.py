"""`versions`, `remove` and `settle`: a dataset's history."""

from dataclasses import dataclass
from datetime import datetime

from featurestore.errors import UsageError
from featurestore.notices import notice, with_notices
from featurestore.results import Result
from featurestore.store.datasets import load
from featurestore.store.history import Content
from featurestore.store.joining import join_appends
from featurestore.store.references import existing_history, removed_error, resolve, undo_advice
from featurestore.store.store import StoreLike, as_store


@dataclass(frozen=True)
class VersionInfo:
    version: str
    parents: tuple[str, ...]
    created: datetime
    rows: int
    removed: bool
    newest: bool
    absent: str | None
    """`withheld` or `lost`, where this store may lack some of the version's data."""


@dataclass(frozen=True)
class VersionList(Result):
    listed = "versions"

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
    name = name.partition("@")[0]
    history = existing_history(store, name)
    listed = [
        VersionInfo(v.id, v.parents, v.created, v.content.rows, v.removed, v in history.heads, v.absent)
        for v in reversed(history.oldest_first())
    ]
    return VersionList(name, listed)


@with_notices
def remove(store: StoreLike, name: str) -> NewVersion:
    """Record a dataset's removal. Its earlier versions can be read until a prune."""
    if "@" in name:
        raise UsageError("Only a whole dataset can be removed, so leave out @VERSION.")
    store = as_store(store)
    with store.writing():
        history = existing_history(store, name)
        if not history.exists:
            raise removed_error(name)
        removal = store.versions.commit(name, Content(), history.heads)
    last = next(head for head in history.heads if not head.removed)
    notice(f"The data of {name} stays until a prune. {undo_advice(store, last)}")
    return NewVersion(name, removal.id, 0)


@with_notices
def settle(store: StoreLike, name: str) -> NewVersion:
    """Make NAME@VERSION the newest version: this ends a conflict, undoes a change, or brings a dataset back."""
    if "@" not in name:
        raise UsageError(f"Name the version to keep, as {name}@VERSION. `featurestore versions` lists them.")
    store = as_store(store)
    with store.writing(), store.records.leases.writing():
        heads = join_appends(store, name.partition("@")[0]).heads
        kept = resolve(store, name, removal=True)
        if not kept.removed:
            load(store, name).check_whole()
        version = store.versions.commit(kept.dataset, kept.content, heads, restores=kept.id)
    for head in heads:
        if head.content != kept.content and not head.removed and not head.stands_for:
            notice(f"{head.reference} is no longer the newest. {undo_advice(store, head)}")
    return NewVersion(kept.dataset, version.id, kept.content.rows)
