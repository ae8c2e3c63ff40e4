"""Resizing pictures of many sizes at once on the device, to the same pixels as Pillow.

Each direction is a product with the filter's weights, which Pillow holds as whole numbers of 22 bits. CLIP notices the
last bit of a smooth picture, so these are split into a high and a low part, whose products are exact in floats.
"""

from collections.abc import Iterator
from math import ceil
from typing import Any

import numpy as np
import torch
from msgspec.structs import replace
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from featurestore.encoders.identity import Preprocessing
from featurestore.images.preparing import fit
from featurestore.vectors import Indices
from featurestore_jobs.pipeline.sheets import FILTER_REACH, Frames, Span

_PIXELS_AT_ONCE = 1 << 25
_ONE, _LOW = 1 << 22, 1 << 12  # Both parts of a weight then fit into fp16.


def _bicubic(distance: Tensor) -> Tensor:
    """Keys' kernel with a = −½."""
    near = (1.5 * distance - 2.5) * distance * distance + 1
    far = ((-0.5 * distance + 2.5) * distance - 4) * distance + 2
    return torch.where(distance < 1, near, far) * (distance < 2)


def _bilinear(distance: Tensor) -> Tensor:
    return (1 - distance).clamp_(min=0)


_FILTERS = {"bicubic": _bicubic, "bilinear": _bilinear}


def _sent(values: NDArray[Any], device: torch.device) -> Tensor:
    """A blocking copy would wait for all that the device has been given, and then leave it idle."""
    return torch.from_numpy(values).to(device, non_blocking=True)


def _weights(spans: Frames, count: int, interpolation: str, like: Tensor) -> Tensor:
    """(n, 2 × count, the longest length): the high parts, then the low ones. Beyond a picture's end they are 0."""
    distinct, places = np.unique(spans, axis=0, return_inverse=True)
    longest, device = int(distinct[:, 0].max()), like.device
    reach = ceil(FILTER_REACH * max(1, distinct[:, 1].max()))
    length, scale, start = _sent(distinct, device).T[:, :, None, None]
    centres = start + (torch.arange(count, device=device)[:, None] + 0.5) * scale
    sources = centres.long() + torch.arange(-reach, reach + 1, device=device)
    weights = _FILTERS[interpolation](((sources - centres + 0.5) / scale.clamp(min=1)).abs_())
    weights *= (sources >= 0) & (sources < length)
    whole = weights.sign() * (weights.abs() / weights.sum(-1, keepdim=True) * _ONE + 0.5).floor_()
    high = (whole / _LOW).round_()
    parts = torch.cat([high, whole - high * _LOW], dim=1).to(like.dtype)
    dense = like.new_zeros(len(distinct), 2 * count, longest)
    dense.scatter_add_(2, sources.clamp_(0, longest - 1).repeat(1, 2, 1), parts)
    return dense[_sent(places, device)]


def _filtered(weights: Tensor, levels: Tensor) -> Tensor:
    """From (n, length, any) to (n, count, any), rounded to levels again."""
    high, low = (
        torch.bmm(part, levels, torch.float32) if levels.is_cuda else part @ levels for part in weights.chunk(2, dim=1)
    )
    high += low.div_(_LOW).floor_()
    return high.add_(_ONE // _LOW // 2).div_(_ONE // _LOW).floor_().clamp_(0, 255)


def _resized(data: Tensor, starts: Indices, frames: Frames, preprocessing: Preprocessing) -> Tensor:
    """Every row is read as long as the longest, and every picture as tall as the tallest."""
    sides = frames[:, :, 0].astype(np.int64)
    width, height = sides.max(axis=0).tolist()
    firsts, widths, heights = _sent(np.c_[starts, sides], data.device).T[:, :, None]
    rows = firsts + 3 * widths * torch.arange(height, device=data.device).minimum(heights - 1)
    padded = data.unfold(0, 3 * width, 1)[rows].view(len(frames), height, width, 3)
    dtype = torch.float16 if data.is_cuda else torch.float32
    for direction, side in enumerate(reversed(preprocessing.size)):
        lines = padded.transpose(1, 2).to(dtype, memory_format=torch.contiguous_format).flatten(2)
        weights = _weights(frames[:, direction], side, preprocessing.interpolation, lines)
        padded = _filtered(weights, lines).unflatten(2, (-1, 3))
    return padded


def _alike(frames: Frames) -> Iterator[Indices]:
    """Pictures of about one size, so that little is spent on padding."""
    sides = frames[:, :, 0].max(axis=1)
    order = np.argsort(-sides, kind="stable")
    while len(order):
        count = max(1, int(_PIXELS_AT_ONCE // sides[order[0]] ** 2))
        yield order[:count]
        order = order[count:]


def resize_frames(uploads: list[Tensor], frames: Frames, preprocessing: Preprocessing) -> Tensor:
    """The model's inputs, as uint8 of shape (n, height, width, 3)."""
    widths, heights = frames[:, :, 0].astype(np.int64).T
    sizes = 3 * widths * heights
    starts = np.cumsum(sizes) - sizes
    data = torch.cat([*uploads, uploads[0].new_zeros(3 * int(widths.max()))])
    inputs = data.new_empty(len(frames), *preprocessing.size, 3)
    for some in _alike(frames):
        inputs[_sent(some, data.device)] = _resized(data, starts[some], frames[some], preprocessing).to(torch.uint8)
    return inputs


def resizes_as_pillow(device: torch.device, preprocessing: Preprocessing) -> bool:
    """By a trial, since the sums are exact only if the device accumulates them in fp32."""
    height, width = preprocessing.size
    pixels = np.random.default_rng(0).integers(0, 256, (2 * height + 5, 3 * width + 1, 3), np.uint8)
    spans = [[Span(length, length / side, 0) for length, side in ((pixels.shape[1], width), (pixels.shape[0], height))]]
    expected = fit(Image.fromarray(pixels), replace(preprocessing, resize="squash"))
    try:
        found = resize_frames([torch.from_numpy(pixels.ravel()).to(device)], np.array(spans), preprocessing)
    except (RuntimeError, TypeError):  # This torch or this GPU lacks an operation.
        return False
    return np.array_equal(found[0].cpu().numpy(), expected)
