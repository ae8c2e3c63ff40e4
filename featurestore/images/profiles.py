"""Colour profiles. Viewers ignore one that is broken or doesn't fit the image, and so does this."""

import io
from contextlib import suppress
from functools import lru_cache
from itertools import product

import numpy as np
from PIL import Image, ImageCms

_UNUSABLE = (ImageCms.PyCMSError, OSError, TypeError)
_SAME_COLOURS = 1.5  # The mean shift, in levels. The many true sRGB profiles differ by less.


def to_srgb(image: Image.Image, profile: bytes, *, whatever_its_name: bool) -> Image.Image:
    with suppress(*_UNUSABLE):
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if whatever_its_name or "srgb" not in ImageCms.getProfileDescription(source).lower():
            return ImageCms.profileToProfile(image, source, ImageCms.createProfile("sRGB"), outputMode="RGB") or image
    return image


@lru_cache(16)
def is_srgb_in_name_only(profile: bytes) -> bool:
    """As Android's Display P3 is, whose name says that it has sRGB's transfer curve."""
    colours = Image.fromarray(np.array([list(product(range(0, 256, 51), repeat=3))], np.uint8))
    for probe in (colours, colours.convert("L")):
        by_name, by_content = (to_srgb(probe, profile, whatever_its_name=ask).convert("RGB") for ask in (False, True))
        if np.abs(np.asarray(by_name, int) - np.asarray(by_content)).mean() > _SAME_COLOURS:
            return True
    return False
