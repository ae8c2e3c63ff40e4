"""What is measured on an image's pixels. Stores keep these numbers, so a formula that changes needs a new name."""

from typing import NamedTuple

import numpy as np

from featurestore.encoders.identity import Pixels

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


def _energy(values: np.ndarray) -> float:
    return float(np.einsum("ij,ij->", values, values))


def measure(pixels: Pixels, width: float, height: float) -> Measures:
    """`pixels` are what the model sees, without padding. `width` and `height` are the original's.

    Sharpness is the size of second differences against first ones, in the direction where that is less. So it says how
    narrow the edges are, whatever their number and contrast. Noise is Immerkær's, with a median; colourfulness is
    Hasler and Süsstrunk's.
    """
    grey = pixels.astype(np.float32) @ _LUMA
    brightness = float(grey.mean())
    sharpness = noise = np.nan
    if min(grey.shape) >= 3:
        across, down = grey[:, 1:] - grey[:, :-1], grey[1:] - grey[:-1]
        bend_across, bend_down = across[:, 1:] - across[:, :-1], down[1:] - down[:-1]
        pairs = ((_energy(bend_across), _energy(across)), (_energy(bend_down), _energy(down)))
        sharpness = min(bend / slope if slope else 0.0 for bend, slope in pairs) ** 0.5
        some = bend_across[:, ::5]
        grain = np.abs(some[2:] - 2 * some[1:-1] + some[:-2]).ravel()
        noise = float(np.partition(grain, len(grain) // 2)[len(grain) // 2]) / _NOISE_GAIN
    red, green, blue = (pixels[::4, ::4, channel] / np.float32(255) for channel in range(3))
    red_green, yellow_blue = red - green, (red + green) / 2 - blue
    colourfulness = np.hypot(red_green.std(), yellow_blue.std()) + 0.3 * np.hypot(red_green.mean(), yellow_blue.mean())
    return Measures(
        brightness=brightness,
        contrast=(_energy(grey - brightness) / grey.size) ** 0.5,
        sharpness=sharpness,
        noise=noise,
        colourfulness=float(colourfulness),
        size=(width * height) ** 0.5,
        aspect=width / height if height else np.nan,
    )
