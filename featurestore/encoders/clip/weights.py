"""A model's weights as NumPy arrays, and the hash that says which they are."""

import hashlib
import mmap
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from math import prod
from pathlib import Path

import msgspec
import numpy as np
from numpy.typing import NDArray

from featurestore.encoders.identity import NoEncoderError
from featurestore.errors import FeaturestoreError
from featurestore.plumbing import atomic
from featurestore.plumbing.local_cache import cache_file, file_stamp

Values = NDArray[np.float32]
Weights = Mapping[str, Values]
"""Every array of floats, in fp32, by its `plain_name`."""

_FLOATS = {"F16": "<f2", "F32": "<f4"}


def plain_name(name: str) -> str:
    """open_clip has two classes for one model, which differ in this prefix."""
    return name.removeprefix("text.")


def hash_weights(names: Iterable[str], read: Callable[[str], Values]) -> str:
    """Of the values under their names, so that the file's format doesn't matter."""

    def digest(name: str) -> bytes:
        return name.encode() + hashlib.sha256(read(name).reshape(-1).data).digest()

    with ThreadPoolExecutor(4) as pool:
        return hashlib.sha256(b"".join(sorted(pool.map(digest, names)))).hexdigest()


def logit_scale(weights: Weights) -> float:
    return round(float(np.exp(weights["logit_scale"].item())), 3)


class _Entry(msgspec.Struct):
    dtype: str = ""
    shape: tuple[int, ...] = ()
    data_offsets: tuple[int, int] = (0, 0)


class WeightFile(Weights):
    """A safetensors file, mapped. The `safetensors` package would copy each array, which takes longer than a text."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self._opened_as = self._stamp()
            self._memory = self._map()
            self._start = 8 + int.from_bytes(self._memory[:8], "little")
            if self._start > len(self._memory):
                raise ValueError("it is no safetensors file")
            header = msgspec.json.decode(self._memory[8 : self._start], type=dict[str, _Entry])
            if self._start + max(entry.data_offsets[1] for entry in header.values()) > len(self._memory):
                raise ValueError("it is cut short")
        except (OSError, ValueError) as error:
            raise NoEncoderError(f"{path} can't be read without torch ({error}).") from error
        self._entries = {plain_name(name): entry for name, entry in header.items() if "F" in entry.dtype}
        if any(entry.dtype not in _FLOATS for entry in self._entries.values()):
            raise NoEncoderError(f"{path} has numbers in a format that needs torch.")

    def _stamp(self) -> tuple[int, int, int]:
        status = self.path.stat()
        return status.st_ino, status.st_size, status.st_mtime_ns

    def _map(self) -> mmap.mmap:
        with self.path.open("rb") as file:
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)

    def _values(self, memory: mmap.mmap, name: str) -> Values:
        entry = self._entries[name]
        stored = np.frombuffer(memory, _FLOATS[entry.dtype], prod(entry.shape), self._start + entry.data_offsets[0])
        return np.require(stored.reshape(entry.shape), np.float32, "A")

    def __getitem__(self, name: str) -> Values:
        return self._values(self._memory, name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def check_unchanged(self) -> None:
        """A mapped file that is written over would give other vectors under the same identity."""
        with suppress(FileNotFoundError):
            inode, *content = self._stamp()
            if inode == self._opened_as[0] and (inode, *content) != self._opened_as:
                raise FeaturestoreError(f"{self.path} was changed while it was in use. Start again.")

    def hash(self) -> str:
        """This machine remembers it for as long as the file is unchanged."""
        stamp = file_stamp(self.path.stat())
        memory = f"{self.path.resolve()} {stamp}"
        with suppress(OSError, ValueError):
            remembered = cache_file("weights", memory).read_text()
            if stamp and re.fullmatch("[0-9a-f]{64}", remembered):
                return remembered
        # A map for each array, so that the whole file is never in memory at once.
        found = hash_weights(self, lambda name: self._values(self._map(), name))
        with suppress(OSError):
            atomic.write_bytes(cache_file("weights", memory), found.encode())
        return found
