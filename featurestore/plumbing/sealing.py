"""Checksums, and records that carry their own."""

from collections.abc import Callable
from typing import Annotated, Any, TypeVar

import msgspec
import xxhash

from featurestore.errors import Damage, DamagedError

T = TypeVar("T")
HASH = r"[0-9a-f]{32}"
Checksum = Annotated[str, msgspec.Meta(pattern=rf"^{HASH}\Z")]
_LONGEST_REPAIR = 128 << 10  # The search takes the square of the length: about ten seconds for this.


class MissingError(DamagedError):
    def __init__(self, path: str, cause: str = "is missing") -> None:
        super().__init__(path, cause, Damage.MISSING)


def altered(path: str) -> DamagedError:
    return DamagedError(path, "is altered or misplaced: its checksum is not the recorded one", Damage.ALTERED)


def checksum(data: bytes | memoryview) -> str:
    return xxhash.xxh3_128_hexdigest(data)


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


def unseal(path: str, data: bytes, schema: type[T]) -> T:
    sealed = decode(path, data, _Sealed)
    if sealed.checksum != checksum(path.encode() + bytes(sealed.record)):
        raise altered(path)
    return decode(path, sealed.record, schema)


def with_bit_restored(data: bytes, is_sound: Callable[[bytearray], bool]) -> bytes | None:
    """The bytes from before a single bit flipped, which is the usual decay of disks and memory, if that is all."""
    if len(data) > _LONGEST_REPAIR:
        return None
    trial = bytearray(data)
    for place, byte in enumerate(data):
        for bit in range(8):
            trial[place] = byte ^ (1 << bit)
            if is_sound(trial):
                return bytes(trial)
        trial[place] = byte
    return None


def repaired(path: str, data: bytes) -> bytes | None:
    """A sealed record as it was written, where one bit of it has flipped."""
    start, prefix = seal(path, None).index(b"null}"), path.encode()

    def is_sound(trial: bytearray) -> bool:
        expected = b'{"checksum":"%s","record":' % checksum(prefix + trial[start:-1]).encode()
        return trial.startswith(expected) and trial.endswith(b"}")

    return with_bit_restored(data, is_sound)
