"""Checked reads and writes. Whatever comes out of a store has passed a checksum and a schema."""

import re
import secrets
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from featurestore import limits
from featurestore.errors import UsageError
from featurestore.plumbing.local_cache import Downloads
from featurestore.plumbing.objects import Objects
from featurestore.plumbing.sealing import MissingError, altered, checksum, seal, unseal
from featurestore.store.binding import Binding
from featurestore.store.leases import Leases

T = TypeVar("T")
R = TypeVar("R")
NAME = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}"
UNIQUE_NAME = r"[0-9a-f]{16}-[0-9a-f]{12}"
QUARANTINE = "quarantine/"
_DELETES_A_CHECK = 256
_FEWEST_FOR_THREADS = 3
_LOCAL_THREADS, _REMOTE_THREADS = 4, 16


def check_name(name: str, what: str) -> str:
    if not re.fullmatch(NAME, name) or name.endswith("."):
        raise UsageError(
            f"{name!r} can't name a {what}. Use up to 100 ASCII letters, digits, '.', '_' and '-', "
            "beginning with a letter or digit."
        )
    return name


def unique_name(*, beside: str | None = None) -> str:
    """A name that no other writer will choose. It sorts by time, which is now or that of the name `beside`."""
    moment = beside.partition("-")[0] if beside else f"{time.time_ns():016x}"
    return f"{moment}-{secrets.token_hex(6)}"


class Records:
    def __init__(self, objects: Objects, *, downloads: bool = True) -> None:
        self.objects = objects
        self.binding = Binding(objects)
        self.leases = Leases(objects)
        self.unwritten: dict[str, bytes] = {}
        """Blobs of versions that a reader has joined in memory."""
        self._downloads = Downloads() if objects.remote and downloads else None

    def raw(self, path: str) -> bytes:
        try:
            return self.objects.read(path)
        except FileNotFoundError:
            raise MissingError(path) from None

    def exists(self, path: str) -> bool:
        return path in self.objects.list(path.rpartition("/")[0] + "/")

    def blob(self, path: str, expected: str) -> bytes:
        """Bytes whose checksum another record gives."""
        if path in self.unwritten:
            return self.unwritten[path]
        name = f"{self.objects.address}/{path}#{expected}"
        data = self._downloads.get(name) if self._downloads else None
        if data and checksum(data) == expected:
            return data
        data = self.raw(path)
        if checksum(data) != expected:
            raise altered(path)
        if self._downloads:
            self._downloads.put(name, data)
        return data

    def named_blob(self, path: str) -> bytes:
        """Bytes whose checksum is their name."""
        return self.blob(path, path.rpartition("/")[2].partition(".")[0])

    def read(self, path: str, schema: type[T]) -> T:
        return unseal(path, self.raw(path), schema)

    def check_writable(self) -> None:
        """That this is still the store that was opened, and that no prune can have overtaken the writer."""
        self.binding.check_unchanged()
        self.leases.check()

    def put(self, path: str, data: bytes) -> None:
        limits.check(len(data), limits.STORE_OBJECT_BYTES, f"The object {path}", "bytes")
        self.check_writable()
        self.objects.write(path, data)

    def put_all(self, objects: dict[str, bytes]) -> None:
        """In order, so give blobs before the record that points at them."""
        with self.leases.writing():
            for path, data in objects.items():
                self.put(path, data)

    def write(self, path: str, record: object) -> None:
        self.put(path, seal(path, record))

    def delete(self, paths: Iterable[str]) -> None:
        paths = list(paths)
        for start in range(0, len(paths), _DELETES_A_CHECK):
            self.check_writable()
            self.each(self.objects.delete, paths[start : start + _DELETES_A_CHECK])

    def names(self, folder: str, pattern: str, suffix: str = ".json") -> list[str]:
        """The sorted names of a folder's records. Temporary files and other strays don't match."""
        fitting = re.compile(f"({pattern}){re.escape(suffix)}")
        matches = (fitting.fullmatch(path, len(folder)) for path in self.objects.list(folder))
        return sorted(match[1] for match in matches if match)

    def each(self, work: Callable[[T], R], items: Iterable[T]) -> list[R]:
        """Map in threads, which hide a remote store's latency. An error or Ctrl-C drops the rest."""
        items = list(items)
        if len(items) < _FEWEST_FOR_THREADS:
            return [work(item) for item in items]
        pool = ThreadPoolExecutor(_REMOTE_THREADS if self.objects.remote else _LOCAL_THREADS)
        try:
            return list(pool.map(work, items))
        finally:
            pool.shutdown(cancel_futures=True)
