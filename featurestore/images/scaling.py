"""From a raster's numbers to 8 bits: the scale that it has by itself, or the one that the user gives."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from featurestore.errors import UsageError
from featurestore.images.rasters import USUAL_TOPS, Raster, opaque

Scale = tuple[float, float]
NumbersLike = str | Sequence[float] | None
AUTO = "auto"
_USUAL_NODATA = -9999  # Often undeclared, as is the least number that a type holds.
_BLOCK_VALUES = 1 << 22


def _numbers(given: NumbersLike) -> list[float]:
    try:
        return [float(part) for part in (given.split(",") if isinstance(given, str) else given or ())]
    except (ValueError, TypeError):
        return [np.nan]


def _listed(numbers: Sequence[float]) -> str:
    return ",".join(repr(float(number)).removesuffix(".0") for number in numbers)


@dataclass(frozen=True)
class Reading:
    """How a file is decoded. As text it is part of the file's key, and empty for an everyday picture.

    `range` and `bands` are the user's. `scale` is the file's own, and `profile` says that one named sRGB is not.
    """

    range: Scale | None = None
    bands: tuple[int, ...] = ()
    scale: Scale | None = None
    profile: bool = False

    def __str__(self) -> str:
        parts = {"range": self.range, "bands": self.bands, "scale": self.scale}
        texts = [f"{name}={_listed(numbers)}" for name, numbers in parts.items() if numbers]
        if self.profile:
            texts.append("profile")
        return ";".join(texts)

    @classmethod
    def parse(cls, text: str) -> "Reading":
        parts = {name: value for name, _, value in (part.partition("=") for part in text.split(";"))}
        return cls(
            _scale(parts.get("range")), _bands(parts.get("bands")), _scale(parts.get("scale")), "profile" in parts
        )

    @classmethod
    def chosen(cls, range: NumbersLike, bands: NumbersLike, earlier: Sequence["Reading"] = ()) -> "Reading":
        """The user's options. One that is left out stays as it was in the `earlier` readings."""
        return cls(
            range=next((one.range for one in earlier if one.range), None) if range is None else _scale(range),
            bands=next((one.bands for one in earlier if one.bands), ()) if bands is None else _bands(bands),
        )


def _scale(given: NumbersLike) -> Scale | None:
    if given is None or given == AUTO:
        return None
    numbers = _numbers(given)
    if len(numbers) != 2 or not np.isfinite(numbers).all() or numbers[0] >= numbers[1]:
        raise UsageError(f"--range takes the values for black and white, such as 0,3000, or auto; not {given!r}.")
    return numbers[0], numbers[1]


def _bands(given: NumbersLike) -> tuple[int, ...]:
    if given is None or given == AUTO:
        return ()
    numbers = _numbers(given)
    if len(numbers) not in (1, 3) or not all(number >= 1 and number.is_integer() for number in numbers):
        raise UsageError(f"--bands takes one band or three, counted from 1, such as 4,3,2, or auto; not {given!r}.")
    return tuple(map(int, numbers))


def _blocks(raster: Raster) -> Iterator[tuple[slice, NDArray[Any], NDArray[np.bool_]]]:
    """Some rows at a time, and which of their values are data."""
    step = max(1, _BLOCK_VALUES // raster.values[0].size)
    for start in range(0, len(raster.values), step):
        rows = slice(start, start + step)
        block = raster.values[rows]
        is_data = np.isfinite(block)
        if raster.nodata is not None:
            tolerance = 1e-6 if block.dtype.kind == "f" else 0.0
            with np.errstate(over="ignore"):
                is_data &= ~np.isclose(block, raster.nodata, rtol=tolerance, atol=0)
        elif block.dtype.kind != "u" and block.dtype.itemsize > 1:
            is_data &= (block != _USUAL_NODATA) & (block != -(2**15)) & ~(block < -1e30)
        yield rows, block, is_data


def own_scale(raster: Raster) -> Scale:
    """Whole numbers have the declared depth, or the least usual one that holds them. Fractions run from 0 to 1.

    Other values have no scale, and are stretched.
    """
    low, high, whole = np.inf, -np.inf, True
    for _, block, is_data in _blocks(raster):
        values = block[is_data]
        if len(values):
            low, high = min(low, float(values.min())), max(high, float(values.max()))
            whole = whole and (values.dtype.kind != "f" or bool((values == values.round()).all()))
    declared = 1 if raster.values.dtype.kind == "f" else raster.top
    tops = [declared] if declared else []
    if whole:
        tops += USUAL_TOPS
    holding = [top for top in tops if high <= top]
    if low >= 0 and holding:
        return 0, holding[0]
    return low, high if high > low else low + max(1, abs(low))


def eight_bits(raster: Raster, scale: Scale) -> Image.Image:
    """What is no data is black. The picture carries the raster's orientation and profile."""
    low, high = scale
    height, width, colours = raster.values.shape
    pixels = np.empty((height, width, colours + (raster.alpha is not None)), np.uint8)
    for rows, block, is_data in _blocks(raster):
        level = (np.where(is_data, block, low).astype(np.float64) - low) / (high - low)
        if raster.alpha is not None:
            alpha = np.nan_to_num(raster.alpha[rows, :, None] / opaque(raster.alpha)).clip(0, 1)
            pixels[rows, :, -1:] = (255 * alpha).round()
            level = level / np.maximum(alpha, 1e-9) if raster.premultiplied else level
        level = 1 - level if raster.zero_is_white else level
        pixels[rows, :, :colours] = (255 * level.clip(0, 1) * is_data).round()
    image = Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
    image.getexif()[ExifTags.Base.Orientation] = raster.orientation
    image.info["icc_profile"] = raster.profile
    return image
