"""Running a tower on a batch of pixels, so that the device is never idle."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from featurestore.encoders.identity import Pixels
from featurestore.vectors import Vectors
from featurestore_jobs.vetting import Tower

_UPLOAD_ROWS = 256
_LARGEST_REUSED_BLOCK = 31 << 20
_ROWS_A_CORE, _FEWEST_ROWS_A_CORE = 16, 4


@contextmanager
def true_fp32() -> Iterator[None]:
    """No TF32, whatever the rest of the process has chosen."""
    backends: Any = torch.backends
    settings = [backends.cuda.matmul, backends.cudnn.conv, backends.mkldnn.matmul]
    before = [setting.fp32_precision for setting in settings]
    try:
        for setting in settings:
            setting.fp32_precision = "ieee"
        with torch.inference_mode():
            yield
    finally:
        for setting, value in zip(settings, before, strict=True):
            setting.fp32_precision = value


class Feeder:
    def __init__(self, device: torch.device) -> None:
        self._device, self._cores = device, torch.get_num_threads()
        self.batch_size = {"cpu": max(32, _ROWS_A_CORE * self._cores), "mps": 128, "cuda": 1024}[device.type]
        # Freed blocks are reused only on the stream that they were made on.
        self._upload = torch.cuda.Stream(device) if device.type == "cuda" else None
        # Once glibc has freed a block this large, it reuses smaller ones, where it would map fresh pages for each.
        np.empty(_LARGEST_REUSED_BLOCK, np.uint8)
        self._workers = ThreadPoolExecutor(self._cores)

    def _uploaded(self, piece: Tensor) -> Tensor:
        """Pixels travel as uint8. On CUDA, each piece is pinned and sent while the one before is computed."""
        if not self._upload:
            return piece.to(self._device)
        with torch.cuda.stream(self._upload):
            piece = piece.pin_memory().to(self._device, non_blocking=True)
        compute = torch.cuda.current_stream(self._device)
        compute.wait_stream(self._upload)
        piece.record_stream(compute)
        return piece

    def _a_piece_a_core(self, tower: Tower, pixels: Tensor) -> list[Tensor]:
        """Cores that share each operation wait for one another, the more so beside the decoders."""

        def alone(piece: Tensor) -> Tensor:
            if torch.get_num_threads() != 1:
                torch.set_num_threads(1)
            with torch.inference_mode():
                return tower(piece)

        usual = torch.get_num_threads()
        try:
            return list(self._workers.map(alone, pixels.split(min(_ROWS_A_CORE, -(-len(pixels) // self._cores)))))
        finally:
            torch.set_num_threads(usual)  # A worker's number also becomes that of the process's new threads.

    def run(self, tower: Tower, pixels: Pixels) -> Vectors:
        batch = torch.from_numpy(np.require(pixels, requirements=["C", "W"]))
        if self._device.type == "cpu" and len(batch) >= _FEWEST_ROWS_A_CORE * self._cores:
            parts = self._a_piece_a_core(tower, batch)
        else:
            parts = [tower(self._uploaded(piece)) for piece in batch.split(_UPLOAD_ROWS)]
        return F.normalize(torch.cat(parts).float(), dim=-1).cpu().numpy()
