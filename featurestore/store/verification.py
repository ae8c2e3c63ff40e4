"""Reading every object to find damage, and setting damage aside so that embed or sync can fill the gap."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np

from featurestore.errors import DamagedError, listing
from featurestore.store import inventory, pictures
from featurestore.store.cache import Cache
from featurestore.store.keys import KINDS, KeyIndex, Keys, join
from featurestore.store.records import MissingError
from featurestore.store.rows import keys_of, part_path, read_part
from featurestore.store.segments import Segment, marker_path
from featurestore.store.store import Store
from featurestore.store.versions import History, version_path


@dataclass(frozen=True)
class Problem:
    path: str
    problem: str


def _attempt(read: Callable[[], object]) -> list[Problem]:
    try:
        read()
    except DamagedError as error:
        return [Problem(error.path, error.cause)]
    return []


def _check_segment(cache: Cache, name: str) -> tuple[list[Problem], Keys | None]:
    records = cache.records
    try:
        segment = cache.segment(name)
        keys = segment.read_keys(records)
    except DamagedError as error:
        return [Problem(error.path, error.cause)], None

    def same(path: str, expected: bytes) -> None:
        if records.raw(path) != expected:
            raise DamagedError(path, "is altered, so stock Zarr would misread the segment")

    reads: list[Callable[[], object]] = [partial(same, *item) for item in segment.metadata().items()]
    reads += [partial(segment.read_chunk, records, at) for at in range(len(segment.marker.chunks))]
    return [problem for found in records.each(_attempt, reads) for problem in found], keys


def _check_cache(cache: Cache) -> tuple[list[Problem], Keys]:
    """Segments that a compaction takes away meanwhile are no damage, and their successors are read too."""
    checked: dict[str, tuple[list[Problem], Keys | None]] = {}
    while unchecked := [name for name in cache.names() if name not in checked]:
        for name in unchecked:
            checked[name] = _check_segment(cache, name)
        if all(keys is not None and not problems for problems, keys in map(checked.__getitem__, unchecked)):
            break
    present = set(cache.names())
    problems = [problem for name, (found, _) in checked.items() if name in present for problem in found]
    return problems, join(keys for _, keys in checked.values() if keys is not None)


def _readable_history(store: Store, name: str) -> History:
    versions = {}
    for id in store.versions.ids(name):
        with suppress(DamagedError):
            versions[id] = store.versions.read(name, id)
    return History(name, versions)


def _check_dataset(store: Store, history: History, indexes: dict[str, KeyIndex]) -> Iterator[Problem]:
    aside = store.objects.list(f"quarantine/versions/{history.name}/")
    for version in history.versions.values():
        for parent in set(version.parents) - history.versions.keys():
            if f"quarantine/{(path := version_path(history.name, parent))}" not in aside:
                yield from _attempt(partial(store.versions.read, history.name, parent))
    for path, pack in pictures.packs(store.records, history.name).items():
        if _attempt(partial(store.records.blob, pictures.pack_path(history.name, pack), pack)):
            yield Problem(path, "lists thumbnails that are missing or damaged")
    present = store.objects.list(f"datasets/{history.name}/rows/")
    for version in history.live():
        yield from _attempt(partial(store.versions.failures, version))
        lacking: list[str] = []
        for part in version.content.parts:
            if version in history.heads:
                try:
                    rows = read_part(store.records, version, part)
                    lacking += rows["id"].filter(indexes[str(version.content.kind)].find(keys_of(rows)) < 0).to_pylist()
                except DamagedError as error:
                    yield Problem(error.path, error.cause)
            elif (path := part_path(history.name, part)) not in present:
                yield Problem(path, "is missing")
        if lacking:
            yield Problem(
                version.path, f"has {len(lacking):,} rows whose vectors are not in the store: {listing(lacking, 3)}"
            )


def find_damage(store: Store) -> list[Problem]:
    store.identity()
    # Versions are listed first, since their vectors are always published before them.
    histories = [_readable_history(store, name) for name in store.versions.names()]
    problems, indexes = [], {}
    for kind in KINDS:
        found, keys = _check_cache(store.cache(kind))
        problems += found
        indexes[str(kind)] = KeyIndex(keys)
    for folder in ("versions/", "datasets/", "setups/", "selections/"):
        reads = (
            partial(inventory.checked_bytes, store.records, p) for p in inventory.known_objects(store.records, folder)
        )
        problems += [problem for found in store.records.each(_attempt, reads) for problem in found]
    for history in histories:
        problems += _check_dataset(store, history, indexes)
    return list({problem.path: problem for problem in problems}.values())


def _salvage(cache: Cache, name: str) -> None:
    """Publish a damaged segment's good chunks anew, then drop it."""
    with suppress(DamagedError):
        segment: Segment = cache.segment(name)
        keys, rows = segment.read_keys(cache.records), segment.marker.chunk_rows
        good = {}
        for at in range(len(segment.marker.chunks)):
            with suppress(DamagedError):
                good[at] = segment.read_chunk(cache.records, at)
        if good:
            kept = join(keys[at * rows : (at + 1) * rows] for at in good)
            cut = np.isin([key.hex() for key in kept.tolist()], segment.marker.cut)
            vectors = np.concatenate(list(good.values()))
            cache.add(kept, vectors, cut=cut, runtime=segment.marker.runtime, replaces=[segment])
    cache.records.objects.delete(marker_path(cache.kind, name))


def _quarantine(store: Store, path: str) -> None:
    try:
        data = store.records.raw(path)
    except MissingError:
        data = b""
    store.objects.write(f"quarantine/{path}", data)
    store.objects.delete(path)


def mend(store: Store, problems: list[Problem]) -> None:
    """Nothing is destroyed: damaged records go to `quarantine/`, and damaged chunks wait for a prune."""
    paths = {problem.path for problem in problems if "whose vectors" not in problem.problem}
    for kind in KINDS:
        for name in store.cache(kind).names():
            if any(path.startswith((f"cache/{kind}/{name}/", marker_path(kind, name))) for path in paths):
                _salvage(store.cache(kind), name)
    for name in store.versions.names():
        for version in _readable_history(store, name).versions.values():
            content = version.content
            needs = {part_path(name, part) for part in content.parts} | {
                f"datasets/{name}/failed/{content.failed}.json"
            }
            if needs & paths:
                _quarantine(store, version.path)
    for path in sorted(paths):
        if not path.startswith(("cache/", "markers/")):
            _quarantine(store, path)
