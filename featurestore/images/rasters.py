"""Images with more than 8 bits or with bands of their own: their numbers, and what the file says of them."""

import io
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile

from featurestore.images.failures import UnreadableError, check_pixels

TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
USUAL_TOPS = tuple(2**bits - 1 for bits in (8, 10, 12, 14, 16))
_BYTES_A_PIXEL = 8
_FEW_BANDS = 32
_MOST_BANDS = 4096
_ZERO_IS_WHITE, _ZERO_IS_BLACK, _RGB = 0, 1, 2
_PREMULTIPLIED, _ALPHA = 1, 2
_MAX_SAMPLE_VALUE, _GDAL_NODATA, _ICC_PROFILE = 281, 42113, 34675
_OPAQUE_SHARE = 0.1


@dataclass(frozen=True, kw_only=True)
class Raster:
    """`values` has the shape (height, width, 1 or 3). `top` is the largest value that the file says it can hold."""

    values: NDArray[Any]
    alpha: NDArray[Any] | None = None
    premultiplied: bool = False
    top: int | None = None
    nodata: float | None = None
    zero_is_white: bool = False
    orientation: int = 1
    profile: bytes | None = None
    bands: tuple[int, ...] = ()
    """The user's choice, if it was used."""


def opaque(alpha: NDArray[Any]) -> float:
    """The value that means fully opaque. A deep file's alpha may have fewer bits than there is room for."""
    highest = alpha.max()
    tops = (1, *USUAL_TOPS) if alpha.dtype.kind == "f" else USUAL_TOPS
    return float(next((top for top in tops if highest <= top), highest))


def _is_transparency(alpha: NDArray[Any]) -> bool:
    """GDAL tags any fourth band as alpha. Real transparency is uniform, or leaves much of what shows opaque."""
    showing = alpha[alpha > 0]
    if not len(showing) or showing.min() == showing.max():
        return True
    return bool(np.mean(showing == opaque(alpha)) >= _OPAQUE_SHARE)


def _needs_bands(count: int, cause: str = "") -> UnreadableError:
    example = "4,3,2" if count > 4 else "1,2,3" if count > 2 else "1"
    return UnreadableError(
        f"it has {count} bands{cause}; name one, or those for red, green and blue, as in --bands {example}"
    )


def _is_array_of_bands(tiff: Any) -> bool:
    """Unless told otherwise, tifffile writes an array of (height, width, many bands) as a page for each row."""
    shape: tuple[int, ...] = tiff.series[0].shape if tiff.is_shaped and tiff.pages.first.samplesperpixel == 1 else ()
    if len(shape) != 3:
        return False
    height, width, bands = shape
    return 1 < bands <= _FEW_BANDS and bands < min(height, width)


def _as_bands(tiff: Any, *, from_pages: bool, most_pixels: int) -> NDArray[Any]:
    """The first page as (height, width, bands), or with `from_pages` a band from each page."""
    page = tiff.pages.first
    if _is_array_of_bands(tiff):
        check_pixels(tiff.series[0].nbytes // _BYTES_A_PIXEL, most_pixels)
        return tiff.series[0].asarray(maxworkers=1)
    pages = tiff.pages[:_MOST_BANDS] if from_pages else [page]
    check_pixels(page.imagewidth * page.imagelength, most_pixels)
    unpacked = sum(max(one.size, math.prod(one.chunks)) * one.dtype.itemsize for one in pages)
    if unpacked > _BYTES_A_PIXEL * most_pixels:
        raise UnreadableError(f"unpacked, it has more bytes than the limit of {_BYTES_A_PIXEL * most_pixels:,}")
    # tifffile's full shape is (planes, depth, height, width, interleaved bands).
    planes = [plane[0] for one in pages for plane in one.asarray(squeeze=False, maxworkers=1)]
    return planes[0] if len(planes) == 1 else np.concatenate(planes, axis=-1)


def _declared_top(page: Any) -> int | None:
    if page.dtype.kind == "f":
        return None
    if page.bitspersample < 8 * page.dtype.itemsize:
        return 2**page.bitspersample - 1
    top = int(np.max(page.tags.valueof(_MAX_SAMPLE_VALUE, 0)))
    is_a_depth = top >= 255 and top & (top + 1) == 0
    return top if is_a_depth and top < np.iinfo(page.dtype).max else None


def read_tiff(data: bytes, bands: tuple[int, ...], most_pixels: int) -> Raster | None:
    """None for an everyday picture. `bands` count from 1, and are left unused by a plain picture that lacks them."""
    import tifffile  # Few datasets have TIFFs.

    with tifffile.TiffFile(io.BytesIO(data)) as tiff:
        page: Any = tiff.pages.first
        if page.photometric not in (_ZERO_IS_WHITE, _ZERO_IS_BLACK, _RGB) or page.bitspersample < 8:
            return None
        count = tiff.series[0].shape[2] if _is_array_of_bands(tiff) else page.samplesperpixel
        from_pages = count == 1 and max(bands, default=0) > 1 and len(tiff.pages) >= max(bands)
        if not from_pages and count in (1, 3) and max(bands, default=0) > count:
            bands = ()
        is_plain = count == (3 if page.photometric == _RGB else 1) and page.dtype == np.uint8
        if is_plain and not bands and page.tags.valueof(_GDAL_NODATA) is None:
            return None
        values = _as_bands(tiff, from_pages=from_pages, most_pixels=most_pixels)
        count, alpha = values.shape[-1], None
        extra = page.extrasamples[-1] if page.extrasamples else None
        if max(bands, default=0) > count:
            raise _needs_bands(count, f", and so no band {max(bands)}")
        if bands:
            values = values[..., [band - 1 for band in bands]]
        elif count in (2, 4) and extra in (_PREMULTIPLIED, _ALPHA):
            values, alpha = values[..., :-1], values[..., -1]
            if not alpha.any():
                alpha = None
            elif not _is_transparency(alpha):
                raise _needs_bands(count, ", and the last is tagged as transparency but looks like a picture")
        elif count == 4 and page.photometric == _RGB:
            values = values[..., :3]
        elif count not in (1, 3):
            raise _needs_bands(count)
        nodata = page.tags.valueof(_GDAL_NODATA)
        return Raster(
            values=values,
            alpha=alpha,
            premultiplied=alpha is not None and extra == _PREMULTIPLIED,
            top=_declared_top(page),
            nodata=None if nodata is None else float(nodata.replace(",", ".")),
            zero_is_white=page.photometric == _ZERO_IS_WHITE,
            orientation=int(page.tags.valueof(ExifTags.Base.Orientation, 1)),
            profile=None if bands else page.tags.valueof(_ICC_PROFILE),
            bands=bands,
        )


def is_deep_png(data: bytes) -> bool:
    return data.startswith(b"\x89PNG") and data[24:25] == b"\x10"


def read_png(data: bytes, opened: Image.Image) -> Raster:
    """Pillow keeps only the high byte of 16-bit colour."""
    import imagecodecs

    values, alpha = np.atleast_3d(imagecodecs.png_decode(data)), None
    if values.shape[-1] in (2, 4):
        values, alpha = values[..., :-1], values[..., -1]
    at = data.find(b"sBIT", 0, data.find(b"IDAT"))
    return Raster(
        values=values,
        alpha=alpha,
        top=2 ** data[at + 4] - 1 if at > 0 else None,
        orientation=opened.getexif().get(ExifTags.Base.Orientation, 1),
        profile=opened.info.get("icc_profile"),
    )


def read_grey(opened: ImageFile.ImageFile) -> Raster | None:
    """Deep grey in any other format. A PGM that states its own top value is scaled by Pillow."""
    if not opened.mode.startswith(("I", "F")) or (opened.format == "PPM" and opened.tile[0].codec_name != "raw"):
        return None
    return Raster(values=np.atleast_3d(np.asarray(opened)))
