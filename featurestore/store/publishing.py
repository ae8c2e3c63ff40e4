"""Publishing a dataset's next version: what is counted, what is refused, and what the user is told."""

from dataclasses import dataclass
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from featurestore.errors import FeaturestoreError, listing
from featurestore.images.failures import Failure
from featurestore.keys import KeyIndex
from featurestore.notices import notice
from featurestore.store.cache import LackingError
from featurestore.store.history import Content, History, Version, failed_path
from featurestore.store.inheritance import Draft, cells_of, differ, earlier_rows, inherit, replaced_rows
from featurestore.store.joining import join_appends
from featurestore.store.records import QUARANTINE
from featurestore.store.references import conflict_notice, undo_advice
from featurestore.store.rows import (
    appended,
    keys_of,
    no_rows,
    pictures_of,
    places_in,
    read_parts,
    read_rows,
    same_rows,
    serialise,
    tidy,
    user_columns,
)
from featurestore.store.store import Store
from featurestore.store.versions import new_version, read_failures


@dataclass(frozen=True)
class Policy:
    """What the user allows. `keep_labels` is their word that a new picture under an old id is an edit of it."""

    append: bool = False
    force: bool = False
    keep_labels: bool = False


@dataclass(frozen=True)
class Change:
    version: Version
    added: int
    changed: int
    removed: int


class _Previous(NamedTuple):
    """The rows that a write starts from. Where some were `lost`, those of the version before stand in for them."""

    rows: pa.Table
    failed: list[Failure]
    lost: frozenset[str] = frozenset()


def followed(store: Store, name: str, kind: str, *, append: bool) -> History:
    """The history that a write would follow, if the write is possible at all."""
    history = join_appends(store, name)
    current = history.current()
    if not history.versions:
        twins = [other for other in store.versions.names() if other != name and other.lower() == name.lower()]
        if twins:
            raise FeaturestoreError(f"The store has a dataset {twins[0]}, and names may not differ by case alone.")
    if current and append and current.content.kind != kind and not current.stands_for:
        raise FeaturestoreError(
            f"Dataset {name} can't hold both imported and embedded vectors. Give the new rows another --name."
        )
    return history


def _lost_blobs(store: Store, version: Version) -> frozenset[str]:
    """Those that `verify --mend` has set aside, and that haven't come back. Other damage is an error."""
    aside = store.objects.list(f"{QUARANTINE}datasets/{version.dataset}/")
    lost = [path for path in version.blob_paths if QUARANTINE + path in aside and not store.records.exists(path)]
    return frozenset([version.path] if version.stands_for else lost)


def readable_rows(store: Store, version: Version) -> pa.Table:
    present = store.objects.list(f"datasets/{version.dataset}/rows/")
    parts = [part for path, part in version.parts_by_path.items() if path in present]
    return read_parts(store.records, version, parts)


def _parents(history: History, version: Version) -> list[Version]:
    known = (history.versions[id] for id in version.parents if id in history.versions)
    return [parent for parent in known if not parent.removed]


def _previous(store: Store, history: History) -> _Previous:
    current = history.current()
    if not current:
        return _Previous(no_rows(), [])
    lost = _lost_blobs(store, current)
    has_failures = failed_path(current.dataset, str(current.content.failed)) not in lost
    failed = read_failures(store.records, current) if has_failures else []
    if lost.isdisjoint([current.path, *current.part_paths]):
        return _Previous(read_rows(store.records, current), failed, lost)
    rows = no_rows()
    for version in (*_parents(history, current), current):
        rows = appended(rows, readable_rows(store, version))
    return _Previous(rows, failed, lost)


def _has_same_pictures(table: pa.Table, other: pa.Table) -> bool:
    return len(table) == len(other) and bool(same_rows(table, other)[1].all())


def _arrived_since(store: Store, started: History, history: History, draft: Draft) -> pa.Table | None:
    """The rows that others have appended since the write started, or None where their change conflicts with it."""
    later = [version for id, version in history.versions.items() if id not in started.versions]
    if not later:
        return no_rows()
    if any(version.content.kind != draft.kind for version in later):
        return None
    was, now = _previous(store, started).rows, _previous(store, history).rows
    if not all(version.adds_only for version in later):
        return no_rows() if _has_same_pictures(now, was) or _has_same_pictures(now, draft.rows) else None
    arrived = now.filter(~same_rows(now, was)[1])
    places, same = same_rows(arrived, draft.rows)
    return None if ((places >= 0) & ~same).any() else arrived.filter(places < 0)


def _before_edits(store: Store, history: History, old: pa.Table, new: pa.Table) -> list[pa.Table]:
    """Where this write edits nothing, the user's word is about the one before it."""
    current = history.current()
    if not current or (replaced_rows(new, old, pictures_of(new)) >= 0).any():
        return [old]
    return [readable_rows(store, parent) for parent in _parents(history, current)]


def _check_ids_are_free(name: str, new: pa.Table, old: pa.Table) -> None:
    places, same = same_rows(new, old)
    taken = new["id"].filter((places >= 0) & ~same)
    if len(taken):
        raise FeaturestoreError(
            f"Dataset {name} has other pictures under {len(taken):,} of these ids ({listing(taken, 3)}), so it is "
            "left as it was. Add --id-prefix TEXT to keep both, or --force to replace them."
        )


def _with_old_rows(previous: _Previous, draft: Draft, table: pa.Table) -> tuple[pa.Table, list[Failure]]:
    """A file that can't be read any more loses its row, whose vector would be stale."""
    unreadable = pa.array([failure.id for failure in draft.failed], pa.string())
    kept = previous.rows.filter(pc.invert(pc.is_in(previous.rows["id"], unreadable)))
    if previous.lost:  # In the order that a first run gave them, so that running it again makes the same version.
        kept = kept.filter(places_in(kept["id"], table["id"]) < 0)
    table = appended(kept, table)
    if not previous.failed:
        return table, list(draft.failed)
    tried = {*draft.rows["id"].to_pylist(), *unreadable.to_pylist()}
    return table, [*draft.failed, *(failure for failure in previous.failed if failure.id not in tried)]


def _counts(name: str, old: pa.Table, table: pa.Table, *, force: bool) -> tuple[int, int]:
    """How many old rows changed in their bytes or a cell, and how many are gone."""
    later = places_in(old["id"], table["id"])
    was, now, gone = old.filter(later >= 0), table.take(later[later >= 0]), old.filter(later < 0)
    differs = keys_of(was) != keys_of(now)
    for column in {*user_columns(was), *user_columns(now)}:
        differs |= differ(cells_of(was, column), cells_of(now, column))
    # A row that only moved to another id is not lost.
    lost = np.count_nonzero(~KeyIndex(pictures_of(table)).has(pictures_of(gone))) if len(gone) else 0
    if 2 * lost > len(old) and not force:
        raise FeaturestoreError(
            f"Dataset {name} would lose {lost:,} of its {len(old):,} rows, so it is left as it was. "
            "Add --append to keep them, or --force if that is meant."
        )
    return int(differs.sum()), len(gone)


def _note_unlabelled(old: pa.Table, table: pa.Table, draft: Draft) -> None:
    places = replaced_rows(table, old, pictures_of(table))
    was, now = old.take(places[places >= 0]), table.filter(places >= 0)
    left = np.zeros(len(was), bool)
    for column in set(user_columns(was)) - {*draft.dropped, *user_columns(draft.rows)}:
        left |= differ(was[column], cells_of(now, column)) & np.array(was[column].is_valid())
    if left.any():
        notice(
            f"{left.sum():,} ids now show other pictures, and lost the labels or columns of the old ones: "
            f"{listing(now['id'].filter(left), 3)}. If they are edits of those, run the command again with "
            "--keep-labels."
        )


def _made_whole(store: Store, current: Version, content: Content) -> Version | None:
    """The damaged version itself, where the write has made the same content again."""
    remade = msgspec.structs.replace(current, content=content, absent=None, stands_for=None)
    return store.versions.put(remade) if remade.id == current.id else None


def _check_may_supersede(current: Version, content: Content, previous: _Previous, policy: Policy) -> None:
    """Refuse an append that would go on without lost rows, and tell of any other write that does."""
    if previous.lost.isdisjoint([current.path, *current.part_paths]):
        return
    if policy.append and content.rows != current.content.rows and not policy.force:
        raise FeaturestoreError(
            f"Some rows of {current.reference} are lost, and this would go on without them. Sync it from a copy, "
            "run the embed or import that made it again, or add --force."
        )
    notice(f"Some rows of {current.reference} are lost, with any labels that only it had.")


def publish(store: Store, draft: Draft, started: History, policy: Policy) -> Change:
    """Make the dataset these rows, or add them to it. `started` is its history from before the source was read.

    Raises LackingError where a prune has taken some of the draft's vectors, and then publishes nothing.
    """
    name = started.name
    with store.records.leases.writing():
        lacking = store.cache(draft.kind).lacks(keys_of(draft.rows))
        if lacking.any():
            raise LackingError(np.flatnonzero(lacking))
        history = followed(store, name, draft.kind, append=policy.append)
        arrived = no_rows() if policy.append else _arrived_since(store, started, history, draft)
        if arrived is None:
            history, arrived = started, no_rows()
        change = _publish(store, draft, history, arrived, policy)
        if join_appends(store, name).forked:
            notice(conflict_notice(store, name))
    return change


def _publish(store: Store, draft: Draft, history: History, arrived: pa.Table, policy: Policy) -> Change:
    name, current, previous = history.name, history.current(), _previous(store, history)
    old = previous.rows
    if policy.append and not (policy.force or policy.keep_labels):
        _check_ids_are_free(name, draft.rows, old)
    edited = _before_edits(store, history, old, draft.rows) if policy.keep_labels else []
    earlier = earlier_rows(store.records, history, current) if current else ()
    table, failed = inherit(draft, old, earlier, edited=edited), list(draft.failed)
    if policy.append:
        table, failed = _with_old_rows(previous, draft, table)
    if len(arrived):
        table = appended(table, arrived)
        notice(f"{len(arrived):,} rows that someone else added to {name} meanwhile are kept.")
    table = tidy(table)
    changed, removed = _counts(name, old, table, force=policy.force)
    added = len(table) - len(old) + removed

    unchanged = table.equals(old) and sorted(failed) == previous.failed and not previous.lost
    if current and unchanged and current.content.layout == draft.layout:
        return Change(current, added, changed, removed)
    content, blobs = serialise(name, draft.kind, table, failed, draft.layout)
    present = {path for head in history.heads for path in head.blob_paths} - previous.lost
    store.records.put_all({path: data for path, data in blobs.items() if path not in present})
    if current and previous.lost:
        if whole := _made_whole(store, current, content):
            return Change(whole, added, changed, removed)
        if not _lost_blobs(store, current):  # These rows have filled the gap, and follow a whole version.
            return _publish(store, draft, history, arrived, policy)
        _check_may_supersede(current, content, previous, policy)
    dropped = () if policy.append else draft.dropped
    adds_only = policy.append and not (changed or removed or previous.lost)
    version = store.versions.put(new_version(name, content, history.heads, adds_only=adds_only, dropped=dropped))
    if current and previous.lost:
        store.versions.put(msgspec.structs.replace(current, absent="lost"))
        if changed or removed:
            notice(f"This changed {changed:,} and removed {removed:,} of the rows that {name} had left.")
    elif current and (changed or removed):
        _note_unlabelled(old, table, draft)
        notice(f"This changed {changed:,} and removed {removed:,} rows of {name}. {undo_advice(store, current)}")
    return Change(version, added, changed, removed)
