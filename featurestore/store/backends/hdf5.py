"""A store as one HDF5 file. Zarr arrays become chunked datasets, and every other object a dataset of bytes.

The file is never changed in place. A writer takes a lock, stages objects in a folder beside the file, then packs
both into a new file and renames it. What a killed writer staged is taken up by the next.
"""

import json
import logging
import re
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import filelock
import h5py
import numpy as np
from h5py._objects import phil

from featurestore import limits
from featurestore.errors import DamagedError, FeaturestoreError
from featurestore.files import atomic
from featurestore.files.hdf5 import HDF5_ERRORS, plain_datasets
from featurestore.store.backends import DECLARATION, Entry, NotWritableError
from featurestore.store.backends.folder import Folder

log = logging.getLogger(__name__)
_ARRAY_PART = re.compile(r"(cache/\w+/[^/]+/(?:keys|vectors))/(?:zarr\.json|c/(\d+)/0)")
_WAIT_SECONDS = 60


class _Packed(NamedTuple):
    dataset: h5py.Dataset
    entry: Entry
    first_row: int | None = None


class Hdf5File:
    remote = False

    def __init__(self, address: str) -> None:
        self.address = address
        self.file = Path(address).expanduser().resolve()
        self._opened: tuple[int, int] | None = None
        self._packed: dict[str, _Packed] = {}
        self._staging: Folder | None = None
        self._deleted: set[str] = set()
        self._one_writer = threading.RLock()
        self._refresh()

    def _refresh(self) -> None:
        if not self.file.exists():
            return
        status = self.file.stat()
        if self._opened == (status.st_ino, status.st_mtime_ns):
            return
        try:
            datasets = plain_datasets(h5py.File(self.file, "r", locking=False), self.address)
            if datasets and DECLARATION not in datasets:
                raise FeaturestoreError(
                    f"{self.address} is an HDF5 file, but not a store. "
                    "To make a store from its vectors, use `featurestore import`."
                )
            self._packed = {
                path: packed for name, dataset in datasets.items() for path, packed in _objects(name, dataset)
            }
        except HDF5_ERRORS as error:
            raise FeaturestoreError(
                f"{self.address} can't be read as HDF5 ({error}). Copy it again from where it came."
            ) from error
        self._opened = (status.st_ino, status.st_mtime_ns)

    def read(self, path: str) -> bytes:
        if staging := self._staging:
            try:
                return staging.read(path)
            except FileNotFoundError:
                pass
        if path not in self._packed:
            self._refresh()
        if path not in self._packed or path in self._deleted:
            raise FileNotFoundError(path)
        dataset, entry, first_row = self._packed[path]
        if entry.size > limits.STORE_OBJECT_BYTES:
            raise DamagedError(path, "is larger than anything that a store writes")
        try:
            if first_row is not None:
                with phil:  # h5py's own lock, which some releases forget to take for direct reads and writes.
                    return dataset.id.read_direct_chunk((first_row, 0))[1]
            return dataset.attrs["zarr"].encode() if dataset.ndim == 2 else dataset[()].tobytes()
        except HDF5_ERRORS as error:
            raise DamagedError(path, f"can't be read ({error})") from error

    def list(self, folder: str) -> dict[str, Entry]:
        staged = staging.list(folder) if (staging := self._staging) else {}
        self._refresh()
        packed = {
            path: packed.entry
            for path, packed in self._packed.items()
            if path.startswith(folder) and path not in self._deleted
        }
        return packed | staged

    def _stage(self) -> Folder:
        assert self._staging, "writes belong inside `writing`"
        return self._staging

    def write(self, path: str, data: bytes) -> None:
        self._stage().write(path, data)

    def create(self, path: str, data: bytes) -> None:
        if path not in self._packed:
            self._stage().create(path, data)

    def delete(self, path: str) -> None:
        self._stage().delete(path)
        self._deleted.add(path)

    @contextmanager
    def writing(self, *, wait: bool = True) -> Iterator[None]:
        with self._one_writer:
            if self._staging:
                yield
                return
            with self._locked(wait):
                self._refresh()
                folder = self.file.with_name(self.file.name + ".staging")
                if folder.is_symlink():
                    raise FeaturestoreError(f"{folder} is a link, which a store may not use. Remove it.")
                self._staging = Folder(folder)
                try:
                    yield
                    if self._deleted or self._staging.list(""):
                        self._pack()
                finally:
                    self._staging, self._deleted = None, set()
                shutil.rmtree(folder, ignore_errors=True)

    @contextmanager
    def _locked(self, wait: bool) -> Iterator[None]:
        lock = filelock.FileLock(self.file.with_name(self.file.name + ".lock"))
        try:
            if self.file.exists():
                self.file.open("r+b").close()
            try:
                lock.acquire(timeout=0)
            except filelock.Timeout:
                if not wait:
                    raise
                log.warning("Waiting up to %d s for another writer of %s.", _WAIT_SECONDS, self.address)
                lock.acquire(timeout=_WAIT_SECONDS)
        except filelock.Timeout:
            raise NotWritableError(
                f"Another command is writing to {self.address}, and an .h5 store has one writer at a time. "
                "Try again when it ends, or use a folder."
            ) from None
        except OSError as error:
            raise NotWritableError(
                f"You may not write to {self.address} ({error.strerror}). Sync it to a store of your own."
            ) from error
        try:
            yield
        finally:
            lock.release()

    def _pack(self) -> None:
        for abandoned in self.file.parent.glob(".*.tmp"):
            if abandoned.name.rsplit(".", 2)[0] == "." + self.file.name:
                abandoned.unlink()
        entries = {path: entry for path, entry in self.list("").items() if "/." not in "/" + path}
        # Through a Python file, a full disk is an OSError; HDF5's own driver can crash on closing.
        with atomic.replacing(self.file) as draft, draft.open("w+b") as stream, h5py.File(stream, "w") as packed:
            for path in sorted(entries, reverse=True):  # An array's zarr.json comes before its chunks.
                data, part = self.read(path), _ARRAY_PART.fullmatch(path)
                if part and part[2]:
                    if array := packed.get(part[1]):
                        with phil:
                            array.id.write_direct_chunk((int(part[2]) * array.chunks[0], 0), data)
                    continue
                if part:
                    layout = json.loads(data)
                    chunks = tuple(layout["chunk_grid"]["configuration"]["chunk_shape"])
                    dataset = packed.create_dataset(part[1], layout["shape"], layout["data_type"], chunks=chunks)
                    dataset.attrs["zarr"] = data.decode()
                else:
                    dataset = packed.create_dataset(path, data=np.frombuffer(data, np.uint8))
                dataset.attrs["modified"] = entries[path].modified
        self._refresh()


def _objects(name: str, dataset: h5py.Dataset) -> Iterator[tuple[str, _Packed]]:
    modified = float(dataset.attrs.get("modified", 0))
    if dataset.id.get_create_plist().get_nfilters() and dataset.ndim != 2:
        raise ValueError(f"{name} has a filter, which a store never uses")
    if dataset.ndim != 2:
        yield name, _Packed(dataset, Entry(dataset.nbytes, modified))
        return
    yield f"{name}/zarr.json", _Packed(dataset, Entry(0, modified))
    chunks: list[h5py.h5d.StoreInfo] = []
    dataset.id.chunk_iter(chunks.append)
    for chunk in chunks:
        row = chunk.chunk_offset[0]
        yield f"{name}/c/{row // dataset.chunks[0]}/0", _Packed(dataset, Entry(chunk.size, modified), row)
