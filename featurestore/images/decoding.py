"""The one decoder: bytes to the picture that a person sees in a viewer, and on to a model's input.

What a store's vectors mean depends on this file, so its results must not change.
"""

import io
import struct
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from typing import Any

import numpy as np
from PIL import Image, ImageCms, ImageOps

from featurestore import limits
from featurestore.encoders.identity import Pixels, Preprocessing
from featurestore.errors import FeaturestoreError

THUMBNAIL_SIDE = 160
# Named, because Pillow's EPS reader would hand an untrusted file to Ghostscript.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "GIF", "BMP", "AVIF", "JPEG2000", "PPM", "ICO", "QOI", "TGA")
_FILTERS = {"bicubic": Image.Resampling.BICUBIC, "bilinear": Image.Resampling.BILINEAR}
_LONGEST_WHOLE_RESIZE = 16
_DRAFT_MARGIN = 6  # At 3 times the model's size, too little of the tolerance of `fast` is left for bf16.
_SMOOTH = 3  # Mean absolute second difference, in grey levels.


class UnreadableError(FeaturestoreError):
    """The message is the reason, without the file's name."""


@cache
def _readers() -> list[tuple[Any, Any]]:
    """Each format's reader, and its test of a file's first bytes."""
    Image.init()
    readers = [Image.OPEN[name] for name in _FORMATS if name in Image.OPEN]
    if find_spec("pillow_heif"):
        import pillow_heif

        readers.insert(-1, (pillow_heif.HeifImageFile, pillow_heif.is_supported))
    return readers


def _open(data: bytes) -> Image.Image:
    """As `Image.open` does, but without its limit on pixels, which only a global setting could change."""
    for reader, accepts in _readers():
        with suppress(SyntaxError, IndexError, TypeError, struct.error):
            if not accepts or accepts(data[:16]) is True:
                return reader(io.BytesIO(data), "")
    if data[4:11] in (b"ftyphei", b"ftypmif") and not find_spec("pillow_heif"):
        raise UnreadableError('HEIC needs a decoder that this install lacks; install "featurestore[heic]"')
    raise UnreadableError(f"not an image in a format that can be read; it begins {data[:16]!r}")


def decode(data: bytes, *, needed: int | None = None, most_pixels: int = limits.IMAGE_PIXELS) -> Image.Image:
    """The first frame, upright, in sRGB, on white. A JPEG may shrink while it has `needed` pixels a side."""
    if not data:
        raise UnreadableError("the file is empty")
    try:
        image = _open(data)
        if (area := image.width * image.height) > limits.IMAGE_PIXELS:
            raise Image.DecompressionBombError
        if needed:
            image.draft(None, (needed, needed))
        if image.width * image.height > most_pixels:
            raise Image.DecompressionBombError
        image.load()
        with suppress(SyntaxError, ValueError, TypeError, OSError):  # Viewers show a photo whose EXIF is broken.
            ImageOps.exif_transpose(image, in_place=True)
        image = _as_seen(image)
        image.info["drafted"] = image.width * image.height < area
        return image
    except Image.DecompressionBombError:
        raise UnreadableError(f"it has more pixels than the limit of {most_pixels:,}") from None
    except UnreadableError:
        raise
    except Exception as error:  # Pillow's readers raise errors of nearly every kind on damaged files.
        raise UnreadableError(f"damaged image: {error or type(error).__name__}") from error


def _as_seen(image: Image.Image) -> Image.Image:
    profile = image.info.get("icc_profile")
    if image.mode.startswith(("I", "F")):
        image = _eight_bits(image)
    alpha = None
    if image.has_transparency_data:
        image = image.convert("LA" if image.mode in ("1", "L", "LA") else "RGBA")
        image, alpha = image.convert(image.mode[:-1]), image.getchannel("A")
    if image.mode not in ("L", "RGB", "CMYK"):
        image = image.convert("RGB")
    if profile:
        with suppress(ImageCms.PyCMSError, OSError, TypeError):  # Viewers ignore a broken or unfit profile.
            source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
            if "srgb" not in ImageCms.getProfileDescription(source).lower():
                image = (
                    ImageCms.profileToProfile(image, source, ImageCms.createProfile("sRGB"), outputMode="RGB") or image
                )
    if image.mode != "RGB":
        image = image.convert("RGB")
    if alpha:
        page = Image.new("RGB", image.size, "white")
        page.paste(image, mask=alpha)
        return page
    return image


def _eight_bits(image: Image.Image) -> Image.Image:
    """16-bit integers and floats in 0 to 1 keep their scale. Other values have none, and are stretched."""
    raw = np.asarray(image)
    values = np.nan_to_num(raw.astype(np.float32), copy=False, posinf=0, neginf=0)
    low, high = float(values.min()), float(values.max())
    white = 1 if image.mode == "F" else 65535
    if low >= 0 and high <= white:
        low, high = 0, white
    values -= low
    values *= 255 / ((high - low) or 1)
    grey = Image.fromarray(values.round(out=values).astype(np.uint8))
    if isinstance(clear := image.info.get("transparency"), int):
        grey.putalpha(Image.fromarray(raw != clear).convert("L"))
    return grey


def fit(image: Image.Image, preprocessing: Preprocessing) -> Pixels:
    """Resize as open_clip does, to the pixel."""
    height, width = preprocessing.size
    method = _FILTERS[preprocessing.interpolation]
    if preprocessing.resize == "squash":
        return np.asarray(image.resize((width, height), method))
    ratios = image.width / width, image.height / height
    if preprocessing.resize == "pad":
        size = max(1, round(image.width / max(ratios))), max(1, round(image.height / max(ratios)))
        page = Image.new("RGB", (width, height), (preprocessing.fill,) * 3)
        page.paste(image.resize(size, method), ((width - size[0]) // 2, (height - size[1]) // 2))
        return np.asarray(page)
    if width == height:
        size = width * image.width // min(image.size), height * image.height // min(image.size)
    else:
        size = round(image.width / min(ratios)), round(image.height / min(ratios))
    left, top = round((size[0] - width) / 2), round((size[1] - height) / 2)
    if max(ratios) <= _LONGEST_WHOLE_RESIZE * min(ratios):
        return np.asarray(image.resize(size, method).crop((left, top, left + width, top + height)))
    # A long strip would grow to gigabytes before its centre is cut out.
    x, y = image.width / size[0], image.height / size[1]
    box = left * x, top * y, min(image.width, (left + width) * x), min(image.height, (top + height) * y)
    return np.asarray(image.resize((width, height), method, box=box))


def prepare(
    data: bytes, preprocessing: Preprocessing, precision: str, *, most_pixels: int = limits.IMAGE_PIXELS
) -> tuple[Pixels, Image.Image]:
    """The model's input, and the picture. At `fast` precision, a large JPEG is decoded at a fraction of its size.

    That flips the last bit of some pixels, which CLIP notices in a smooth picture, so such a one is decoded in full.
    """
    needed = _DRAFT_MARGIN * max(preprocessing.size)
    image = decode(data, needed=needed if precision == "fast" else None, most_pixels=most_pixels)
    pixels = fit(image, preprocessing)
    if image.info["drafted"] and np.abs(np.diff(pixels[..., 1].astype(np.int16), 2)).mean() < _SMOOTH:
        del image
        return prepare(data, preprocessing, "exact", most_pixels=most_pixels)
    return pixels, image


def thumbnail(image: Image.Image) -> bytes:
    """A small JPEG with none of the original's metadata."""
    scale = min(1.0, THUMBNAIL_SIDE / max(image.size))
    small = image.resize((max(1, round(image.width * scale)), max(1, round(image.height * scale))), reducing_gap=2)
    small.info = {}
    small.save(jpeg := io.BytesIO(), "JPEG", quality=80)
    return jpeg.getvalue()
