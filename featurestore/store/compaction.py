"""Merging small segments."""

from collections.abc import Collection, Iterator
from contextlib import suppress

from featurestore.keys import KeyIndex, Keys, distinct, join
from featurestore.store import segments
from featurestore.store.cache import Cache, LackingError
from featurestore.store.segments import Segment, marker_path

_Group = list[tuple[Segment, Keys]]


def rewrite(cache: Cache, old: list[Segment], keys: Keys) -> None:
    """Replace segments of one provenance by one with these keys.

    The copy takes each key's winning vector, so that no reader sees a vector change, and the old segments go only
    once it is there.
    """
    marker = old[0].marker
    with cache.records.leases.writing():
        if len(keys):
            vectors = cache.read(keys)
            cache.add(keys, vectors, cut=cache.was_cut(keys), runtime=marker.runtime, owner=marker.owner, replaces=old)
        for segment in old:
            segment.delete(cache.records)


def keep_only(cache: Cache, wanted: Keys, *, markers: Collection[str]) -> None:
    """Drop all other keys from the segments that have these markers."""
    if not markers:
        return
    index = KeyIndex(wanted)
    for segment, keys in cache.refresh():
        if marker_path(cache.kind, segment.name) not in markers:
            continue
        keep = index.has(keys)
        if not keep.all():
            rewrite(cache, [segment], keys[keep])


def _groups(cache: Cache) -> Iterator[_Group]:
    groups: dict[object, _Group] = {}
    rows: dict[object, int] = {}
    for segment, keys in cache.refresh():
        if len(keys) < segments.SEGMENT_ROWS // 2:
            provenance = segment.marker.provenance
            if rows.get(provenance, 0) + len(keys) > segments.SEGMENT_ROWS:
                yield groups.pop(provenance)
                del rows[provenance]
            groups.setdefault(provenance, []).append((segment, keys))
            rows[provenance] = rows.get(provenance, 0) + len(keys)
    yield from groups.values()


def merge(cache: Cache, *, dry_run: bool = False) -> int:
    """Merge small segments, and say how many."""
    groups = [group for group in _groups(cache) if len(group) > 1]
    if not dry_run:
        for group in groups:
            with suppress(LackingError):  # A prune was quicker.
                rewrite(cache, [segment for segment, _ in group], distinct(join(keys for _, keys in group)))
    return sum(map(len, groups))
