"""Places that hold a store's objects: a folder, a bucket, an HDF5 file or a service."""

import os
import re
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple, Protocol

from featurestore.errors import FeaturestoreError, UsageError

DECLARATION = "format/store.json"
HDF5_SUFFIXES = (".h5", ".hdf5")


class Entry(NamedTuple):
    size: int
    modified: float


class NotWritableError(FeaturestoreError):
    """The store takes no writes from this user, or none just now."""


class Objects(Protocol):
    """Byte strings under `/`-separated paths. Each appears whole or not at all."""

    address: str
    remote: bool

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

    def writing(self, *, wait: bool = True) -> AbstractContextManager[None]:
        """Encloses every write. It may nest."""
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
