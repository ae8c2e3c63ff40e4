"""Running a tower on a batch of pixels, so that the device is never idle."""

import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from featurestore.encoders.identity import Pixels
from featurestore.vectors import Vectors
from featurestore_jobs.vetting import Tower

_UPLOAD_ROWS = 256
_FOR_EVERY_GPU = 1  # cudaHostRegisterPortable
_LARGEST_REUSED_BLOCK = 31 << 20
_ROWS_A_CORE, _FEWEST_ROWS_A_CORE = 16, 4


class _WithoutTf32:
    """The setting belongs to the process, so the first thread in changes it and the last one out puts it back."""

    def __init__(self) -> None:
        backends: Any = torch.backends
        self._settings = [backends.cuda.matmul, backends.cudnn.conv, backends.mkldnn.matmul]
        self._lock, self._threads = threading.Lock(), 0
        self._before: list[str] = []

    def __enter__(self) -> None:
        with self._lock:
            if not self._threads:
                self._before = [setting.fp32_precision for setting in self._settings]
                for setting in self._settings:
                    setting.fp32_precision = "ieee"
            self._threads += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._threads -= 1
            if not self._threads:
                for setting, value in zip(self._settings, self._before, strict=True):
                    setting.fp32_precision = value


_WITHOUT_TF32 = _WithoutTf32()


@contextmanager
def true_fp32() -> Iterator[None]:
    """No TF32, whatever the rest of the process has chosen."""
    with _WITHOUT_TF32, torch.inference_mode():
        yield


@contextmanager
def pinned(memory: Pixels, device: torch.device) -> Iterator[None]:
    """CUDA copies pinned memory without the CPU. Where the system won't pin it, copies are only slower."""
    if device.type != "cuda":
        yield
        return
    runtime: Any = torch.cuda.cudart()
    with torch.cuda.device(device):
        status = runtime.cudaHostRegister(memory.ctypes.data, memory.nbytes, _FOR_EVERY_GPU)
    if status != runtime.cudaError.success:
        with suppress(RuntimeError):  # The refusal would be reported by the next kernel.
            torch.ones(1, device=device)
    try:
        yield
    finally:
        if status == runtime.cudaError.success:
            runtime.cudaHostUnregister(memory.ctypes.data)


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
        if not self._upload or piece.is_cuda:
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

    def _wait(self) -> None:
        """For this thread's work on the device. Any other way of waiting takes a core from the decoders."""
        if self._upload:
            done = torch.cuda.Event(blocking=True)
            done.record(torch.cuda.current_stream(self._device))
            done.synchronize()

    def upload(self, pixels: Pixels) -> Tensor:
        """A copy on the device, made beside whatever that is computing. It is complete on return."""
        with torch.cuda.stream(self._upload):
            copy = torch.from_numpy(pixels).to(self._device, non_blocking=True, copy=True)
            self._wait()
        return copy

    def run(self, tower: Tower, batch: Tensor) -> Vectors:
        if self._device.type == "cpu" and len(batch) >= _FEWEST_ROWS_A_CORE * self._cores:
            parts = self._a_piece_a_core(tower, batch)
        else:
            pieces = [batch] if batch.is_cuda else batch.split(_UPLOAD_ROWS)
            parts = [tower(self._uploaded(piece)) for piece in pieces]
        vectors = F.normalize(torch.cat(parts).float(), dim=-1)
        self._wait()
        return vectors.cpu().numpy()
