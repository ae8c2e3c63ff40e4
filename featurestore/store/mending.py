"""Putting damage right, or setting it aside so that embed, import or sync can fill the gap.

Nothing is rolled back: a damaged version stays the newest until it is made whole or the user moves on.
"""

from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import cast

import msgspec
import numpy as np

from featurestore.errors import Damage, DamagedError
from featurestore.keys import Kind, join
from featurestore.plumbing.sealing import MissingError, repaired
from featurestore.store import kinds
from featurestore.store.cache import Cache
from featurestore.store.history import Content, Version, version_path
from featurestore.store.kinds import Form, Known
from featurestore.store.records import QUARANTINE, Records
from featurestore.store.segments import GROUP, GROUPS, marker_path
from featurestore.store.store import Store, as_store
from featurestore.store.verification import Problem, find_damage

_ROUNDS = 6  # A mended record can bring to light the damage of what it points at.


@dataclass
class Mended:
    """`lost` is what has been given up, and `left` what an embed, import or sync must still fill in."""

    mended: list[Problem] = field(default_factory=list)
    lost: list[Problem] = field(default_factory=list)
    left: list[Problem] = field(default_factory=list)


def _keep_aside(records: Records, path: str) -> bytes:
    """Copy an object to the quarantine. An empty copy says that it was missing."""
    try:
        data = records.raw(path)
    except MissingError:
        data = b""
    if data or not records.exists(QUARANTINE + path):
        records.objects.write(QUARANTINE + path, data)
    return data


def _set_aside(records: Records, path: str) -> None:
    _keep_aside(records, path)
    records.delete([path])


def _restore_bit(records: Records, path: str) -> bool:
    sound = repaired(path, _keep_aside(records, path))
    if sound:
        records.put(path, sound)
    return sound is not None


def _salvage(cache: Cache, name: str) -> None:
    """Publish a damaged segment's good chunks anew, then drop it. Without its marker or keys, it stays as it is."""
    records, marker = cache.records, marker_path(cache.kind, name)
    try:
        segment = cache.segment(name)
        keys, rows = segment.read_keys(records), segment.marker.chunk_rows
    except DamagedError:
        _set_aside(records, marker)
        return
    good = {}
    for at in range(len(segment.marker.chunks)):
        with suppress(DamagedError):
            good[at] = segment.read_chunk(records, at)
    if good:
        kept, was = join(keys[at * rows : (at + 1) * rows] for at in good), segment.marker
        cut = np.isin([key.hex() for key in kept.tolist()], was.cut)
        vectors = np.concatenate(list(good.values()))
        cache.add(kept, vectors, cut=cut, runtime=was.runtime, owner=was.owner, replaces=[segment])
    segment.delete(records)


def _stand_in(store: Store, name: str, id: str, remains: bytes) -> Version:
    """A record that keeps a ruined version's place, so that its parent doesn't pass for the newest."""
    history = store.versions.history(name, lenient=True)
    named = [other for other in history.arrived if other != id and other.encode() in remains]
    others = [head.id for head in history.heads if id not in history.ancestors(head.id)]
    if id in history.missing_parents:  # Other ruined records that nothing follows may have led to this one.
        others += history.arrived.keys() - history.versions.keys() - history.missing_parents
    parents = [other for other in named or others if id not in history.ancestors(other)]
    removal = Version(name, tuple(sorted(parents)), Content(), datetime.now(UTC))
    if removal.id == id:
        return removal
    before = next((history.versions[one].content for one in parents if one in history.versions), Content())
    content = Content(before.kind or "images", layout=before.layout)
    return msgspec.structs.replace(removal, content=content, absent="lost", stands_for=id)


def _mend_version(store: Store, known: Known, problem: Problem) -> bool:
    """Says whether the version's rows are given up."""
    name, id = str(known.dataset), known.fields["version"]
    if problem.kind in (Damage.INCOMPLETE, Damage.NO_VECTORS):
        history = store.versions.history(name, lenient=True)
        if history.versions[id] in history.heads:
            return False
        store.versions.put(msgspec.structs.replace(history.versions[id], absent="lost"))
        return True
    remains = _keep_aside(store.records, known.path)
    return not store.versions.put(_stand_in(store, name, id, remains)).removed


def _mend(store: Store, known: Known, problem: Problem) -> bool:
    """Says whether something is lost."""
    if known.kind is kinds.VERSION_RECORD:
        return _mend_version(store, known, problem)
    if known.path in GROUPS:
        store.records.put(known.path, GROUP)
        return False
    if known.kind in (kinds.MARKER, kinds.SEGMENT_FILE):
        kind, name = known.segment
        cache = store.cache(cast(Kind, kind))
        if name in cache.names():
            _salvage(cache, name)
        return False
    _set_aside(store.records, known.path)
    # What is lost with a blob is named where it is pointed at.
    return not known.kind.made_again and (known.kind.form is Form.SEALED or known.kind.trim is not None)


def _mend_binding(records: Records) -> list[Problem]:
    repairs = records.binding.repairs()
    for path, data in repairs.items():
        _keep_aside(records, path)
        records.objects.write(path, data)
    return [Problem(path, "had a flipped bit", Damage.ALTERED) for path in repairs]


def _may_be_flipped_bit(problem: Problem) -> bool:
    known = kinds.recognise(problem.path)
    return known is not None and known.kind.form is Form.SEALED and problem.kind in (Damage.ALTERED, Damage.MALFORMED)


def _restore_bits(store: Store, problems: list[Problem]) -> list[Problem]:
    """Gives the problems that this ends."""
    suspects = filter(_may_be_flipped_bit, problems)
    return [problem for problem in suspects if _restore_bit(store.records, problem.path)]


def _followed_first(store: Store, problems: list[Problem]) -> list[Problem]:
    """Ruined versions that a sound one follows come first, since their place in the history is surest."""
    histories = store.versions.histories(lenient=True)
    followed = {version_path(history.name, id) for history in histories for id in history.missing_parents}
    return sorted(problems, key=lambda problem: problem.path not in followed)


def mend(store: Store) -> Mended:
    result = Mended()
    if store.records.binding.repairs():
        with store.writing():
            result.mended += _mend_binding(store.records)
    result.left = find_damage(as_store(store))
    if not result.left:
        return result
    handled: set[Problem] = set()
    with store.writing(), store.records.leases.writing():
        for _ in range(_ROUNDS):
            new = [problem for problem in result.left if problem not in handled]
            if not new:
                break
            # Flipped bits go first, since a damaged record makes what it points at look lost.
            restored = _restore_bits(store, new)
            if not restored:
                for problem in _followed_first(store, new):
                    known = kinds.recognise(problem.path)
                    if known and _mend(store, known, problem):
                        result.lost.append(problem)
            handled.update(restored or new)
            result.left = find_damage(store.afresh())
    unmended = {problem.path for problem in (*result.lost, *result.left)}
    result.mended += sorted((problem for problem in handled if problem.path not in unmended), key=lambda p: p.path)
    return result
