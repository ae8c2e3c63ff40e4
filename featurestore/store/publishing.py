"""Publishing a dataset's next version: what is inherited, what is counted, and what is refused."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from featurestore import limits
from featurestore.errors import FeaturestoreError
from featurestore.store.rows import keys_of, read_rows, schema, write_rows
from featurestore.store.store import Store
from featurestore.store.versions import Content, Failure, History, Version


@dataclass(frozen=True)
class Draft:
    """Rows to publish, whose vectors are in the cache.

    A cell's value is the first of: the one in `rows`, the one its id had before, the one in `defaults`, and the
    one its bytes had under an id that is now gone. Columns in `dropped` inherit nothing.
    """

    kind: Literal["images", "imported"]
    rows: pa.Table
    failed: Sequence[Failure] = ()
    defaults: Mapping[str, pa.Array] = field(default_factory=dict)
    dropped: Sequence[str] = ()
    layout: str | None = None


@dataclass(frozen=True)
class Change:
    version: Version
    added: int
    changed: int
    removed: int


def _lookup(table: pa.Table, other: pa.Table, by: str = "id") -> pa.ChunkedArray:
    """For each row of `table`, the first row of `other` that has the same value, or null."""
    return pc.index_in(table[by], other[by].combine_chunks())


def _tidy(table: pa.Table) -> pa.Table:
    columns = sorted(name for name in table.column_names[2:] if table[name].null_count < len(table))
    return table.select(["id", "key", *columns]).cast(schema(columns))


def _inherit(old: pa.Table, draft: Draft, *, append: bool) -> pa.Table:
    new, old = draft.rows, old.drop_columns([name for name in draft.dropped if name in old.column_names])
    gone = old[:0] if append else old.filter(pc.is_null(_lookup(old, new)))
    same_id, same_bytes = old.take(_lookup(new, old)), gone.take(_lookup(new, gone, "key"))
    sources = [dict(zip(t.column_names[2:], t.columns[2:], strict=True)) for t in (new, same_id, same_bytes)]
    sources.insert(2, dict(draft.defaults))
    columns = {
        name: pc.coalesce(*(source[name] for source in sources if name in source)) for name in set().union(*sources)
    }
    return pa.table({"id": new["id"], "key": new["key"], **columns})


def _appended(old: pa.Table, new: pa.Table) -> pa.Table:
    """Old rows stay in their places, and new ids follow."""
    replaced = pc.fill_null(_lookup(old, new), -1).to_numpy()
    kept = np.where(replaced < 0, np.arange(len(old)), len(old) + replaced)
    added = len(old) + np.setdiff1d(np.arange(len(new)), replaced)
    return pa.concat_tables([old, new], promote_options="default").take(np.r_[kept, added])


def _changed(old: pa.Table, new: pa.Table) -> int:
    """Of the same ids in the same order, how many differ in their bytes or in a column."""
    differs = np.array(pc.not_equal(old["key"], new["key"]), bool)
    for name in {*old.column_names[2:], *new.column_names[2:]}:
        was, now = (pc.fill_null(t[name], "") if name in t.column_names else "" for t in (old, new))
        differs |= np.array(pc.not_equal(was, now), bool)
    return int(differs.sum())


def _commit(store: Store, name: str, draft: Draft, parents: Sequence[Version], *, adds_only: bool) -> Version:
    table = draft.rows
    limits.check(len(table), limits.TABLE_ROWS, f"Dataset {name}", "rows")
    parts = write_rows(store.records, name, table, present={p for v in parents for p in v.content.parts})
    failed = None
    if draft.failed:
        failures = msgspec.json.encode(sorted(set(draft.failed)))
        failed = store.records.put_blob(f"datasets/{name}/failed", ".json", failures)
    content = Content(draft.kind, len(table), tuple(table.column_names[2:]), parts, failed, draft.layout)
    return store.versions.commit(name, content, parents, adds_only=adds_only)


def _joined(store: Store, name: str) -> History:
    """Where writers only appended, and agree on every id, publish the union of their rows in place of a fork."""
    while (history := store.versions.history(name)).forked:
        first, heads = history.heads[0].content, history.heads
        if not first.kind or any(not v.adds_only or v.content.kind != first.kind for v in history.diverged()):
            break
        union, *others = tables = [read_rows(store.records, head) for head in heads]
        for table in others:
            union = _appended(union, table)
        if not all(_tidy(union.take(_lookup(table, union))).equals(table) for table in tables):
            break
        failed = [failure for head in heads for failure in store.versions.failures(head)]
        _commit(store, name, Draft(first.kind, _tidy(union), failed, layout=first.layout), heads, adds_only=True)
    return history


def followed(store: Store, name: str, kind: str, *, append: bool) -> History:
    """The history that a write would follow, if the write is possible at all."""
    history = _joined(store, name) if append else store.versions.history(name)
    current = history.current()
    if twins := [other for other in store.versions.names() if other != name and other.lower() == name.lower()]:
        raise FeaturestoreError(f"The store has a dataset {twins[0]}, and names may not differ by case alone.")
    if current and append and current.content.kind != kind:
        raise FeaturestoreError(
            f"Dataset {name} can't hold both imported and embedded vectors. Give the new rows another --name."
        )
    return history


def publish(store: Store, name: str, draft: Draft, *, append: bool = False, force: bool = False) -> Change:
    """Make the dataset these rows, or add them to it."""
    history = followed(store, name, draft.kind, append=append)
    current = history.current()
    old = read_rows(store.records, current) if current else schema([]).empty_table()
    old_failed = store.versions.failures(current) if current else []
    table, failed = _inherit(old, draft, append=append), list(draft.failed)
    if append:
        # A file that can't be read any more loses its row, whose vector would be stale.
        unreadable = pa.array([failure.id for failure in failed], pa.string())
        table = _appended(old.filter(pc.invert(pc.is_in(old["id"], unreadable))), table)
        if old_failed:
            tried = {*draft.rows["id"].to_pylist(), *unreadable.to_pylist()}
            failed += [failure for failure in old_failed if failure.id not in tried]
    table = _tidy(table)

    later = _lookup(old, table)
    removed = later.null_count
    changed = _changed(old.filter(pc.is_valid(later)), table.take(later.drop_null()))
    # A row that only moved to another id is not lost.
    lost = _lookup(old.filter(pc.is_null(later)), table, "key").null_count if removed else 0
    if 2 * lost > len(old) and not force:
        raise FeaturestoreError(
            f"Dataset {name} would lose {lost:,} of its {len(old):,} rows, so it is left as it was. "
            "Add --append to keep them, or --force if that is meant."
        )
    if current and current.content.layout == draft.layout and table.equals(old) and sorted(failed) == old_failed:
        version = current
    else:
        final = Draft(draft.kind, table, failed, layout=draft.layout)
        version = _commit(store, name, final, history.heads, adds_only=append and not changed and not removed)
    if append:
        _joined(store, name)
    if store.cache(draft.kind).lacks(keys_of(draft.rows)).any():
        raise FeaturestoreError(f"A prune took vectors of {name} while it was written. Run the command again.")
    return Change(version, len(table) - len(old) + removed, changed, removed)
