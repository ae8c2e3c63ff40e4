"""What a decoder hands back: the pixels of some images in one block of bytes, and what else it learnt of them."""

from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from math import ceil, floor
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from featurestore.encoders.identity import Encoder, Pixels
from featurestore.images.failures import Failure
from featurestore.images.seen import Row
from featurestore.keys import Keys, as_keys
from featurestore.vectors import Floats, Mask, Vectors

FILTER_REACH = 2
"""Bicubic's reach, in pixels of the smaller picture."""
Frames = NDArray[np.float64]
"""(n, 2, 3): each picture's `Span` across and down. The pictures lie one after another, as rows of RGB bytes."""


class Span(NamedTuple):
    """One direction of a picture of `length` pixels. The model's pixel x has its centre at start + (x + ½) × scale."""

    length: int
    scale: float
    start: float


def needed_part(length: int, resized: int, first: int, count: int) -> tuple[slice, Span]:
    """The pixels from which `count` resized ones are made, beginning at `first`."""
    scale = length / resized
    reach = FILTER_REACH * max(scale, 1)
    low, high = max(0, floor(first * scale - reach)), min(length, ceil((first + count) * scale + reach))
    return slice(low, high), Span(high - low, scale, first * scale - low)


@dataclass
class Sheet:
    """`keys` are those of the images that were decoded. `passed` counts the others: settled ones, and failures.

    With `frames`, the encoder is left to resize the pixels and to measure them, and `measures` has only the rest.
    `pixels` is valid only until the next sheet is asked for.
    """

    rows: list[Row] = field(default_factory=list)
    failed: list[tuple[str, Failure]] = field(default_factory=list)
    passed: int = 0
    keys: Keys = field(default_factory=lambda: as_keys([]))
    measures: Floats = field(default_factory=lambda: np.empty(0))
    thumbnails: list[bytes] = field(default_factory=list)
    frames: Frames | None = None
    pixels: Pixels = field(default_factory=lambda: np.empty(0, np.uint8))


@runtime_checkable
class DeviceEncoder(Encoder, Protocol):
    """An encoder that may have a GPU, which can take work off the decoders."""

    @property
    def resizes(self) -> bool:
        """Whether it takes sheets with frames."""
        ...

    def siblings(self) -> "list[DeviceEncoder]":
        """The same encoder on each of the machine's other GPUs."""
        ...

    def pin(self, memory: Pixels) -> AbstractContextManager[object]:
        """Lets the device read this memory by itself."""
        ...

    def upload(self, pixels: Pixels) -> Any: ...

    def encode_frames(self, uploads: list[Any], frames: Frames, wanted: Mask) -> tuple[Vectors, Floats]:
        """The wanted pictures' vectors, and every picture's `measure_pixels`."""
        ...
