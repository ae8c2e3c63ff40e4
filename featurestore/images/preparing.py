"""From a decoded picture to a model's input, and to a thumbnail."""

import io
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from featurestore import limits
from featurestore.encoders.identity import Pixels, Preprocessing
from featurestore.images import crops
from featurestore.images.decoding import decode
from featurestore.images.measures import Measures, measure
from featurestore.images.scaling import Reading

THUMBNAIL_SIDE = 160
_THUMBNAIL_QUALITY = 80
_FILTERS = {"bicubic": Image.Resampling.BICUBIC, "bilinear": Image.Resampling.BILINEAR}
_LONGEST_WHOLE_RESIZE = 16
Resizer = Callable[[Image.Image, tuple[int, int], Image.Resampling], Image.Image]


class Prepared(NamedTuple):
    """`picture` is the whole photo, also where `pixels` show a box in it."""

    pixels: Pixels
    picture: Image.Image
    measures: Measures


def _with_pillow(image: Image.Image, size: tuple[int, int], method: Image.Resampling) -> Image.Image:
    return image.resize(size, method)


def _inside_padding(size: tuple[int, int], preprocessing: Preprocessing) -> tuple[int, int, int, int]:
    """The left, top, width and height of what a picture of this size fills in the model's input."""
    height, width = preprocessing.size
    if preprocessing.resize != "pad":
        return 0, 0, width, height
    ratio = max(size[0] / width, size[1] / height)
    filled = max(1, round(size[0] / ratio)), max(1, round(size[1] / ratio))
    return (width - filled[0]) // 2, (height - filled[1]) // 2, *filled


def fit(image: Image.Image, preprocessing: Preprocessing, resize: Resizer = _with_pillow) -> Pixels:
    """Resize as open_clip does, to the pixel."""
    height, width = preprocessing.size
    method = _FILTERS[preprocessing.interpolation]
    if preprocessing.resize == "squash":
        return np.asarray(resize(image, (width, height), method))
    if preprocessing.resize == "pad":
        left, top, filled_width, filled_height = _inside_padding(image.size, preprocessing)
        page = Image.new("RGB", (width, height), (preprocessing.fill,) * 3)
        page.paste(resize(image, (filled_width, filled_height), method), (left, top))
        return np.asarray(page)
    ratios = image.width / width, image.height / height
    if width == height:
        size = width * image.width // min(image.size), height * image.height // min(image.size)
    else:
        size = round(image.width / min(ratios)), round(image.height / min(ratios))
    left, top = round((size[0] - width) / 2), round((size[1] - height) / 2)
    if max(ratios) <= _LONGEST_WHOLE_RESIZE * min(ratios):
        return np.asarray(resize(image, size, method).crop((left, top, left + width, top + height)))
    # A long strip would grow to gigabytes before its centre is cut out.
    x, y = image.width / size[0], image.height / size[1]
    box = left * x, top * y, min(image.width, (left + width) * x), min(image.height, (top + height) * y)
    return np.asarray(image.resize((width, height), method, box=box))


def _measured(pixels: Pixels, shown: Image.Image, preprocessing: Preprocessing, size: tuple[float, float]) -> Measures:
    left, top, width, height = _inside_padding(shown.size, preprocessing)
    return measure(pixels[top : top + height, left : left + width], *size)


def prepare(
    data: bytes,
    preprocessing: Preprocessing,
    *,
    resize: Resizer = _with_pillow,
    reading: Reading | None = None,
    most_pixels: int = limits.IMAGE_PIXELS,
) -> Prepared:
    image = decode(data, reading, most_pixels=most_pixels)
    pixels = fit(image, preprocessing, resize)
    return Prepared(pixels, image, _measured(pixels, image, preprocessing, image.size))


def prepare_boxes(photo: Image.Image, boxes: Sequence[str], preprocessing: Preprocessing) -> Iterator[Prepared]:
    for box in boxes:
        shown = crops.crop(photo, box)
        left, top, right, bottom = crops.in_pixels(box, photo.size)
        pixels = fit(shown, preprocessing)
        yield Prepared(pixels, photo, _measured(pixels, shown, preprocessing, (right - left, bottom - top)))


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
