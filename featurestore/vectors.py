"""Arithmetic on rows of unit vectors, which may be held as float16 to halve their memory."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Vectors = NDArray[np.floating[Any]]
Floats = NDArray[np.floating[Any]]
Indices = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]

_BLOCK_VALUES = 1 << 23
_CACHE_VALUES = 1 << 16


def widen(vectors: Vectors) -> NDArray[np.float32]:
    """Finite vectors as contiguous float32.

    Moving float16's bits into place and rescaling the exponent is exact, and several times as fast as
    NumPy's cast when done in pieces that fit the CPU's cache.
    """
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


def blocks(vectors: Vectors, *, width: int = 0) -> Iterator[tuple[slice, NDArray[np.float32]]]:
    """Consecutive rows as float32, few enough that `width` values a row stay small in memory."""
    step = min(4096, max(256, _BLOCK_VALUES // max(width, vectors.shape[1])))
    for start in range(0, len(vectors), step):
        rows = slice(start, min(start + step, len(vectors)))
        yield rows, widen(vectors[rows])


def similarities(vectors: Vectors, others: Vectors) -> NDArray[np.float32]:
    """Cosines of shape (len(vectors), len(others))."""
    others = widen(others)
    result = np.empty((len(vectors), len(others)), np.float32)
    for rows, block in blocks(vectors, width=len(others)):
        np.matmul(block, others.T, out=result[rows])
    return result


def unit(vectors: Vectors) -> NDArray[np.float32]:
    """Vectors scaled to length 1 along the last axis. A zero vector stays zero."""
    vectors = widen(vectors)
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), np.float32(1e-30))


def usable(vectors: Vectors) -> Mask:
    """Which rows are finite and not zero."""
    return np.isfinite(vectors).all(axis=1) & (vectors != 0).any(axis=1)


def top(values: Floats, k: int) -> Indices:
    """Positions of the k largest of a 1-D array, largest first; the earlier of two equals comes first."""
    if k >= len(values):
        return np.argsort(-values, kind="stable")
    contenders = np.flatnonzero(values >= np.partition(values, -k)[-k])
    return contenders[np.argsort(-values[contenders], kind="stable")[:k]]
