"""The one decoder: bytes to the picture that a person sees in a viewer.

What a store's vectors mean depends on this, so the pixels for a file and a `Reading` must never change. A file that
needs other pixels gets a reading that says so, and with it another key.
"""

import io
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache
from importlib.util import find_spec
from typing import Any, BinaryIO

import numpy as np
from PIL import ExifTags, Image, ImageChops, ImageFile, ImageOps

from featurestore import limits
from featurestore.images import profiles, rasters
from featurestore.images.failures import UnreadableError, check_pixels
from featurestore.images.rasters import Raster
from featurestore.images.scaling import Reading, eight_bits, own_scale

PLAIN = Reading()
# Named, because Pillow's EPS reader would hand an untrusted file to Ghostscript.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "GIF", "BMP", "AVIF", "JPEG2000", "PPM", "ICO", "QOI", "TGA")
_JPEG_START, _JPEG_END = b"\xff\xd8", b"\xff\xd9"
_FILLERS = (b"\x00" * 64, b"\xa5\x5a" * 32)
_QUARTER_TURNS = (5, 6, 7, 8)


@cache
def _readers() -> list[tuple[Any, Any]]:
    """Each format's reader, and its test of a file's first bytes."""
    Image.init()
    readers = [Image.OPEN[name] for name in _FORMATS if name in Image.OPEN]
    if find_spec("pillow_heif"):
        import pillow_heif

        readers.insert(-1, (pillow_heif.HeifImageFile, pillow_heif.is_supported))
    return readers


def open_image(stream: BinaryIO) -> ImageFile.ImageFile:
    """As `Image.open` does, but without its limit on pixels, which only a global setting could change."""
    head = stream.read(16)
    if not head:
        raise UnreadableError("the file is empty")
    for reader, accepts in _readers():
        with suppress(SyntaxError, IndexError, TypeError, struct.error):
            if not accepts or accepts(head) is True:
                stream.seek(0)
                return reader(stream, "")
    if head[4:11] in (b"ftyphei", b"ftypmif") and not find_spec("pillow_heif"):
        raise UnreadableError('HEIC needs a decoder that this install lacks; install "featurestore[heic]"')
    raise UnreadableError(f"not an image in a format that can be read; it begins {head!r}")


def open_within(data: bytes, most_pixels: int) -> ImageFile.ImageFile:
    image = open_image(io.BytesIO(data))
    check_pixels(image.width * image.height, most_pixels)
    return image


@contextmanager
def as_unreadable() -> Iterator[None]:
    """Image libraries raise errors of nearly every kind on damaged files."""
    try:
        yield
    except UnreadableError:
        raise
    except Exception as error:
        raise UnreadableError(f"damaged image: {error or type(error).__name__}") from error


def upright_size(stream: BinaryIO) -> tuple[int, int]:
    with as_unreadable():
        image = open_image(stream)
        turned = "exif" in image.info and image.getexif().get(ExifTags.Base.Orientation) in _QUARTER_TURNS
        return (image.height, image.width) if turned else image.size


def _raster(data: bytes, bands: tuple[int, ...], most_pixels: int) -> Raster | None:
    if data.startswith(rasters.TIFF_SIGNATURES):
        return rasters.read_tiff(data, bands, most_pixels)
    opened = open_within(data, most_pixels)
    return rasters.read_png(data, opened) if rasters.is_deep_png(data) else rasters.read_grey(opened)


def _looks_plain(data: bytes, reading: Reading, image: Image.Image) -> bool:
    """Whether the plain way gives this picture too, but for rounding."""
    with suppress(UnreadableError):
        plain = decode(data, replace(PLAIN, profile=reading.profile))
        return plain.size == image.size and np.max(ImageChops.difference(plain, image).getextrema()) <= 1
    return False


def reading_of(data: bytes, asked: Reading = PLAIN, *, most_pixels: int = limits.IMAGE_PIXELS) -> Reading:
    """How this file must be decoded, given the user's options. They leave an everyday picture as it is."""
    is_jpeg = data.startswith(_JPEG_START)
    if is_jpeg and b"ICC_PROFILE" not in data:
        return PLAIN
    with as_unreadable():
        raster = None if is_jpeg else _raster(data, asked.bands, most_pixels)
        profile = raster.profile if raster else open_image(io.BytesIO(data)).info.get("icc_profile")
        plain = Reading(profile=isinstance(profile, bytes) and profiles.is_srgb_in_name_only(profile))
        if not raster:
            return plain
        if asked.range and raster.values.dtype != np.uint8:
            return replace(plain, range=asked.range, bands=raster.bands)
        scale = own_scale(raster)
        own = replace(plain, bands=raster.bands, scale=scale)
        if raster.bands:
            return own
        picture = _as_seen(eight_bits(raster, scale), own)
        return plain if _looks_plain(data, own, picture) else own


def _loaded(data: bytes, needed: int | None, most_pixels: int) -> Image.Image:
    image = open_within(data, most_pixels)
    if needed:
        image.draft(None, (needed, needed))
    image.load()
    return image


def _loaded_without_end(data: bytes, needed: int | None, most_pixels: int) -> Image.Image:
    """A JPEG lacks only its end marker if what is put in that place changes no pixel."""
    first, second = (_loaded(data + filler + _JPEG_END, needed, most_pixels) for filler in _FILLERS)
    if ImageChops.difference(first, second).getbbox(alpha_only=False):
        raise UnreadableError("damaged image: the file is truncated")
    return first


def decode(
    data: bytes, reading: Reading | None = None, *, needed: int | None = None, most_pixels: int = limits.IMAGE_PIXELS
) -> Image.Image:
    """The first frame, upright, in sRGB, on white. A JPEG may shrink while it has `needed` pixels a side."""
    reading = reading or reading_of(data, most_pixels=most_pixels)
    with as_unreadable():
        scale = reading.range or reading.scale
        raster = _raster(data, reading.bands, most_pixels) if scale else None
        if raster and scale:
            image = eight_bits(raster, scale)
        else:
            try:
                image = _loaded(data, needed, most_pixels)
            except OSError:
                if not data.startswith(_JPEG_START):
                    raise
                image = _loaded_without_end(data, needed, most_pixels)
        return _as_seen(image, reading)


def _as_seen(image: Image.Image, reading: Reading) -> Image.Image:
    with suppress(SyntaxError, ValueError, TypeError, OSError):  # Viewers show a photo whose EXIF is broken.
        ImageOps.exif_transpose(image, in_place=True)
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
        image = profiles.to_srgb(image, profile, whatever_its_name=reading.profile)
    if image.mode != "RGB":
        image = image.convert("RGB")
    if alpha:
        page = Image.new("RGB", image.size, "white")
        page.paste(image, mask=alpha)
        return page
    return image


def _eight_bits(image: Image.Image) -> Image.Image:
    """The plain way, which is used only where it gives the raster's own scale."""
    raw = np.asarray(image)
    values = np.nan_to_num(raw.astype(np.float32), copy=False, posinf=0, neginf=0)
    low, high = float(values.min()), float(values.max())
    white = 1 if image.mode == "F" else 65535
    if low >= 0 and high <= white:
        low, high = 0, white
    values -= low
    values *= 255 / ((high - low) or 1)
    grey = Image.fromarray(values.round(out=values).astype(np.uint8))
    clear = image.info.get("transparency")
    if isinstance(clear, int):
        grey.putalpha(Image.fromarray(raw != clear).convert("L"))
    return grey
