"""Shrinking a large picture with torch's vector code, several times as fast as Pillow's.

Both work across and then down, and round in between. CLIP notices the last bit in a smooth picture, so that order is
kept: about one value in a thousand differs from Pillow's, by one level. Decoding a JPEG at half its size would change
one in ten.
"""

from importlib.util import find_spec

import numpy as np
from PIL import Image

from featurestore.images.preparing import is_resized_down_first

_FEWEST_PIXELS = 1 << 20
_LEAST_SHRINKING = 2
_STRIP_PIXELS = 1 << 18  # A strip stays in the CPU's cache.


def quick_resize(image: Image.Image, size: tuple[int, int], method: Image.Resampling) -> Image.Image:
    is_large = image.width * image.height >= _FEWEST_PIXELS and image.width >= _LEAST_SHRINKING * size[0]
    if is_resized_down_first(image.size, size) or not is_large or not find_spec("torch"):
        return image.resize(size, method)
    import pyarrow as pa
    import torch

    if torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        return image.resize(size, method)
    narrow, rows = np.empty((image.height, size[0], 4), np.uint8), max(1, _STRIP_PIXELS // image.width)
    for top in range(0, image.height, rows):
        strip = image.crop((0, top, image.width, min(top + rows, image.height)))
        pixels = torch.from_dlpack(pa.array(strip).values)  # Pillow's own memory, with four bytes a pixel.
        planes = pixels.view(1, strip.height, strip.width, 4).permute(0, 3, 1, 2)
        resized = torch.nn.functional.interpolate(
            planes, (strip.height, size[0]), mode=method.name.lower(), antialias=True
        )
        narrow[top : top + rows] = resized[0].permute(1, 2, 0).numpy()
    return Image.frombytes("RGB", (size[0], image.height), narrow.data, "raw", "RGBX").resize(size, method)
