"""What is measured on an image's pixels. Stores keep these numbers, so a formula that changes needs a new name."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from featurestore.encoders.identity import Pixels

Array = Any
"""NumPy's or torch's."""
_LUMA = np.array([0.299, 0.587, 0.114], np.float32) / 255
_NOISE_GAIN = 6 * 0.6745  # Of the kernel below, and from a median absolute value to a deviation.


class Measures(NamedTuple):
    brightness: float
    contrast: float
    sharpness: float
    noise: float
    colourfulness: float
    size: float
    aspect: float


MEASURES = Measures._fields


def _energy(values: Array, xp: Any) -> Array:
    flat = values.reshape(len(values), -1)
    return xp.linalg.vecdot(flat, flat)


def _bend_by_slope(bend: Array, slope: Array, xp: Any) -> Array:
    """0 for a flat picture, which has neither."""
    slopes = _energy(slope, xp)
    return _energy(bend, xp) / xp.where(slopes > 0, slopes, 1)


def _middle_by_partition(values: Array) -> Array:
    at = values.shape[1] // 2
    return np.partition(values, at)[:, at]


def measure_pixels(pixels: Array, xp: Any = np, middle: Callable[[Array], Array] = _middle_by_partition) -> Array:
    """The first five measures of each of (n, height, width, 3) pixels, as the model sees them but without padding.

    `xp` is NumPy or torch, and `middle` gives each row's upper median. Sharpness is the size of second differences
    against first ones, in the direction where that is less. So it says how narrow the edges are, whatever their number
    and contrast. Noise is Immerkær's, with a median; colourfulness is Hasler and Süsstrunk's.
    """
    values, each = xp.asarray(pixels, dtype=xp.float32), (1, 2)
    grey = values @ xp.asarray(_LUMA, device=values.device)
    brightness = xp.mean(grey, axis=each)
    contrast = xp.sqrt(_energy(grey - brightness[:, None, None], xp) / (grey.shape[1] * grey.shape[2]))
    sharpness = noise = xp.full_like(brightness, np.nan)
    if min(grey.shape[1:]) >= 3:
        across, down = grey[:, :, 1:] - grey[:, :, :-1], grey[:, 1:] - grey[:, :-1]
        bend_across, bend_down = across[:, :, 1:] - across[:, :, :-1], down[:, 1:] - down[:, :-1]
        sharpness = xp.sqrt(xp.minimum(_bend_by_slope(bend_across, across, xp), _bend_by_slope(bend_down, down, xp)))
        some = bend_across[:, :, ::5]
        grain = xp.abs(some[:, 2:] - 2 * some[:, 1:-1] + some[:, :-2])
        noise = middle(grain.reshape(len(grain), -1)) / _NOISE_GAIN
    red, green, blue = (values[:, ::4, ::4, channel] / 255 for channel in range(3))
    opponents = (red - green, (red + green) / 2 - blue)
    spread = xp.hypot(*(xp.std(one, axis=each, correction=0) for one in opponents))
    cast = xp.hypot(*(xp.mean(one, axis=each) for one in opponents))
    return xp.stack([brightness, contrast, sharpness, noise, spread + 0.3 * cast], axis=1)


def measure_shape(width: float, height: float) -> tuple[float, float]:
    """The last two measures, from the original's width and height."""
    return (width * height) ** 0.5, width / height if height else np.nan


def measure(pixels: Pixels, width: float, height: float) -> Measures:
    return Measures._make([*measure_pixels(pixels[None])[0].tolist(), *measure_shape(width, height)])
