"""Masks: images whose values are class numbers."""

import colorsys
import io
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from featurestore import limits
from featurestore.images.decoding import as_unreadable, open_within
from featurestore.images.failures import UnreadableError
from featurestore.images.files import read_image_bytes

MASK_SUFFIXES = (".png", ".tif", ".tiff", ".bmp", ".gif")
_GOLDEN = 0.618034
_COLOURS = np.array(
    [colorsys.hsv_to_rgb((0.58 + _GOLDEN * at) % 1, 0.8 - 0.2 * (at % 3), 0.95 - 0.3 * (at % 2)) for at in range(255)]
    + [(0, 0, 0)]
)


def read_mask(file: Path) -> NDArray[Any]:
    """A palette image's indices, or a grey one's values."""
    with as_unreadable():
        values = np.asarray(open_within(read_image_bytes(str(file)), limits.IMAGE_PIXELS))
    if values.ndim == 3:
        if values.shape[2] > 2 and (values[..., 1:3] != values[..., :1]).any():
            raise UnreadableError("it has colours, not class numbers; save it as a grey or palette PNG")
        values = values[..., 0]
    if values.dtype == bool:
        return values.astype(np.uint8)
    if values.dtype != np.uint8 and not np.array_equal(values, values.astype(np.uint16)):
        raise UnreadableError("its values are not class numbers from 0 to 65,535")
    return values if values.dtype == np.uint8 else values.astype(np.uint16)


def coloured(mask: NDArray[Any], side: int) -> bytes:
    """A small PNG in which each class has its colour, and 255 is black."""
    step = max(1, max(mask.shape) // side)
    image = Image.fromarray(mask[::step, ::step].astype(np.uint8))
    image.putpalette((255 * _COLOURS).astype(np.uint8).tobytes())
    png = io.BytesIO()
    image.save(png, "PNG")
    return png.getvalue()
