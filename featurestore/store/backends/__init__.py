"""Places that hold a store's objects: a folder, a bucket, an HDF5 file or a service."""

import os
import re
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple, Protocol

from featurestore.errors import FeaturestoreError, UsageError

DECLARATION = "format/store.json"
IDENTITY = "encoder/identity.json"
HDF5_SUFFIXES = (".h5", ".hdf5")
Paths = list[str]


class Entry(NamedTuple):
    size: int
    modified: float


class NotWritableError(FeaturestoreError):
    """The store takes no writes from this user, or none just now."""


class OccupiedError(NotWritableError):
    """Another writer has the store, and will give it back."""


class UnavailableError(FeaturestoreError):
    """One object can't be fetched, though the bucket answers."""

    def __init__(self, address: str, reason: str) -> None:
        super().__init__(f"{address} can't be fetched: {reason}.")
        self.reason = reason


class Objects(Protocol):
    """Byte strings under `/`-separated paths. Each appears whole or not at all."""

    address: str
    remote: bool
    one_writer: bool

    def read(self, path: str) -> bytes:
        """Raises FileNotFoundError where there is no such object."""
        ...

    def list(self, folder: str) -> dict[str, Entry]:
        """Every object below a folder, by its full path. The folder ends in `/`, or is empty for all."""
        ...

    def write(self, path: str, data: bytes) -> None: ...

    def create(self, path: str, data: bytes) -> None:
        """Write unless the object exists; of racing writers, one wins. It must be alone in its folder."""
        ...

    def delete(self, path: str) -> None: ...

    def now(self) -> float:
        """The time by the clock that dates the objects, which may not be this machine's."""
        ...

    def sweep(self, before: float, *, dry_run: bool) -> Paths:
        """Delete and name what writers left outside the objects before that time."""
        ...

    def writing(self, *, wait: bool = True, resumes: str | None = None) -> AbstractContextManager[None]:
        """Encloses every write. It may nest.

        Where writes appear only at the end, the vectors of a block that fails wait for one with the same `resumes`.
        """
        ...


def holds_store(folder: str | os.PathLike[str]) -> bool:
    return Path(folder, DECLARATION).exists()


def open_objects(location: str | os.PathLike[str]) -> Objects:
    """The back end for an address. Each is imported only when used, so that commands start quickly."""
    address = os.fspath(location)
    if address.startswith("s3://"):
        from featurestore.store.backends.bucket import Bucket

        return Bucket(address)
    if address.startswith(("http://", "https://")):
        from featurestore.store.backends.service import Service

        return Service(address)
    if "://" in address or not address or re.fullmatch(r"[\w.-]+:\d+/?", address):
        raise UsageError("A store is a folder, an .h5 file, s3://bucket/prefix or http://host:port.")
    if address.lower().endswith(HDF5_SUFFIXES):
        from featurestore.store.backends.hdf5 import Hdf5File

        return Hdf5File(address)
    from featurestore.store.backends.folder import Folder

    return Folder(address)
