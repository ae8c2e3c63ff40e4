"""Checked reads and writes. Whatever comes out of a store has passed a checksum and a schema."""

import re
import secrets
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Any, TypeVar

import msgspec
import xxhash

from featurestore import limits
from featurestore.errors import DamagedError, UsageError
from featurestore.store.backends import Objects
from featurestore.store.local_cache import Downloads

T = TypeVar("T")
R = TypeVar("R")
NAME = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}"
UNIQUE_NAME = r"[0-9a-f]{16}-[0-9a-f]{12}"
Checksum = Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f]{32}\Z")]


class MissingError(DamagedError):
    def __init__(self, path: str, cause: str = "is missing") -> None:
        super().__init__(path, cause)


def checksum(data: bytes) -> str:
    return xxhash.xxh3_128_hexdigest(data)


def check_name(name: str, what: str) -> str:
    if not re.fullmatch(NAME, name) or name.endswith("."):
        raise UsageError(
            f"{name!r} can't name a {what}. Use up to 100 ASCII letters, digits, '.', '_' and '-', "
            "beginning with a letter or digit."
        )
    return name


def unique_name() -> str:
    """A name that no other writer will choose, and that sorts by time."""
    return f"{time.time_ns():016x}-{secrets.token_hex(6)}"


class _Sealed(msgspec.Struct):
    checksum: str
    record: msgspec.Raw


def decode(
    path: str, data: bytes | msgspec.Raw, schema: type[T], *, using: Callable[..., Any] = msgspec.json.decode
) -> T:
    try:
        return using(data, type=schema)
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise DamagedError(path, f"is damaged ({error})") from error


def seal(path: str, record: object) -> bytes:
    """JSON with a checksum that covers the path too, so that a misplaced record shows."""
    body = msgspec.json.encode(record)
    return msgspec.json.encode(_Sealed(checksum(path.encode() + body), msgspec.Raw(body)))


class Records:
    def __init__(self, objects: Objects, *, downloads: bool = True) -> None:
        self.objects = objects
        self._downloads = Downloads() if objects.remote and downloads else None

    def raw(self, path: str) -> bytes:
        try:
            return self.objects.read(path)
        except FileNotFoundError:
            raise MissingError(path) from None

    def blob(self, path: str, expected: str) -> bytes:
        """Bytes whose checksum another record gives."""
        name = f"{self.objects.address}/{path}#{expected}"
        if self._downloads and (data := self._downloads.get(name)) and checksum(data) == expected:
            return data
        data = self.raw(path)
        if checksum(data) != expected:
            raise DamagedError(path, "is altered or misplaced: its checksum is not the recorded one")
        if self._downloads:
            self._downloads.put(name, data)
        return data

    def put_blob(self, folder: str, suffix: str, data: bytes) -> str:
        """Store bytes under their checksum, and return it."""
        limits.check(len(data), limits.STORE_OBJECT_BYTES, f"An object for {folder}", "bytes")
        name = checksum(data)
        self.objects.write(f"{folder}/{name}{suffix}", data)
        return name

    def read(self, path: str, schema: type[T]) -> T:
        sealed = decode(path, self.raw(path), _Sealed)
        if sealed.checksum != checksum(path.encode() + bytes(sealed.record)):
            raise DamagedError(path, "is altered or misplaced: its checksum is not the recorded one")
        return decode(path, sealed.record, schema)

    def write(self, path: str, record: object) -> None:
        self.objects.write(path, seal(path, record))

    def names(self, folder: str, pattern: str) -> list[str]:
        """The sorted names of a folder's records. Temporary files and other strays don't match."""
        matches = (re.fullmatch(f"({pattern})\\.json", path[len(folder) :]) for path in self.objects.list(folder))
        return sorted(match[1] for match in matches if match)

    def each(self, work: Callable[[T], R], items: Iterable[T]) -> list[R]:
        """Map in threads, which hide a remote store's latency. An error or Ctrl-C drops the rest."""
        items = list(items)
        if len(items) < 3:
            return [work(item) for item in items]
        pool = ThreadPoolExecutor(16 if self.objects.remote else 4)
        try:
            return list(pool.map(work, items))
        finally:
            pool.shutdown(cancel_futures=True)
