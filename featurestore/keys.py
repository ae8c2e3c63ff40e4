"""Keys: the first 16 bytes of a SHA-256. Each kind has its own cache, so kinds are never confused."""

import hashlib
from collections.abc import Iterable
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from featurestore.vectors import Indices, Mask

Kind = Literal["images", "texts", "imported"]
KINDS: tuple[Kind, ...] = ("images", "texts", "imported")
ROW_KINDS: tuple[Kind, ...] = ("images", "imported")
KEY_BYTES = 16
KEY_DTYPE = np.dtype(f"V{KEY_BYTES}")
_FOUND_AT_ONCE = 1 << 19
_PLACE_BITS, _PLACE = np.uint64(32), np.uint64(2**32 - 1)
Keys = NDArray[np.void]


def key_of(data: Any) -> bytes:
    """The key of bytes, or of an array's."""
    return hashlib.sha256(data).digest()[:KEY_BYTES]


def derived_key(file: bytes, *, box: str | None = None, decoding: str | None = None) -> bytes:
    """The key of a box in the file that has the key `file`, or of another way to decode it, or of both.

    It is hashed with BLAKE2b, so that no file's bytes can have the same key.
    """
    if not box and not decoding:
        return file
    return hashlib.blake2b(file + f"{box or ''}\n{decoding or ''}".encode(), digest_size=KEY_BYTES).digest()


def from_hex(keys: Iterable[str]) -> Keys:
    return as_keys(map(bytes.fromhex, keys))


def as_keys(keys: Iterable[bytes]) -> Keys:
    return np.frombuffer(b"".join(keys), KEY_DTYPE)


def text_keys(texts: Iterable[str]) -> Keys:
    return as_keys(key_of(text.encode()) for text in texts)


def join(parts: Iterable[Keys]) -> Keys:
    listed = list(parts)
    return listed[0] if len(listed) == 1 else np.concatenate([as_keys([]), *listed])


def _halves(keys: Keys) -> NDArray[np.uint64]:
    return np.ascontiguousarray(keys).view("<u8").reshape(-1, 2)


def _sorted_tags(keys: Keys) -> NDArray[np.uint64]:
    """A key's first 32 bits above its place. Sorting such numbers is several times as fast as an argsort."""
    tags = _halves(keys)[:, 0] << _PLACE_BITS
    tags |= np.arange(len(keys), dtype=np.uint32)
    tags.sort()
    return tags


class KeyIndex:
    """Finds the first place of a key among up to 2³² others, in 8 bytes a key beside the keys."""

    def __init__(self, keys: Keys, tags: NDArray[np.uint64] | None = None) -> None:
        """`tags` are those of another index of the same keys."""
        self.keys, self.tags = keys, _sorted_tags(keys) if tags is None else tags

    def __contains__(self, key: bytes) -> bool:
        """For one key, many times as fast as `has`."""
        start = int.from_bytes(key[:4], "little") << int(_PLACE_BITS)
        low, high = self.tags.searchsorted(np.uint64(start)), self.tags.searchsorted(start | _PLACE, "right")
        return bool(low < high) and key in self.keys[self.tags[low:high] & _PLACE].tolist()

    def has(self, keys: Keys) -> Mask:
        return self.find(keys) >= 0

    def find(self, keys: Keys) -> Indices:
        """Each key's first place, or -1."""
        places = np.empty(len(keys), np.int64)
        for start in range(0, len(keys), _FOUND_AT_ONCE):
            places[start : start + _FOUND_AT_ONCE] = self._find(keys[start : start + _FOUND_AT_ONCE])
        return places

    def _find(self, keys: Keys) -> Indices:
        places, tags = np.full(len(keys), -1), _sorted_tags(keys)
        rows, starts = (tags & _PLACE).view(np.int64), tags & ~_PLACE
        at = np.searchsorted(self.tags, starts)
        while len(self.tags) and len(rows):
            met = self.tags.take(at, mode="clip")
            possible = (at < len(self.tags)) & (met & ~_PLACE == starts)
            place = (met & _PLACE).view(np.int64)
            ours, theirs = _halves(self.keys[place]), _halves(keys[rows])
            found = possible & (ours[:, 0] == theirs[:, 0]) & (ours[:, 1] == theirs[:, 1])
            places[rows[found]] = place[found]
            rows, starts, at = (values[possible & ~found] for values in (rows, starts, at + 1))
        return places


def first_places(keys: Keys) -> Indices:
    """For each key, the first row that has the same one."""
    return KeyIndex(keys).find(keys)


def is_first(keys: Keys) -> Mask:
    """Which rows have a key that no earlier row has."""
    return first_places(keys) == np.arange(len(keys))


def distinct(keys: Keys) -> Keys:
    return keys[is_first(keys)]


def first_halves(keys: Keys) -> NDArray[np.uint64]:
    """Each key's first 8 bytes as a number. Keys are hashes, so these are as good as random."""
    return keys.view("<u8")[::2]
