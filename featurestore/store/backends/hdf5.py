"""A store as one HDF5 file.

The file is never changed in place. A writer takes a lock, stages objects in a folder beside the file, then packs
both into a new file and renames it. The vectors that a broken-off embed has staged wait for that same embed, into
that same store; nothing else that was staged outlasts its writer.
"""

import errno
import hashlib
import re
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock
import h5py

from featurestore.errors import DamagedError, FeaturestoreError
from featurestore.notices import notice
from featurestore.plumbing import atomic
from featurestore.plumbing.atomic import Permissions
from featurestore.plumbing.hdf5 import HDF5_ERRORS, new_hdf5
from featurestore.plumbing.objects import (
    DECLARATION,
    IDENTITY,
    NO_PERMISSION,
    Entry,
    NotWritableError,
    OccupiedError,
    Paths,
)
from featurestore.store.backends.folder import Folder
from featurestore.store.backends.hdf5_layout import Contents, pack

_WAIT_SECONDS = 60
_STAGED = r"featurestore-[0-9a-f]{32}"
_ONCE = "featurestore-" + "0" * 32
_RESUMED = (DECLARATION, IDENTITY, "zarr.json", "cache/", "markers/")
_NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)


class Hdf5File:
    remote = False
    one_writer = True

    def __init__(self, address: str) -> None:
        self.address = address
        self.file = Path(address).expanduser().resolve()
        self._stagings = self.file.with_name(self.file.name + ".staging")
        self._opened: tuple[object, Contents] | None = None
        self._staging: Folder | None = None
        self._deleted: set[str] = set()
        self._opening, self._one_writer = threading.RLock(), threading.RLock()
        self._contents()

    def _stamp(self) -> object:
        try:
            status = self.file.stat()
        except (FileNotFoundError, NotADirectoryError):
            return None
        return status.st_ino, status.st_size, status.st_mtime_ns

    def _contents(self) -> Contents:
        with self._opening:
            stamp = self._stamp()
            if not self._opened or self._opened[0] != stamp:
                self._opened = None  # HDF5 would share its cache with a file that was overwritten in place.
                self._opened = (stamp, Contents(self.file if stamp else None, self.address))
            return self._opened[1]

    def read(self, path: str) -> bytes:
        if staging := self._staging:
            with suppress(FileNotFoundError):
                return staging.read(path)
        if path in self._deleted:
            raise FileNotFoundError(path)
        return self._contents().read(path)

    def list(self, folder: str) -> dict[str, Entry]:
        staging = self._staging
        staged = staging.list(folder) if staging else {}
        packed = self._contents().list(folder)
        return {path: entry for path, entry in packed.items() if path not in self._deleted} | staged

    def _stage(self) -> Folder:
        assert self._staging, "writes belong inside `writing`"
        return self._staging

    def write(self, path: str, data: bytes) -> None:
        self._stage().write(path, data)

    def create(self, path: str, data: bytes) -> None:
        if path not in self._contents():
            self._stage().create(path, data)

    def delete(self, path: str) -> None:
        self._stage().delete(path)
        self._deleted.add(path)

    def now(self) -> float:
        return Folder(self.file.parent).now()

    def staged(self, folder: str) -> Paths:
        return [*self._stage().list(folder)]

    def sweep(self, before: float, *, dry_run: bool) -> Paths:
        """The staged work of embeds that were never run again."""
        folders = [folder for folder in self._stagings.glob("*") if re.fullmatch(_STAGED, folder.name)]
        folders = [folder for folder in folders if folder.name != _ONCE and not folder.is_symlink()]
        old = [f for f in folders if all(entry.modified <= before for entry in Folder(f).list("").values())]
        if not dry_run:
            for folder in old:
                shutil.rmtree(folder)
        return list(map(str, old))

    def _permissions(self) -> Permissions | None:
        return Permissions.of(self.file) if self.file.exists() else None

    def _staging_folder(self, resumes: str | None) -> Path:
        """Named after the work and the store, so that no other store or command finds it."""
        if resumes is None:
            return self._stagings / _ONCE
        contents = self._contents()
        store = [contents.read(path) for path in (DECLARATION, IDENTITY) if path in contents]
        return self._stagings / f"featurestore-{hashlib.sha256(repr([resumes, *store]).encode()).hexdigest()[:32]}"

    def _discard(self, folder: Path) -> None:
        shutil.rmtree(folder, ignore_errors=True)
        with suppress(OSError):
            self._stagings.rmdir()

    @contextmanager
    def writing(self, *, wait: bool = True, resumes: str | None = None) -> Iterator[None]:
        with self._one_writer:
            if self._staging:
                yield
                return
            with self._locked(wait):
                stamp, folder = self._stamp(), self._staging_folder(resumes)
                if self._stagings.is_symlink() or folder.is_symlink():
                    raise FeaturestoreError(f"{self._stagings} is or holds a link, which a store may not use.")
                self._discard(self._stagings / _ONCE)
                staging = Folder(folder, permissions=self._permissions())
                for path in staging.list(""):
                    if not path.startswith(_RESUMED):
                        staging.delete(path)
                self._staging = staging
                try:
                    yield
                    if self._deleted or staging.list(""):
                        self._pack(stamp)
                    self._discard(folder)
                finally:
                    self._staging, self._deleted = None, set()
                    self._discard(self._stagings / _ONCE)

    def _acquire(self, lock: filelock.BaseFileLock, wait: bool) -> None:
        try:
            lock.acquire(timeout=0)
        except filelock.Timeout:
            if not wait:
                raise
            notice(f"Waiting up to {_WAIT_SECONDS} s for another writer of {self.address}.")
            lock.acquire(timeout=_WAIT_SECONDS)

    @contextmanager
    def _locked(self, wait: bool) -> Iterator[None]:
        name = self.file.with_name(self.file.name + ".lock")
        lock = filelock.FileLock(name)
        try:
            permissions = self._permissions()
            if permissions:  # Renaming needs only the folder's permission, and would replace a read-only file.
                self.file.open("r+b").close()
            self._acquire(lock, wait)
        except filelock.Timeout:
            raise OccupiedError(
                f"Another command is writing to {self.address}, and an .h5 store has one writer at a time. "
                "Try again when it ends, or use a folder."
            ) from None
        except OSError as error:
            if error.errno in _NO_LOCKS:
                raise NotWritableError(
                    f"The file system of {self.address} has no locks, which the writer of an .h5 store needs. "
                    "Use a folder there, or write the file on a local disk."
                ) from error
            if error.errno in NO_PERMISSION:
                raise NotWritableError(
                    f"You may not write to {self.address} ({error.strerror}). Sync it to a store of your own."
                ) from error
            raise
        try:
            if permissions:
                permissions.apply(name)
            yield
        finally:
            lock.release()

    def _fill(self, packed: h5py.File, entries: dict[str, Entry]) -> None:
        try:
            pack(packed, self._contents(), entries, self.read)
            self._contents().copy_the_rest(packed)
        except (*HDF5_ERRORS, DamagedError) as error:
            if isinstance(error, OSError) and error.errno:
                raise
            raise FeaturestoreError(
                f"{self.address} is too damaged to be written anew ({type(error).__name__}). "
                "Sync what can be read to a new store."
            ) from error

    def _pack(self, stamp: object) -> None:
        atomic.remove_drafts(self.file)
        entries = {path: entry for path, entry in self.list("").items() if "/." not in "/" + path}
        with self._opening, atomic.replacing(self.file, self._permissions()) as draft:
            with new_hdf5(draft) as packed:
                self._fill(packed, entries)
            if self._stamp() != stamp:
                raise FeaturestoreError(f"{self.address} was replaced while it was written to. Run the command again.")
            self._opened = None  # Windows can't replace a file that is open.
