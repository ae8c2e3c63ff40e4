"""What a place that holds a store's objects must offer, and how such a place is known."""

import errno
import os
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import NamedTuple, Protocol

from featurestore.errors import FeaturestoreError

DECLARATION = "format/store.json"
IDENTITY = "encoder/identity.json"
HDF5_SUFFIXES = (".h5", ".hdf5")
NO_PERMISSION = (errno.EACCES, errno.EPERM, errno.EROFS)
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

    def staged(self, folder: str) -> Paths:
        """The objects below a folder that will appear only at the end of `writing`."""
        ...

    def sweep(self, before: float, *, dry_run: bool) -> Paths:
        """Delete and name what writers left outside the objects before that time."""
        ...

    def writing(self, *, wait: bool = True, resumes: str | None = None) -> AbstractContextManager[None]:
        """Encloses every write. It may nest.

        Where writes appear only at the end, the vectors of a block that fails wait for one with the same `resumes`.
        """
        ...


class Unstaged:
    """The part of `Objects` that has nothing to do where each write appears at once."""

    one_writer = False

    def staged(self, folder: str) -> Paths:
        return []

    def sweep(self, before: float, *, dry_run: bool) -> Paths:
        return []

    def writing(self, *, wait: bool = True, resumes: str | None = None) -> AbstractContextManager[None]:
        return nullcontext()


def holds_store(folder: str | os.PathLike[str]) -> bool:
    return Path(folder, DECLARATION).exists()
