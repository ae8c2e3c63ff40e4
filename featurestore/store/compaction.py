"""Merging small segments, and pruning what no version needs."""

import re
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

import numpy as np

from featurestore.store import segments
from featurestore.store.cache import Cache, LackingError
from featurestore.store.keys import KINDS, KeyIndex, Keys, Kind, distinct, join
from featurestore.store.records import UNIQUE_NAME
from featurestore.store.rows import keys_of, part_path, read_part
from featurestore.store.segments import Segment, marker_path
from featurestore.store.store import FOLDERS, Store
from featurestore.store.versions import Version

_PRUNED_KINDS: tuple[Kind, ...] = ("images", "imported")


def _rewrite(cache: Cache, old: list[Segment], keys: Keys) -> None:
    """The copy takes each key's winning vector, so that no reader sees a vector change."""
    runtime: dict[str, set[str]] = {}
    for segment in old:
        for name, value in segment.marker.runtime.items():
            runtime.setdefault(name, set()).update(value.split(" | "))
    if len(keys):
        merged = {name: " | ".join(sorted(values)) for name, values in runtime.items()}
        cache.add(keys, cache.read(keys), cut=cache.was_cut(keys), runtime=merged, replaces=old)


def _groups(cache: Cache) -> Iterator[list[tuple[Segment, Keys]]]:
    group: list[tuple[Segment, Keys]] = []
    rows = 0
    for segment, keys in cache.refresh():
        if len(keys) < segments.SEGMENT_ROWS // 2:
            if rows + len(keys) > segments.SEGMENT_ROWS:
                yield group
                group, rows = [], 0
            group.append((segment, keys))
            rows += len(keys)
    yield group


def merge(cache: Cache, *, dry_run: bool = False) -> int:
    """Merge small segments, and say how many. Each is dropped only once its keys are in a new one."""
    groups = [group for group in _groups(cache) if len(group) > 1]
    for group in [] if dry_run else groups:
        with suppress(LackingError):  # A prune was quicker.
            _rewrite(cache, [segment for segment, _ in group], distinct(join(keys for _, keys in group)))
            for segment, _ in group:
                segment.delete(cache.records)
    return sum(map(len, groups))


@dataclass
class Pruned:
    vectors: int = 0
    objects: list[str] = field(default_factory=list)


def _kept_versions(store: Store, grace: timedelta) -> list[Version]:
    since = datetime.now(UTC) - grace
    return [v for name in store.versions.names() for v in store.versions.history(name).live(removed_after=since)]


def needed_keys(store: Store, versions: list[Version], kind: Kind) -> Keys:
    parts = {(v.dataset, part): v for v in versions if v.content.kind == kind for part in v.content.parts}
    return join(store.records.each(lambda at: keys_of(read_part(store.records, parts[at], at[1])), parts))


def _prune_vectors(store: Store, kind: Kind, versions: list[Version], grace: timedelta, *, dry_run: bool) -> int:
    cache, needed = store.cache(kind), KeyIndex(needed_keys(store, versions, kind))
    markers, before = store.objects.list(f"markers/{kind}/"), time.time() - grace.total_seconds()
    known, pruned = {version.path for version in versions}, 0
    for segment, keys in cache.refresh():
        entry, keep = markers.get(marker_path(kind, segment.name)), needed.find(keys) >= 0
        if keep.all() or not entry or entry.modified > before:
            continue
        if not dry_run:
            _rewrite(cache, [segment], keys[keep])
            # A writer publishes its version and then looks for its vectors. This hides the vectors and then
            # looks for new versions. Whichever comes second sees the other.
            store.objects.delete(marker_path(kind, segment.name))
            newer = [version for version in _kept_versions(store, grace) if version.path not in known]
            if (KeyIndex(needed_keys(store, newer, kind)).find(keys[~keep]) >= 0).any():
                store.records.write(marker_path(kind, segment.name), segment.marker)
                continue
            segment.delete(store.records)
        pruned += int(np.count_nonzero(~keep))
    return pruned


def _unneeded_objects(store: Store, grace: timedelta) -> list[str]:
    listed = {path: entry for folder in FOLDERS for path, entry in store.objects.list(f"{folder}/").items()}
    versions, before = _kept_versions(store, grace), time.time() - grace.total_seconds()
    alive = {version.dataset for version in versions}
    needed = {part_path(v.dataset, part) for v in versions for part in v.content.parts}
    needed |= {f"datasets/{v.dataset}/failed/{v.content.failed}.json" for v in versions}
    busy = {(kind, name) for kind in KINDS for name in store.cache(kind).names()}
    in_segment = {path: re.match(rf"cache/(\w+)/({UNIQUE_NAME})/", path) for path in listed}
    busy |= {match.groups() for path, match in in_segment.items() if match and listed[path].modified > before}  # type: ignore[misc]

    def unneeded(path: str) -> bool:
        if re.search(r"/\.[^/]*\.tmp(/|$)", path):
            return True
        if match := in_segment[path]:
            return match.groups() not in busy
        if match := re.match(r"datasets/([^/]+)/(\w+)/", path):
            return match[1] not in alive or (match[2] in ("rows", "failed") and path not in needed)
        return False

    return [path for path, entry in listed.items() if entry.modified <= before and unneeded(path)]


def prune(store: Store, grace: timedelta, *, dry_run: bool) -> Pruned:
    """Delete what is older than `grace` and that no kept version needs. Texts and the history itself stay."""
    versions, pruned = _kept_versions(store, grace), Pruned()
    for kind in _PRUNED_KINDS:
        pruned.vectors += _prune_vectors(store, kind, versions, grace, dry_run=dry_run)
    pruned.objects = _unneeded_objects(store, grace)
    if not dry_run:
        store.records.each(store.objects.delete, pruned.objects)
    return pruned
