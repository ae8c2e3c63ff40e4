"""open_clip's standard image transformer. Its last block finishes only the class token, which alone is pooled."""

import numpy as np
import torch
from torch import Tensor

from featurestore.encoders.clip import catalogue
from featurestore.encoders.clip.transformer import Block, Layer, block_prefixes
from featurestore.encoders.clip.weights import Weights
from featurestore.encoders.identity import Identity, Preprocessing
from featurestore_jobs.arithmetic import TorchArithmetic
from featurestore_jobs.devices import quick_float
from featurestore_jobs.int8 import EARLY_SHARE, Int8Arithmetic, RotatedArithmetic

_DEFAULT_HEAD_WIDTH = 64


def _patch_layer(weights: Weights, preprocessing: Preprocessing) -> Layer:
    """The first convolution as a product on a patch's bytes, with their normalisation folded in."""
    mean, std = np.array(preprocessing.mean, np.float32), np.array(preprocessing.std, np.float32)
    filters = weights["visual.conv1.weight"].transpose(0, 2, 3, 1) / std
    return Layer((filters / 255).reshape(len(filters), -1), -(filters @ mean).sum(axis=(1, 2)))


class ImageTower:
    def __init__(self, weights: Weights, identity: Identity, device: torch.device, dtype: torch.dtype) -> None:
        width, _, self._patch, _ = weights["visual.conv1.weight"].shape
        arithmetic = for_early = TorchArithmetic(device, dtype)
        if dtype == torch.int8:
            arithmetic = Int8Arithmetic(device, quick_float(device), width)
            for_early = RotatedArithmetic(device, quick_float(device), width)
        self._arithmetic = arithmetic
        self._heads = width // catalogue.settings(identity, "vision").get("head_width", _DEFAULT_HEAD_WIDTH)
        self._class_token, self._positions, self._projection = (
            arithmetic.array(weights[f"visual.{name}"]) for name in ("class_embedding", "positional_embedding", "proj")
        )
        self._embed = arithmetic.pixel_reader(_patch_layer(weights, identity.preprocessing))
        self._first_norm = arithmetic.norm(Layer.named(weights, "visual.ln_pre."))
        prefixes = block_prefixes(weights, "visual.")
        early = prefixes[: int(EARLY_SHARE * len(prefixes))]
        self._blocks = [
            Block(for_early if prefix in early else arithmetic, weights, prefix, identity.activation)
            for prefix in prefixes
        ]
        self._last_norm = arithmetic.norm(Layer.named(weights, "visual.ln_post."))

    def __call__(self, pixels: Tensor) -> Tensor:
        arithmetic, side = self._arithmetic, self._patch
        count, rows, columns = len(pixels), pixels.shape[1] // side, pixels.shape[2] // side
        patches = pixels.view(count, rows, side, columns, side * 3).transpose(2, 3).reshape(count, rows * columns, -1)
        x = torch.cat([self._class_token.expand(count, 1, -1), self._embed(patches)], dim=1)
        x = arithmetic.enter(self._first_norm(x + self._positions))
        for block in self._blocks:
            kept = 1 if block is self._blocks[-1] else None
            x = block.finish(x[:, :kept], arithmetic.attend(block.project(x), self._heads, queries=kept))
        return self._last_norm(arithmetic.leave(x[:, 0])) @ self._projection
