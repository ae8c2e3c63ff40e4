"""Choosing the quickest number format that a model bears, by trying each on its first images."""

from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np
import torch
from torch import Tensor

from featurestore.notices import notice
from featurestore.vectors import Vectors, usable

Tower = Callable[[Tensor], Tensor]
"""From uint8 pixels of shape (n, height, width, 3) to vectors of any length."""
VETTED_IMAGES = 16
_MEAN_AGREEMENT, _LEAST_AGREEMENT = 0.9997, 0.9985  # With a margin to the tolerance, since the sample is small.


class VettedTower:
    """The first images get their vectors in fp32, so a small job builds no other tower."""

    def __init__(
        self,
        dtypes: Sequence[torch.dtype],
        build: Callable[[torch.dtype], Tower],
        run: Callable[[Tower, Tensor], Vectors],
    ) -> None:
        """`dtypes` are those to try before fp32, the quickest first."""
        self.dtype = torch.float32
        self._untried, self._build, self._run = list(dtypes), build, run
        self.exact = self.chosen = build(torch.float32)
        self._sample: list[tuple[Tensor, Vectors]] = []

    def _agrees(self, tower: Tower) -> bool:
        pixels, exact = zip(*self._sample, strict=True)
        vectors = self._run(tower, torch.stack(pixels))
        cosines = (vectors * np.stack(exact)).sum(axis=1)
        return bool(cosines.mean() >= _MEAN_AGREEMENT and cosines.min() >= _LEAST_AGREEMENT)

    def _choose(self) -> None:
        untried, self._untried = self._untried, []
        for dtype in untried:
            with suppress(AttributeError, RuntimeError, TypeError):  # This torch lacks an operation, or the room.
                tower = self._build(dtype)
                if self._agrees(tower):
                    self.chosen, self.dtype = tower, dtype
                    return
        notice("The model runs in float32, since no quicker number format is exact enough for it here.")

    def encode(self, pixels: Tensor) -> Vectors:
        room = VETTED_IMAGES - len(self._sample) if self._untried else 0
        rows = np.linspace(0, len(pixels) - 1, min(room, len(pixels))).astype(int)
        rest = np.delete(np.arange(len(pixels)), rows)
        if len(rows):
            exact = self._run(self.exact, pixels[rows])
            self._sample += zip(pixels[rows].cpu(), exact, strict=True)
            parts = [exact, self.encode(pixels[rest])] if len(rest) else [exact]
            return np.concatenate(parts)[np.argsort(np.r_[rows, rest])]
        if self._untried:
            self._choose()
        vectors = self._run(self.chosen, pixels)
        overflowed = ~usable(vectors)
        if overflowed.any():
            vectors[overflowed] = self._run(self.exact, pixels[torch.from_numpy(overflowed)])
        return vectors
