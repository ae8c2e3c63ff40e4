"""From a decoded picture to a model's input, and to a thumbnail."""

import io
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from PIL import Image

from featurestore import limits
from featurestore.encoders.identity import Pixels, Preprocessing
from featurestore.images import crops
from featurestore.images.decoding import decode
from featurestore.images.scaling import Reading

THUMBNAIL_SIDE = 160
_THUMBNAIL_QUALITY = 80
_FILTERS = {"bicubic": Image.Resampling.BICUBIC, "bilinear": Image.Resampling.BILINEAR}
_LONGEST_WHOLE_RESIZE = 16
Resizer = Callable[[Image.Image, tuple[int, int], Image.Resampling], Image.Image]


class Window(NamedTuple):
    """A picture is brought to the size `resized`, and the model's input is cut from there at `left` and `top`."""

    resized: tuple[int, int]
    left: int
    top: int


def with_pillow(image: Image.Image, size: tuple[int, int], method: Image.Resampling) -> Image.Image:
    return image.resize(size, method)


def _inside_padding(size: tuple[int, int], preprocessing: Preprocessing) -> tuple[int, int, int, int]:
    """The left, top, width and height of what a picture of this size fills in the model's input."""
    height, width = preprocessing.size
    if preprocessing.resize != "pad":
        return 0, 0, width, height
    ratio = max(size[0] / width, size[1] / height)
    filled = max(1, round(size[0] / ratio)), max(1, round(size[1] / ratio))
    return (width - filled[0]) // 2, (height - filled[1]) // 2, *filled


def window(size: tuple[int, int], preprocessing: Preprocessing) -> Window:
    """For the modes that don't pad."""
    height, width = preprocessing.size
    if preprocessing.resize == "squash":
        return Window((width, height), 0, 0)
    if width == height:
        resized = width * size[0] // min(size), height * size[1] // min(size)
    else:
        ratio = min(size[0] / width, size[1] / height)
        resized = round(size[0] / ratio), round(size[1] / ratio)
    return Window(resized, round((resized[0] - width) / 2), round((resized[1] - height) / 2))


def is_strip(size: tuple[int, int], preprocessing: Preprocessing) -> bool:
    """Whether the picture would grow to gigabytes if it were resized whole before its centre is cut out."""
    ratios = size[0] / preprocessing.size[1], size[1] / preprocessing.size[0]
    return preprocessing.resize == "crop" and max(ratios) > _LONGEST_WHOLE_RESIZE * min(ratios)


def is_resized_down_first(size: tuple[int, int], resized: tuple[int, int]) -> bool:
    """Pillow 13 does so with these. It rounds between the two directions, so their order changes the last bit."""
    lost_width, lost_height = size[0] - resized[0], size[1] - resized[1]
    return lost_height > max(0, 2 * lost_width)


def fit(image: Image.Image, preprocessing: Preprocessing, resize: Resizer = with_pillow) -> Pixels:
    """Resize as open_clip does, to the pixel."""
    height, width = preprocessing.size
    method = _FILTERS[preprocessing.interpolation]
    if preprocessing.resize == "pad":
        left, top, filled_width, filled_height = _inside_padding(image.size, preprocessing)
        page = Image.new("RGB", (width, height), (preprocessing.fill,) * 3)
        page.paste(resize(image, (filled_width, filled_height), method), (left, top))
        return np.asarray(page)
    size, left, top = window(image.size, preprocessing)
    if not is_strip(image.size, preprocessing):
        return np.asarray(resize(image, size, method).crop((left, top, left + width, top + height)))
    x, y = image.width / size[0], image.height / size[1]
    box = left * x, top * y, min(image.width, (left + width) * x), min(image.height, (top + height) * y)
    return np.asarray(image.resize((width, height), method, box=box))


def without_padding(pixels: Pixels, size: tuple[int, int], preprocessing: Preprocessing) -> Pixels:
    """What a picture of this size fills of the model's input."""
    left, top, width, height = _inside_padding(size, preprocessing)
    return pixels[top : top + height, left : left + width]


def prepare(
    data: bytes, preprocessing: Preprocessing, *, reading: Reading | None = None, most_pixels: int = limits.IMAGE_PIXELS
) -> Pixels:
    return fit(decode(data, reading, most_pixels=most_pixels), preprocessing)


def thumbnail(image: Image.Image, box: str | None = None, side: int = THUMBNAIL_SIDE) -> bytes:
    """A small JPEG with none of the original's metadata."""
    scale = min(1.0, side / max(image.size))
    small = image.resize((max(1, round(image.width * scale)), max(1, round(image.height * scale))), reducing_gap=2)
    small.info = {}
    if box:
        crops.draw_box(small, box)
    jpeg = io.BytesIO()
    small.save(jpeg, "JPEG", quality=_THUMBNAIL_QUALITY)
    return jpeg.getvalue()
