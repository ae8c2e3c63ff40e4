"""Copying what one store has and another lacks. Data goes before the records that point at it, so it resumes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import msgspec
import numpy as np
import pyarrow as pa

from featurestore.errors import FeaturestoreError, listing
from featurestore.keys import ROW_KINDS, KeyIndex, Keys, Kind, is_first, join
from featurestore.notices import notice
from featurestore.results import Result
from featurestore.store import kinds, setups
from featurestore.store.cache import SERVICE_OWNER
from featurestore.store.datasets import load
from featurestore.store.history import Content, History, Version, of_kind
from featurestore.store.joining import join_appends
from featurestore.store.kinds import Inventory
from featurestore.store.references import conflict_notice, existing_history, undo_advice
from featurestore.store.rows import PartKeys, read_part, read_rows, same_rows
from featurestore.store.scope import DatasetScope, Kept, StoreScope
from featurestore.store.segments import Marker
from featurestore.store.store import Store
from featurestore.store.versions import read_failures

_BLOCK_ROWS = 16_384
OnCopied = Callable[[int], object]


@dataclass(frozen=True)
class Synced(Result):
    datasets: list[str]
    vectors: int
    texts: int
    versions: int
    conflicts: list[str]


@dataclass(frozen=True)
class _Shipment:
    """One dataset: its history in both stores, and the versions whose data travels."""

    theirs: History
    own: History
    sent: list[Version]

    @property
    def newest(self) -> list[Version]:
        return [head for head in self.theirs.heads if head in self.sent]


def _merged(theirs: History, own: History) -> History:
    return History(own.name, own.versions | theirs.versions)


def _with_removed_rows(source: Store, older: list[Version], newest: list[Version]) -> set[str]:
    """The ids of the older versions that list a picture or a file name which the newest don't."""
    records, shared = source.records, {path for head in newest for path in head.blob_paths}
    parts = {
        path: (version, part) for version in older for path, part in version.parts_by_path.items() if path not in shared
    }
    failures = {version.blob_paths[-1]: version for version in older if version.content.failed}
    failures = {path: version for path, version in failures.items() if path not in shared}
    if not parts and not failures:
        return set()
    heads, telling = [read_rows(records, head) for head in newest], set()
    if parts:
        tables = records.each(lambda part: read_part(records, *part), parts.values())
        rows = pa.concat_tables(tables, promote_options="default")
        stays = np.zeros(len(rows), bool)
        for head in heads:
            stays |= same_rows(rows, head)[1]
        part_of_row = np.repeat(np.array(list(parts), object), list(map(len, tables)))
        telling = set(part_of_row[~stays])
    if failures:
        names = {id for head in heads for id in head["id"].to_pylist()}
        names |= {failure.id for head in newest for failure in read_failures(records, head)}
        telling |= {path for path, v in failures.items() if {one.id for one in read_failures(records, v)} - names}
    return {version.id for version in older if not telling.isdisjoint(version.blob_paths)}


def _withheld(version: Version, *, blanked: bool) -> Version:
    """A `blanked` record keeps only its place in the history, and not even the names of its columns."""
    if blanked:
        version = msgspec.structs.replace(version, content=Content(version.content.kind), stands_for=version.id)
    return msgspec.structs.replace(version, absent="withheld")


class _Sync:
    def __init__(self, source: Store, target: Store, histories: list[History], on_copied: OnCopied) -> None:
        self.source, self.target, self.on_copied = source, target, on_copied
        self.available, self.present = Inventory(source.records), Inventory(target.records)
        live = [version for history in histories for version in history.live()]
        self.parts = PartKeys(source.records, live)
        self.incomplete = set(self.parts.damaged)
        for kind in ROW_KINDS:
            self.incomplete |= self.parts.having(of_kind(live, kind), source.cache(kind).lacks)

    def _is_whole(self, version: Version) -> bool:
        there = all(path in self.available for path in version.blob_paths)
        return there and self.incomplete.isdisjoint(version.part_paths) and not version.stands_for

    def plan(self, theirs: History, own: History, *, history: bool, restore: bool) -> _Shipment:
        """To `restore`, data travels also where the target has removed it."""
        wanted = {version.id for version in _merged(theirs, own).live()}
        live = [version for version in theirs.live() if restore or version.id in wanted]
        if theirs.exists and not live:
            notice(f"{theirs.name} is removed in {self.target.address}. To get it back, add --history and `settle`.")
        newest = [head for head in theirs.heads if head in live]
        for head in newest:
            if not self._is_whole(head):
                load(self.source, head.reference).check_whole()
        older = [version for version in live if version not in newest]
        broken = [version for version in older if not self._is_whole(version) and not version.absent]
        if broken:
            notice(f"{listing(v.reference for v in broken)} can't be copied whole. Run `featurestore verify FROM`.")
        older = [version for version in older if self._is_whole(version)]
        withheld = set() if history else _with_removed_rows(self.source, older, newest)
        if withheld - {id for id, version in own.versions.items() if not version.absent}:
            notice(f"Earlier versions of {theirs.name} that have removed rows stay behind. Add --history to copy them.")
        return _Shipment(theirs, own, newest + [version for version in older if version.id not in withheld])

    def _copy_block(self, kind: Kind, keys: Keys, marker: Marker) -> None:
        origin, destination = self.source.cache(kind), self.target.cache(kind)
        for start in range(0, len(keys), _BLOCK_ROWS):
            block = keys[start : start + _BLOCK_ROWS]
            vectors = origin.read(block)
            destination.add(block, vectors, cut=origin.was_cut(block), runtime=marker.runtime, owner=marker.owner)
            self.on_copied(len(block))

    def copy_vectors(self, kind: Kind, scope: StoreScope, wanted: Keys | None) -> int:
        """The wanted keys, or all of the scope's owners. They go in the source's order, so each chunk is read once."""
        by_owner: dict[str | None, list[tuple[Marker, Keys]]] = {None: []}
        for segment, keys in self.source.cache(kind).refresh():
            if segment.marker.owner is None or segment.marker.owner in scope.owners:
                by_owner.setdefault(segment.marker.owner, []).append((segment.marker, keys))
        self.target.cache(kind).refresh()
        copied = 0
        for owner, segments in by_owner.items():
            keys = join(keys for _, keys in segments)
            chosen = is_first(keys) & ~self.target.cache(kind).holds_for(owner, keys)
            if wanted is not None:
                chosen &= KeyIndex(wanted).has(keys)
            markers = {marker.provenance: marker for marker, _ in segments}
            numbers = {provenance: number for number, provenance in enumerate(markers)}
            made = np.repeat([numbers[m.provenance] for m, _ in segments], [m.rows for m, _ in segments] or 0)
            for number, marker in enumerate(markers.values()):
                self._copy_block(kind, keys[chosen & (made == number)], marker)
            copied += int(chosen.sum())
        return copied

    def copy_row_vectors(self, versions: list[Version], scope: StoreScope) -> int:
        copied = 0
        for kind in ROW_KINDS:
            wanted = self.parts.of(of_kind(versions, kind))
            for _ in range(2):  # A compaction of the source can hide a segment from one listing.
                if self.target.cache(kind).lacks(wanted).any():
                    copied += self.copy_vectors(kind, scope, wanted)
            if self.target.cache(kind).lacks(wanted).any():
                raise FeaturestoreError(f"{self.source.address} changed while it was copied. Run the command again.")
        return copied

    def copy_objects(self, objects: Kept) -> None:
        for path, data in objects.items():
            if path not in self.present:
                known = kinds.recognise(path)
                assert known
                self.target.records.put(path, data or kinds.checked_bytes(self.source.records, known))

    def copy_dataset(self, shipment: _Shipment, scope: StoreScope) -> int:
        """Gives the number of new versions. Of those whose data stays behind, only the record travels."""
        theirs, own, sent = shipment.theirs, shipment.own, {version.id for version in shipment.sent}
        if sent:
            keys, pictured = (KeyIndex(self.parts.of(versions)) for versions in (shipment.sent, shipment.newest))
            trimmed_to = DatasetScope(theirs, shipment.sent, keys, pictured, scope)
            self.copy_objects(kinds.kept(self.source.records, self.available.of_dataset(own.name), trimmed_to))
        sent_contents = {version.content for version in shipment.sent}
        # A fork can bring versions back to life whose data this store has pruned.
        revived = {v.id for v in _merged(theirs, own).live()} - {v.id for v in own.live()}
        for version in theirs.oldest_first():
            held = own.versions.get(version.id)
            if version.id in sent or (version.removed and not held):
                record = msgspec.structs.replace(version, absent=None)
            elif not held:
                record = _withheld(version, blanked=version.content not in sent_contents)
            elif version.id in revived:
                record = msgspec.structs.replace(held, absent="withheld")
            else:
                continue
            if not held or held.absent != record.absent:
                self.target.versions.put(record)
        return len(theirs.versions.keys() - own.versions.keys())


def _announce(target: Store, before: History, after: History) -> None:
    """Say what the versions that arrived have done to the dataset."""
    if after.forked:
        notice(conflict_notice(target, after.name))
        return
    was = [head for head in before.heads if not head.removed]
    if not was or after.heads[0].content == was[0].content:
        return
    arrived = [version for id, version in after.versions.items() if id not in before.versions]
    if not after.exists:
        notice(f"{after.name} is now removed from {target.address} too. {undo_advice(target, was[0])}")
    elif not all(version.adds_only for version in arrived):
        notice(f"{after.heads[0].reference} has taken the place of {was[0].reference}. {undo_advice(target, was[0])}")


def _chosen_histories(source: Store, own: dict[str, History], names: Sequence[str]) -> list[History]:
    """A removal travels too, so that a third store that still has the dataset can't bring it back."""
    histories = [existing_history(source, name) for name in dict.fromkeys(names)] or source.versions.histories()
    spelt = {name.lower(): name for name in own}
    for history in histories:
        if spelt.get(history.name.lower(), history.name) != history.name:
            raise FeaturestoreError(f"The target has a dataset whose name differs from {history.name} by case alone.")
    return histories


def sync(source: Store, target: Store, names: Sequence[str], *, history: bool, on_copied: OnCopied) -> Synced:
    """Without `history`, an earlier version of a named dataset travels only if all its rows are still in the newest."""
    profile = source.profile()
    assert profile
    for name in names:  # A wrong name must leave no empty store behind.
        existing_history(source, name)
    target.bind(profile, source.address)
    with target.records.leases.writing():
        own = {history.name: history for history in target.versions.histories()}
        histories = _chosen_histories(source, own, names)
        job = _Sync(source, target, histories, on_copied)
        shipments = [
            job.plan(one, own.get(one.name, History(one.name, {})), history=history or not names, restore=history)
            for one in histories
        ]
        sent = [version for shipment in shipments for version in shipment.sent]
        owners = {owner for shipment in shipments if shipment.sent for owner in shipment.theirs.live_owners()}
        scope = StoreScope(
            frozenset(version.dataset for version in sent),
            frozenset(owners if names else owners | {SERVICE_OWNER}),
            KeyIndex(job.parts.of(sent)),
        )
        texts, vectors = job.copy_vectors("texts", scope, None), job.copy_row_vectors(sent, scope)
        versions, conflicts = 0, []
        for shipment in shipments:
            versions += job.copy_dataset(shipment, scope)
            after = join_appends(target, shipment.own.name)
            _announce(target, shipment.own, after)
            if after.forked:
                conflicts.append(after.name)
        with setups.announcing_changes(target.records):
            for kind in kinds.RECORD_KINDS:
                shared = kind.share(source.records, scope) if kind.share else {}
                if shared:
                    target.records.binding.upgrade()
                    job.copy_objects(shared)
    return Synced([history.name for history in histories], vectors, texts, versions, conflicts)
