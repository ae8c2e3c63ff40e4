"""Arithmetic on rows of unit vectors, which may be held as float16 to halve their memory."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Vectors = NDArray[np.floating[Any]]
Floats = NDArray[np.floating[Any]]
Indices = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]

_BLOCK_VALUES = 1 << 23
_CACHE_VALUES = 1 << 16
_GATHERED_VALUES = 1 << 27
_FEWEST_BLOCK_ROWS = 256
_HALF_MAGNITUDE_BITS = 0x7FFF
_HALF_INFINITY = 0x7C00


class LazyVectors(ABC):
    """Rows that are read only when needed. Indexing narrows them, and reads nothing."""

    shape: tuple[int, int]
    dtype: np.dtype[Any]

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def nbytes(self) -> int:
        return self.shape[0] * self.shape[1] * self.dtype.itemsize

    @abstractmethod
    def __getitem__(self, rows: slice | Indices | Mask) -> "LazyVectors": ...

    @abstractmethod
    def read(self) -> Vectors:
        """All of them at once."""

    @abstractmethod
    def pieces(self) -> Iterator[tuple[slice | Indices, Vectors]]:
        """Every row once, a bounded number at a time, in whichever order is quickest."""


VectorsLike = Vectors | LazyVectors


def held(vectors: VectorsLike) -> Vectors:
    return vectors.read() if isinstance(vectors, LazyVectors) else vectors


def widen(vectors: VectorsLike) -> NDArray[np.float32]:
    """Finite vectors as contiguous float32.

    Moving float16's bits into place and rescaling the exponent is exact, and several times as fast as
    NumPy's cast when done in pieces that fit the CPU's cache.
    """
    vectors = held(vectors)
    if vectors.dtype != np.float16:
        return np.ascontiguousarray(vectors, dtype=np.float32)
    halves = np.ascontiguousarray(vectors).reshape(-1).view(np.int16)
    wide = np.empty(vectors.shape, np.float32)
    for start in range(0, len(halves), _CACHE_VALUES):
        values = wide.reshape(-1)[start : start + _CACHE_VALUES]
        bits = values.view(np.int32)
        bits[:] = halves[start : start + _CACHE_VALUES]
        bits <<= 13
        bits &= ~0x70000000
        values *= np.float32(2.0**112)
    return wide


def blocks(
    vectors: VectorsLike, *, width: int = 0, most: int = 4096
) -> Iterator[tuple[slice | Indices, NDArray[np.float32]]]:
    """Every row once, as float32, few enough that `width` values a row stay small in memory. Arrays go in order."""
    step = min(most, max(_FEWEST_BLOCK_ROWS, _BLOCK_VALUES // max(width, vectors.shape[1])))
    pieces = vectors.pieces() if isinstance(vectors, LazyVectors) else [(slice(0, len(vectors)), vectors)]
    for rows, piece in pieces:
        for start in range(0, len(piece), step):
            end = min(start + step, len(piece))
            own = slice(rows.start + start, rows.start + end) if isinstance(rows, slice) else rows[start:end]
            yield own, widen(piece[start:end])


def as_indices(rows: slice | Indices) -> Indices:
    return np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows


def gathered(vectors: VectorsLike, groups: Sequence[Indices]) -> Iterator[NDArray[np.float32]]:
    """Each group's rows. Scattered rows cost a pass over lazy vectors, so many groups share one."""
    most = _GATHERED_VALUES // vectors.shape[1] if isinstance(vectors, LazyVectors) else 0
    start = 0
    while start < len(groups):
        end, size = start + 1, len(groups[start])
        while end < len(groups) and size + len(groups[end]) <= most:
            end, size = end + 1, size + len(groups[end])
        rows = held(vectors[np.concatenate(groups[start:end])])
        bounds = np.cumsum([len(group) for group in groups[start : end - 1]], dtype=int)
        yield from map(widen, np.split(rows, bounds))
        start = end


def sums_by_group(vectors: VectorsLike, groups: Indices, count: int) -> NDArray[np.float32]:
    """The sum of each group's vectors. A row of group -1 is left out."""
    sums = np.zeros((count, vectors.shape[1]), np.float32)
    for rows, block in blocks(vectors, width=count):
        sums += (groups[rows] == np.arange(count)[:, None]).astype(np.float32) @ block
    return sums


def unit(vectors: Vectors) -> NDArray[np.float32]:
    """Vectors scaled to length 1 along the last axis. A zero vector stays zero."""
    vectors = widen(vectors)
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), np.float32(1e-30))


def usable(vectors: Vectors) -> Mask:
    """Which rows are finite and not zero."""
    if vectors.dtype == np.float16:
        # NumPy compares float16 slowly. Without the sign, its bits sort as its values do, with NaN above infinity.
        largest = (vectors.view(np.uint16) & _HALF_MAGNITUDE_BITS).max(axis=1, initial=0)
        return (largest > 0) & (largest < _HALF_INFINITY)
    return np.isfinite(vectors).all(axis=1) & (vectors != 0).any(axis=1)


def top(values: Floats, k: int) -> Indices:
    """Positions of the k largest of a 1-D array, largest first; the earlier of two equals comes first."""
    if k >= len(values):
        return np.argsort(-values, kind="stable")
    contenders = np.flatnonzero(values >= np.partition(values, -k)[-k])
    return contenders[np.argsort(-values[contenders], kind="stable")[:k]]
