"""Ending a fork where writers only appended, and agree on every id."""

from typing import NamedTuple

from featurestore.store.history import History, Version
from featurestore.store.records import Records
from featurestore.store.rows import appended, places_in, read_rows, serialise, tidy
from featurestore.store.store import Store
from featurestore.store.versions import new_version, read_failures


class Joined(NamedTuple):
    version: Version
    blobs: dict[str, bytes]


def union(records: Records, history: History) -> Joined | None:
    """The version with all the heads' rows, and the blobs that only it has. None for a real conflict."""
    heads, first = history.heads, history.heads[0].content
    if not first.kind or any(not v.adds_only or v.content.kind != first.kind for v in history.diverged()):
        return None
    tables = [read_rows(records, head) for head in heads]
    rows = tables[0]
    for table in tables[1:]:
        rows = appended(rows, table)
    if not all(tidy(rows.take(places_in(table["id"], rows["id"]))).equals(table) for table in tables):
        return None
    failed = [failure for head in heads for failure in read_failures(records, head)]
    content, blobs = serialise(history.name, first.kind, tidy(rows), failed, first.layout)
    present = {path for head in heads for path in head.blob_paths}
    version = new_version(history.name, content, heads, adds_only=True)
    return Joined(version, {path: data for path, data in blobs.items() if path not in present})


def join_appends(store: Store, name: str) -> History:
    """Publish the union in place of a fork, for as long as there is one."""
    while True:
        history = store.versions.history(name)
        joined = union(store.records, history) if history.forked else None
        if not joined:
            return history
        with store.records.leases.writing():
            store.records.put_all(joined.blobs)
            store.versions.put(joined.version)
