"""Deleting what no version needs. Where damage hides what the versions need, the data in doubt stays."""

import math
import time
from contextlib import nullcontext
from dataclasses import dataclass, field
from datetime import timedelta

import numpy as np

from featurestore.errors import listing
from featurestore.keys import ROW_KINDS, KeyIndex, Kind
from featurestore.notices import notice
from featurestore.plumbing.objects import NotWritableError
from featurestore.store import kinds
from featurestore.store.compaction import rewrite
from featurestore.store.history import History, of_kind
from featurestore.store.kinds import Inventory, Known
from featurestore.store.leases import is_live
from featurestore.store.rows import PartKeys
from featurestore.store.scope import DatasetScope, Kept, StoreScope
from featurestore.store.segments import marker_path
from featurestore.store.store import Store


@dataclass
class Pruned:
    vectors: int = 0
    objects: list[str] = field(default_factory=list)


class _Plan:
    """What is needed, as the store stands. Objects that were written after `before` are young, and stay."""

    def __init__(self, store: Store, before: float, *, quarantine: bool) -> None:
        self.store, self.before, self.discards_quarantine = store, before, quarantine
        self.inventory = Inventory(store.records)
        self.histories = {history.name: history for history in store.versions.histories()}
        self.kept = {name: history.live(removed_after=before) for name, history in self.histories.items()}
        self.versions = [version for versions in self.kept.values() for version in versions]
        self.parts = PartKeys(store.records, self.versions)
        self.scope = StoreScope(frozenset(self.histories), frozenset(), KeyIndex(self.parts.of(self.versions)))
        self.awaited = self._awaited()
        if quarantine:  # But a newest version is given up only by replacing or removing it.
            heads = [head for history in self.histories.values() for head in history.heads]
            newest = {path for head in heads for path in (head.path, *head.blob_paths)}
            self.awaited = {aside: known for aside, known in self.awaited.items() if known.path in newest}
        self.damaged = self._damaged_datasets()

    def is_old(self, path: str) -> bool:
        return path in self.inventory and self.inventory.entries[path].modified <= self.before

    def _awaited(self) -> dict[str, Known]:
        """What was set aside and has not come back, by its place in the quarantine."""
        found = {}
        for aside in self.inventory.of_kind(kinds.QUARANTINED):
            original = kinds.recognise(aside.fields["original"])
            assert original
            history = self.histories.get(original.dataset or "")
            if history and not self.kept[history.name]:
                continue
            version = history.versions.get(original.fields.get("version", "")) if history else None
            if original.path not in self.inventory or (version and version.stands_for):
                found[aside.path] = original
        return found

    def _damaged_datasets(self) -> set[str]:
        """Those of which nobody can say just which vectors they need."""
        listing_keys = (kinds.VERSION_RECORD, kinds.ROWS)
        names = {str(known.dataset) for known in self.awaited.values() if known.kind in listing_keys}
        for version in self.versions:
            history = self.histories[version.dataset]
            unreadable = not version.absent and not self.parts.damaged.keys().isdisjoint(version.part_paths)
            orphaned = any(parent not in history.versions for parent in version.parents)
            if unreadable or orphaned or (version.stands_for and version in history.heads):
                names.add(version.dataset)
        return names

    def lacks_vectors(self) -> bool:
        whole = [version for version in self.versions if not version.absent]
        return any(self.store.cache(kind).lacks(self.parts.of(of_kind(whole, kind))).any() for kind in ROW_KINDS)

    def unneeded_segment_files(self) -> list[str]:
        """Those of segments without a marker, unless the marker may only be lost."""
        files = self.inventory.of_kind(kinds.SEGMENT_FILE)
        spared = {known.segment for known in self.inventory.of_kind(kinds.MARKER)}
        spared |= {known.segment for known in self.awaited.values() if known.kind is kinds.MARKER}
        spared |= {known.segment for known in files if not self.is_old(known.path)}
        unmarked = [known.path for known in files if known.segment not in spared]
        if unmarked and (self.damaged or self.lacks_vectors()):
            notice("Segments without a marker are kept, since some rows lack vectors. Run `featurestore verify`.")
            return []
        return unmarked

    def leftovers(self) -> list[str]:
        entries, objects = self.inventory.entries, self.store.objects
        leases = [known.path for known in self.inventory.of_kind(kinds.LEASE_RECORD)]
        found = [path for path in leases if not is_live(objects, path, entries[path].modified)]
        found += [known.path for known in self.inventory.of_kind(kinds.DRAFT) if self._is_abandoned(known.path)]
        aside = [known.path for known in self.inventory.of_kind(kinds.QUARANTINED) if known.path not in self.awaited]
        return found + [path for path in aside if self.discards_quarantine or self.is_old(path)]

    def _is_abandoned(self, draft: str) -> bool:
        """Leases are themselves written without one, so their drafts may be in use."""
        return self.is_old(draft) and not draft.startswith("leases/")

    def trimmed(self, name: str) -> tuple[dict[str, bytes], list[str]]:
        """A dataset's objects to write with less in them, and those to delete."""
        records, versions = self.store.records, self.kept.get(name, [])
        objects = [known for known in self.inventory.of_dataset(name) if known.kind is not kinds.VERSION_RECORD]
        old = [known for known in objects if self.is_old(known.path)]
        keys = KeyIndex(self.parts.of(versions))
        scope = DatasetScope(self.histories.get(name, History(name, {})), versions, keys, keys, self.scope)
        needed: Kept = kinds.kept(records, old, scope)
        for known in objects:
            if known.kind.blobs_of and not self.is_old(known.path):
                needed = dict.fromkeys(known.kind.blobs_of(records, known.path)) | needed
        written = {path: data for path, data in needed.items() if data is not None}
        return written, [known.path for known in old if known.path not in needed]


def _prune_vectors(plan: _Plan, kind: Kind, *, dry_run: bool) -> int:
    cache, pruned = plan.store.cache(kind), 0
    needed = KeyIndex(plan.parts.of(of_kind(plan.versions, kind)))
    for segment, keys in cache.refresh():
        keep = needed.has(keys)
        if not keep.all() and plan.is_old(marker_path(kind, segment.name)):
            pruned += int(np.count_nonzero(~keep))
            if not dry_run:
                rewrite(cache, [segment], keys[keep])
    return pruned


def _delete(plan: _Plan, paths: list[str]) -> None:
    """Records go before the blobs that they point at."""
    is_record = {path: plan.inventory.known[path].kind.form is kinds.Form.SEALED for path in paths}
    plan.store.records.delete(path for path in paths if is_record[path])
    plan.store.records.delete(path for path in paths if not is_record[path])


def _oldest_kept(store: Store, grace: timedelta) -> float:
    if not grace:
        return math.inf
    try:
        now = store.objects.now()
    except NotWritableError:  # Only a dry run gets here.
        now = time.time()
    return now - grace.total_seconds()


def prune(store: Store, grace: timedelta, *, quarantine: bool, dry_run: bool) -> Pruned:
    """Delete what has been in the store for `grace` and no kept version needs. Texts and the history itself stay."""
    with nullcontext() if dry_run else store.records.leases.pruning():
        plan = _Plan(store, _oldest_kept(store, grace), quarantine=quarantine)
        pruned = Pruned(objects=plan.unneeded_segment_files() + plan.leftovers())
        trimmed = {name: plan.trimmed(name) for name in plan.inventory.datasets if name not in plan.damaged}
        pruned.objects += [path for _, unneeded in trimmed.values() for path in unneeded]
        if not dry_run:
            for written, _ in trimmed.values():
                store.records.put_all(written)
            _delete(plan, pruned.objects)
        if plan.damaged:
            notice(
                f"No vector is pruned, since damage hides which ones {listing(sorted(plan.damaged))} needs. Run "
                "`featurestore verify STORE --mend` and restore what it names. To give that up, replace or remove a "
                "damaged newest version, and add --quarantine."
            )
        else:
            pruned.vectors = sum(_prune_vectors(plan, kind, dry_run=dry_run) for kind in ROW_KINDS)
        pruned.objects += store.objects.sweep(plan.before, dry_run=dry_run)
    emptied = [name for name, (_, paths) in trimmed.items() if any(kinds.ROWS.compiled.fullmatch(p) for p in paths)]
    if pruned.vectors or emptied:
        rows = f", and the removed or unpublished rows of {listing(emptied, 20)}" if emptied else ""
        notice(
            f"{'A prune would delete' if dry_run else 'Deleted'} {pruned.vectors:,} vectors{rows}. "
            "Only an embed, an import, or a sync from a copy with --history, brings them back."
        )
    return pruned
