"""Reading every object to find damage."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from featurestore.errors import Damage, DamagedError, listing
from featurestore.keys import KINDS, ROW_KINDS, KeyIndex, Keys, Kind, as_keys, join
from featurestore.store import kinds
from featurestore.store.cache import Cache
from featurestore.store.history import History, Version, of_kind, version_path
from featurestore.store.kinds import Form, Inventory, Known
from featurestore.store.records import Records
from featurestore.store.rows import PartKeys, keys_of, read_parts
from featurestore.store.segments import GROUP, GROUPS
from featurestore.store.store import Store
from featurestore.store.versions import read_failures
from featurestore.vectors import Mask


@dataclass(frozen=True)
class Problem:
    path: str
    problem: str
    kind: Damage


class _Checked(NamedTuple):
    problems: list[Problem]
    keys: Keys


def _problem(error: DamagedError) -> Problem:
    return Problem(error.path, error.cause, error.kind)


def _attempt(read: Callable[[], object]) -> list[Problem]:
    try:
        read()
    except DamagedError as error:
        return [_problem(error)]
    return []


def _check_bytes(records: Records, path: str, expected: bytes) -> None:
    if records.raw(path) != expected:
        raise DamagedError(path, "is altered, so stock Zarr would misread the cache", Damage.ALTERED)


def _check_segment(cache: Cache, name: str) -> _Checked:
    records = cache.records
    try:
        segment = cache.segment(name)
        keys = segment.read_keys(records)
    except DamagedError as error:
        return _Checked([_problem(error)], as_keys([]))

    reads: list[Callable[[], object]] = [partial(_check_bytes, records, *item) for item in segment.metadata().items()]
    reads += [partial(segment.read_chunk, records, at) for at in range(len(segment.marker.chunks))]
    return _Checked([problem for found in records.each(_attempt, reads) for problem in found], keys)


def _check_cache(cache: Cache) -> _Checked:
    """Segments that a compaction takes away meanwhile are no damage, and their successors are read too."""
    checked: dict[str, _Checked] = {}
    while unchecked := [name for name in cache.names() if name not in checked]:
        for name in unchecked:
            checked[name] = _check_segment(cache, name)
        if not any(checked[name].problems for name in unchecked):
            break
    present = set(cache.names())
    problems = [problem for name, segment in checked.items() if name in present for problem in segment.problems]
    return _Checked(problems, join(segment.keys for segment in checked.values()))


def _check_object(records: Records, known: Known) -> list[Problem]:
    problems = _attempt(partial(kinds.checked_bytes, records, known))
    if not problems and known.kind.blobs_of:
        blobs = known.kind.blobs_of(records, known.path)
        if any(_attempt(partial(records.named_blob, path)) for path in blobs):
            problems = [Problem(known.path, "points at data that is missing or damaged", Damage.INCOMPLETE)]
    # An object that was listed and is now gone has been pruned.
    return problems if not problems or records.exists(known.path) else []


def _lacking_vectors(records: Records, version: Version, parts: set[str], cached: KeyIndex) -> Problem:
    chosen = [part for path, part in version.parts_by_path.items() if path in parts]
    rows = read_parts(records, version, chosen)
    ids = rows["id"].filter(~cached.has(keys_of(rows)))
    return Problem(
        version.path, f"has {len(ids):,} rows whose vectors are not in the store: {listing(ids, 3)}", Damage.NO_VECTORS
    )


def _in_none_of(indexes: list[KeyIndex], keys: Keys) -> Mask:
    return ~np.any([index.has(keys) for index in indexes], axis=0)


def _check_dataset(records: Records, history: History, cached: dict[Kind, KeyIndex]) -> Iterator[Problem]:
    for parent in sorted(history.missing_parents - history.arrived.keys()):
        yield Problem(version_path(history.name, parent), "is missing", Damage.MISSING)
    versions = [version for version in history.live() if not version.absent or version in history.heads]
    parts = PartKeys(records, versions)
    yield from map(_problem, parts.damaged.values())
    newest = [head for head in history.heads if head in versions]
    # Vectors that the newest version lacks too come back with its own, so they are named just there.
    awaited = KeyIndex(parts.of(newest))
    lacking, lacking_alone = set(), set()
    for kind in ROW_KINDS:
        own, held = of_kind(versions, kind), cached[kind]
        lacking |= parts.having(own, partial(_in_none_of, [held]))
        lacking_alone |= parts.having(own, partial(_in_none_of, [held, awaited]))
    for version in versions:
        failures = _attempt(partial(read_failures, records, version))
        yield from failures
        incomplete = lacking if version in newest else lacking_alone
        if version.stands_for:
            yield Problem(version.path, "is lost, so nothing says which rows it had", Damage.INCOMPLETE)
        elif not parts.damaged.keys().isdisjoint(version.part_paths):
            lost = version.content.rows - len(parts.of([version]))
            yield Problem(version.path, f"has lost {lost:,} of its {version.content.rows:,} rows", Damage.INCOMPLETE)
        elif failures:
            yield Problem(version.path, "has lost its list of unreadable files", Damage.INCOMPLETE)
        elif not incomplete.isdisjoint(version.part_paths):
            with suppress(DamagedError):
                yield _lacking_vectors(records, version, incomplete, cached[version.content.kind or "images"])


def find_damage(store: Store) -> list[Problem]:
    store.identity()  # Damage to the encoder's record is an error, since it can't be set aside.
    records = store.records
    # Versions are listed first, since their vectors are always published before them.
    histories = store.versions.histories(lenient=True)
    problems, cached = [], {}
    for kind in KINDS:
        found, keys = _check_cache(store.cache(kind))
        problems += found
        cached[kind] = KeyIndex(keys)
    if records.objects.list("markers/"):  # The groups are written before the first segment.
        problems += [problem for path in GROUPS for problem in _attempt(partial(_check_bytes, records, path, GROUP))]
    checked = [
        known
        for known in Inventory(records).known.values()
        if known.kind.form in (Form.SEALED, Form.BLOB) and known.kind is not kinds.MARKER
    ]
    problems += [problem for found in records.each(partial(_check_object, records), checked) for problem in found]
    for history in histories:
        problems += _check_dataset(records, history, cached)
    return list({problem.path: problem for problem in problems}.values())
