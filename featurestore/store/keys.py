"""Keys: the first 16 bytes of a SHA-256. Each kind has its own cache, so kinds are never confused."""

import hashlib
from collections.abc import Iterable
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from featurestore.vectors import Indices

Kind = Literal["images", "texts", "imported"]
KINDS: tuple[Kind, ...] = ("images", "texts", "imported")
KEY_BYTES = 16
Keys = NDArray[np.void]


def key_of(data: Any) -> bytes:
    """The key of bytes, or of an array's."""
    return hashlib.sha256(data).digest()[:KEY_BYTES]


def as_keys(keys: Iterable[bytes]) -> Keys:
    return np.frombuffer(b"".join(keys), f"V{KEY_BYTES}")


def text_keys(texts: Iterable[str]) -> Keys:
    return as_keys(key_of(text.encode()) for text in texts)


def join(parts: Iterable[Keys]) -> Keys:
    return np.concatenate([as_keys([]), *parts])


def _halves(keys: Keys) -> NDArray[np.uint64]:
    return np.ascontiguousarray(keys).view("<u8").reshape(-1, 2)


class KeyIndex:
    """Finds the first place of a key among many, in 24 bytes a key."""

    def __init__(self, keys: Keys) -> None:
        halves = _halves(keys)
        self._order = np.argsort(halves[:, 0], kind="stable")
        self._first, self._second = halves[self._order, 0], halves[self._order, 1]

    def find(self, keys: Keys) -> Indices:
        """Each key's first place, or -1."""
        first, second = _halves(keys).T
        places = np.full(len(keys), -1)
        pending = np.argsort(first)
        at = np.searchsorted(self._first, first[pending])
        while len(pending):
            possible = at < len(self._first)
            possible[possible] = self._first[at[possible]] == first[pending[possible]]
            pending, at = pending[possible], at[possible]
            found = self._second[at] == second[pending]
            places[pending[found]] = self._order[at[found]]
            pending, at = pending[~found], at[~found] + 1
        return places


def first_places(keys: Keys) -> Indices:
    """For each key, the first row that has the same one."""
    return KeyIndex(keys).find(keys)


def distinct(keys: Keys) -> Keys:
    return keys[first_places(keys) == np.arange(len(keys))]
