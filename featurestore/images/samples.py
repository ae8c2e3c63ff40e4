"""The demo's images: crops of the photos that scikit-image ships, many of them degraded."""

import io
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter

from featurestore.errors import FeaturestoreError
from featurestore.plumbing import atomic

_SIDE = 224
_CROPS = 48

# Model-written. Each class has its photo's file name and its concepts.
CLASSES = {
    "astronaut": (
        "astronaut.png",
        ["an orange space suit", "a helmet", "a smiling woman", "mission patches", "a flag"],
    ),
    "cat": ("chelsea.png", ["whiskers", "tabby fur", "green eyes", "a pink nose", "pointed ears"]),
    "coffee": ("coffee.png", ["an espresso cup", "a red saucer", "a spoon", "brown foam", "a wooden table"]),
    "coin": (
        "coins.png",
        ["round metal discs", "an embossed head", "ancient money", "worn silver", "rows on a dark cloth"],
    ),
    "motorcycle": ("motorcycle_left.png", ["a red fuel tank", "spoked wheels", "an engine", "handlebars", "a garage"]),
    "rocket": ("rocket.jpg", ["a launch pad", "a tall white body", "steel towers", "floodlights", "an evening sky"]),
}


def _noisy(image: Image.Image) -> Image.Image:
    pixels = np.asarray(image)
    noise = np.random.default_rng(int(pixels.sum())).normal(0, 110, pixels.shape)
    return Image.fromarray((pixels + noise).clip(0, 255).astype(np.uint8))


def _pixelated(image: Image.Image) -> Image.Image:
    """Blocks of one size would make these crops near-copies, which count as one picture."""
    across, down = np.random.default_rng(int(np.asarray(image).sum())).integers(4, 13, 2).tolist()
    return image.resize((across, down)).resize(image.size, Image.Resampling.NEAREST)


_CONDITIONS: dict[str, Callable[[Image.Image], Image.Image]] = {
    "clean": lambda image: image,
    "blurred": lambda image: image.filter(ImageFilter.GaussianBlur(13)),
    "dark": lambda image: ImageEnhance.Brightness(image).enhance(0.3),
    "pixelated": _pixelated,
    "grey": lambda image: image.convert("L"),
    "noisy": _noisy,
}
_SCHEDULE = ("clean", "blurred", "clean", "pixelated", "dark", "clean", "noisy", "grey")


def write_samples(folder: Path) -> None:
    """A subfolder for each class. The same files come out each time."""
    package = find_spec("skimage")
    if not package or not package.origin:
        raise FeaturestoreError('The demo needs its sample photos and an encoder. Install "featurestore[extract]".')
    rng = np.random.default_rng(0)
    for name, (file, _) in CLASSES.items():
        with Image.open(Path(package.origin).parent / "data" / file) as opened:
            photo = opened.convert("RGB")
        for number in range(_CROPS):
            side = int(min(photo.size) * rng.uniform(0.25, 0.7))
            left, top = (int(rng.integers(length - side)) for length in photo.size)
            condition = _SCHEDULE[number % len(_SCHEDULE)]
            crop = photo.resize((_SIDE, _SIDE), box=(left, top, left + side, top + side))
            jpeg = io.BytesIO()
            _CONDITIONS[condition](crop).save(jpeg, "JPEG", quality=90)
            sample = folder / name / f"{number:02}-{condition}.jpg"
            if not sample.exists():
                atomic.write_bytes(sample, jpeg.getvalue())
