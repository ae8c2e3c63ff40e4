"""The one table of what a store holds. It drives `verify`, `sync`, pruning and the service.

A path that fits no kind is not the store's: it is never checked, copied, deleted or served.
"""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import Any, NamedTuple

from featurestore.keys import KINDS
from featurestore.plumbing.objects import DECLARATION, IDENTITY, Entry
from featurestore.plumbing.sealing import HASH, unseal
from featurestore.store import indexes, measures, origins, selections, setups, thumbnails
from featurestore.store.history import VERSION, Version
from featurestore.store.leases import LEASE
from featurestore.store.records import NAME, QUARANTINE, UNIQUE_NAME, Records
from featurestore.store.scope import DatasetScope, Kept, StoreScope
from featurestore.store.segments import Marker


class Form(Enum):
    SEALED = auto()
    """JSON that carries its own checksum."""
    BLOB = auto()
    """Bytes that are named by their checksum. One is kept for as long as a record points at it."""
    OWN = auto()
    """Checked and copied with what it describes: the store itself, or a segment."""
    PASSING = auto()
    """Neither checked, copied nor served."""


@dataclass(frozen=True, eq=False)
class RecordKind:
    """A kind belongs to a dataset if its pattern has the group `dataset`, and else to the store.

    `trim` says what is kept of a dataset's object, and `share` which of the store's objects travel.
    """

    pattern: str
    form: Form
    schema: Any = None
    blobs_of: Callable[[Records, str], list[str]] | None = None
    trim: Callable[[Records, str, DatasetScope], Kept] | None = None
    share: Callable[[Records, StoreScope], Kept] | None = None
    made_again: bool = False
    """Whether it comes back by itself, so that losing it is no loss."""

    @cached_property
    def compiled(self) -> re.Pattern[str]:
        return re.compile(self.pattern)


_DATASET = f"(?P<dataset>{NAME})"
_CACHE = f"(?P<cache>{'|'.join(KINDS)})"
_SEGMENT = f"{_CACHE}/(?P<segment>{UNIQUE_NAME})"
_IN_DATASET = f"datasets/{_DATASET}"

MARKER = RecordKind(rf"markers/{_SEGMENT}\.json", Form.SEALED, Marker, made_again=True)
SEGMENT_FILE = RecordKind(rf"cache/{_SEGMENT}/(?:(?:keys/|vectors/)?zarr\.json|(?:keys|vectors)/c/\d+/0)", Form.OWN)
VERSION_RECORD = RecordKind(rf"versions/{_DATASET}/(?P<version>{VERSION})\.json", Form.SEALED, Version)
ROWS = RecordKind(rf"{_IN_DATASET}/rows/{HASH}\.parquet", Form.BLOB)
FAILED = RecordKind(rf"{_IN_DATASET}/failed/{HASH}\.json", Form.BLOB)
LEASE_RECORD = RecordKind(LEASE, Form.PASSING)
DRAFT = RecordKind(r"(?:.+/)?\.[\w.-]+\.[0-9a-f]{12}\.tmp(?:/.+)?", Form.PASSING)
QUARANTINED = RecordKind(f"{QUARANTINE}(?P<original>.+)", Form.PASSING)

RECORD_KINDS = (
    RecordKind(re.escape(DECLARATION), Form.OWN),
    RecordKind(re.escape(IDENTITY), Form.OWN),
    RecordKind(rf"(?:cache/(?:{_CACHE}/)?)?zarr\.json", Form.OWN),
    MARKER,
    SEGMENT_FILE,
    VERSION_RECORD,
    ROWS,
    FAILED,
    RecordKind(rf"{_IN_DATASET}/sources/{HASH}\.json", Form.SEALED, origins.Origin, trim=origins.trim),
    RecordKind(rf"{_IN_DATASET}/thumbnails/{HASH}\.msgpack", Form.BLOB),
    RecordKind(
        rf"{_IN_DATASET}/thumbnails/{HASH}-{HASH}\.json",
        Form.SEALED,
        thumbnails.Pack,
        blobs_of=thumbnails.blobs_of,
        trim=thumbnails.trim,
    ),
    RecordKind(rf"{_IN_DATASET}/measures/{HASH}\.npy", Form.BLOB, trim=measures.trim),
    RecordKind(rf"{_IN_DATASET}/indexes/{HASH}\.npy", Form.BLOB, made_again=True),
    RecordKind(
        rf"{_IN_DATASET}/indexes/{VERSION}\.json",
        Form.SEALED,
        indexes.IndexRecord,
        blobs_of=indexes.blobs_of,
        trim=indexes.trim,
        made_again=True,
    ),
    RecordKind(rf"selections/{_DATASET}/{HASH}\.keys", Form.BLOB),
    RecordKind(
        rf"selections/{_DATASET}/{HASH}\.json",
        Form.SEALED,
        selections.Selection,
        blobs_of=selections.blobs_of,
        trim=selections.trim,
    ),
    RecordKind(rf"setups/{NAME}/{UNIQUE_NAME}\.json", Form.SEALED, setups.Saved, share=setups.share),
    LEASE_RECORD,
    DRAFT,
    QUARANTINED,
)
_TOP_FOLDERS = [re.match(r"[a-z]+/", kind.pattern) for kind in RECORD_KINDS]
FOLDERS = tuple(dict.fromkeys(match[0] for match in _TOP_FOLDERS if match))


class Known(NamedTuple):
    """One of the store's objects, and what its path says."""

    path: str
    kind: RecordKind
    fields: dict[str, str]

    @property
    def dataset(self) -> str | None:
        return self.fields.get("dataset")

    @property
    def segment(self) -> tuple[str, str]:
        return self.fields["cache"], self.fields["segment"]


def recognise(path: str) -> Known | None:
    for kind in RECORD_KINDS:
        if match := kind.compiled.fullmatch(path):
            if kind is QUARANTINED and not recognise(match["original"]):
                continue
            return Known(path, kind, match.groupdict())
    return None


def is_served(path: str) -> bool:
    known = recognise(path)
    return known is not None and known.kind.form is not Form.PASSING


def checked_bytes(records: Records, known: Known) -> bytes:
    if known.kind.form is Form.BLOB:
        return records.named_blob(known.path)
    data = records.raw(known.path)
    unseal(known.path, data, known.kind.schema)
    return data


class Inventory:
    """The store's own objects, from one listing."""

    def __init__(self, records: Records, folders: Iterable[str] = FOLDERS) -> None:
        listed = {path: entry for folder in folders for path, entry in records.objects.list(folder).items()}
        self.known = {path: known for path in sorted(listed) if (known := recognise(path))}
        self.entries: dict[str, Entry] = {path: listed[path] for path in self.known}
        self._by_dataset: dict[str, list[Known]] = {}
        for known in self.known.values():
            if known.dataset:
                self._by_dataset.setdefault(known.dataset, []).append(known)

    def __contains__(self, path: str) -> bool:
        return path in self.known

    def of_kind(self, kind: RecordKind) -> list[Known]:
        return [known for known in self.known.values() if known.kind is kind]

    def of_dataset(self, name: str) -> list[Known]:
        return self._by_dataset.get(name, [])

    @property
    def datasets(self) -> list[str]:
        """With those that have objects, but no version."""
        return list(self._by_dataset)


def kept(records: Records, objects: Iterable[Known], scope: DatasetScope) -> Kept:
    """What the scope's versions need, and what belongs with them among a dataset's objects."""
    found: Kept = dict.fromkeys(path for version in scope.versions for path in version.blob_paths)
    for known in objects:
        if known.kind.trim:
            found |= known.kind.trim(records, known.path, scope)
    return found
