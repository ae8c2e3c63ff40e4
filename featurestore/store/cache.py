"""The cache of one kind of key: the union of its segments. Of two copies of a key, the first by name wins."""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import cached_property
from typing import TypeVar

import numpy as np

from featurestore.errors import DamagedError, FeaturestoreError
from featurestore.keys import KeyIndex, Keys, Kind, join
from featurestore.plumbing.sealing import MissingError
from featurestore.store import segments
from featurestore.store.records import UNIQUE_NAME, Records, unique_name
from featurestore.store.segments import Marker, Segment, marker_path
from featurestore.vectors import Indices, Mask, Vectors

T = TypeVar("T")
_LISTINGS = 20
SERVICE_OWNER = "*service"
"""Owns the texts that a service's clients ask for, which could be about any dataset."""


class LackingError(FeaturestoreError):
    """The cache has no vector for the keys at these places."""

    def __init__(self, places: Indices) -> None:
        super().__init__(f"The store lacks {len(places):,} of the vectors asked for. Run `featurestore verify STORE`.")
        self.places = places


def _run(rows: Indices) -> Indices | slice:
    """Consecutive rows as a slice, which spares a copy."""
    return slice(rows[0], rows[-1] + 1) if (np.diff(rows) == 1).all() else rows


class _Listing:
    """The segments seen at one moment. It never changes, so threads can share it."""

    def __init__(self, loaded: Mapping[str, tuple[Segment, Keys]]) -> None:
        by_name = dict(sorted(loaded.items()))
        self.segments = [segment for segment, _ in by_name.values()]
        keys = join(keys for _, keys in by_name.values())
        own_keys = np.split(keys, np.cumsum([segment.marker.rows for segment in self.segments]))
        self.loaded = {segment.name: (segment, own) for segment, own in zip(self.segments, own_keys, strict=False)}
        self.index = KeyIndex(keys)
        self.cut = {key for segment in self.segments for key in segment.marker.cut}
        self.chunks = [(segment, at) for segment in self.segments for at in range(len(segment.marker.chunks))]
        self.starts = np.cumsum([0, *(segment.marker.rows_in(at) for segment, at in self.chunks)])

    @cached_property
    def by_owner(self) -> dict[str | None, KeyIndex]:
        parts: dict[str | None, list[Keys]] = {}
        for segment, keys in self.loaded.values():
            parts.setdefault(segment.marker.owner, []).append(keys)
        if len(parts) == 1:
            return dict.fromkeys(parts, self.index)
        return {owner: KeyIndex(join(own)) for owner, own in parts.items()}


class Cache:
    def __init__(self, records: Records, kind: Kind, *, width: int, dtype: str) -> None:
        self.records, self.kind, self.width, self.dtype = records, kind, width, dtype
        self._listing: _Listing | None = None

    def names(self) -> list[str]:
        return self.records.names(f"markers/{self.kind}/", UNIQUE_NAME)

    def segment(self, name: str) -> Segment:
        marker = self.records.read(marker_path(self.kind, name), Marker)
        if (marker.width, marker.dtype) != (self.width, self.dtype):
            raise DamagedError(marker_path(self.kind, name), "describes vectors of another store")
        return Segment(self.kind, name, marker)

    def segments(self) -> list[Segment]:
        """The markers alone, which is quicker than `refresh`."""
        return self._steadily(lambda names: self.records.each(self.segment, names))

    def _steadily(self, read: Callable[[list[str]], T]) -> T:
        """Read from the listed segments, and again for as long as a compaction explains what is missing."""
        names = self.names()
        for _ in range(_LISTINGS):
            try:
                return read(names)
            except (MissingError, LackingError):
                listed, names = names, self.names()
                if names == listed:
                    raise
        return read(names)

    def _load(self, names: list[str]) -> _Listing:
        known = self._listing.loaded if self._listing else {}
        if self._listing and list(known) == names:
            return self._listing

        def load(name: str) -> tuple[Segment, Keys]:
            segment = self.segment(name)
            return segment, segment.read_keys(self.records)

        new = [name for name in names if name not in known]
        loaded = known | dict(zip(new, self.records.each(load, new), strict=True))
        self._listing = listing = _Listing({name: loaded[name] for name in names})
        return listing

    def _last_listing(self) -> _Listing:
        return self._listing or self._steadily(self._load)

    def refresh(self) -> list[tuple[Segment, Keys]]:
        """Look for other writers' segments, and give all segments with their keys."""
        return list(self._steadily(self._load).loaded.values())

    def has(self, keys: Keys) -> Mask:
        """Which keys were there at the last refresh or read."""
        return self._last_listing().index.has(keys)

    def places(self, keys: Keys) -> Indices:
        """Numbers that put the keys in the order in which they are stored."""
        return self._last_listing().index.find(keys)

    def holds_for(self, owner: str | None, keys: Keys) -> Mask:
        """Which keys were there at the last refresh or read, for everyone or for this owner."""
        indexes = self._last_listing().by_owner
        held = np.zeros(len(keys), bool)
        for one in {None, owner} & indexes.keys():
            held |= indexes[one].has(keys)
        return held

    def lacks(self, keys: Keys) -> Mask:
        """Which keys are absent now. A listing made during a compaction can miss some, so it looks twice."""
        self.refresh()
        present = self.has(keys)
        if not present.all():
            self.refresh()
            present |= self.has(keys)
        return ~present

    def was_cut(self, keys: Keys) -> Mask:
        cut = self._last_listing().cut
        if not cut:
            return np.zeros(len(keys), bool)
        return np.array([key.hex() in cut for key in keys.tolist()], bool)

    def read(self, keys: Keys) -> Vectors:
        """The keys' vectors in order, as they are stored. Only the chunks that hold them are read."""
        if self._listing:
            with suppress(MissingError, LackingError):
                return self._gather(self._listing, keys)
        return self._steadily(lambda names: self._gather(self._load(names), keys))

    def _gather(self, listing: _Listing, keys: Keys) -> Vectors:
        places = listing.index.find(keys)
        if (places < 0).any():
            raise LackingError(np.flatnonzero(places < 0))
        rows = np.argsort(places, kind="stable")
        bounds = np.searchsorted(places[rows], listing.starts)
        vectors = np.empty((len(keys), self.width), self.dtype)

        def copy(number: int) -> None:
            segment, chunk = listing.chunks[number]
            wanted = rows[bounds[number] : bounds[number + 1]]
            held = segment.read_chunk(self.records, chunk)
            vectors[_run(wanted)] = held[_run(places[wanted] - listing.starts[number])]

        self.records.each(copy, np.flatnonzero(np.diff(bounds)).tolist())
        return vectors

    def add(
        self,
        keys: Keys,
        vectors: Vectors,
        *,
        cut: Mask | None = None,
        runtime: Mapping[str, str] | None = None,
        owner: str | None = None,
        replaces: Collection[Segment] = (),
    ) -> None:
        """Publish vectors. Ones that replace segments take the earliest's place in the order of names."""
        if vectors.shape != (len(keys), self.width):
            raise ValueError(f"expected vectors of shape {(len(keys), self.width)}, not {vectors.shape}")
        for start in range(0, len(keys), segments.SEGMENT_ROWS):
            rows = slice(start, start + segments.SEGMENT_ROWS)
            name = unique_name(beside=min((segment.name for segment in replaces), default=None))
            segments.publish(
                self.records,
                self.kind,
                name,
                keys[rows],
                vectors[rows].astype(self.dtype, copy=False),
                cut=[] if cut is None else [key.hex() for key in keys[rows][cut[rows]].tolist()],
                runtime=dict(runtime or {}),
                owner=owner,
            )
