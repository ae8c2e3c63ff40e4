"""Choosing a device and a number format, and living within the device's memory."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from featurestore.errors import FeaturestoreError, UsageError
from featurestore.notices import notice
from featurestore.vectors import Vectors


def _failure(device: torch.device) -> str | None:
    """Why the device can't compute. torch calls a GPU available also where it has no kernels for it."""
    try:
        square = torch.ones(8, 8, device=device)
        (square @ square).sum().item()
    except (RuntimeError, AssertionError) as error:  # A build without CUDA raises the second.
        return str(error).strip().partition("\n")[0][:200]
    return None


def choose_device(name: str | None) -> torch.device:
    available = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    if name in (None, "auto"):
        best = torch.device(next(kind for kind, present in available.items() if present))
        if cause := _failure(best):
            notice(f"The device {best} can't be used, so the CPU encodes: {cause}")
            return torch.device("cpu")
        return best
    kind, _, number = str(name).partition(":")
    if kind not in available or (number and not number.isdecimal()):
        raise UsageError(f"--device takes auto, cpu, mps, cuda or cuda:N, not {name!r}.")
    if not available[kind] or (kind == "cuda" and int(number or 0) >= torch.cuda.device_count()):
        raise FeaturestoreError(f"torch finds no device {name} here. Leave --device out to use the best there is.")
    if cause := _failure(torch.device(str(name))):
        raise FeaturestoreError(f"The device {name} can't be used ({cause}). Install a torch and driver that fit it.")
    return torch.device(str(name))


def other_gpus(device: torch.device) -> list[torch.device]:
    """`cuda` stands for them all, and `cuda:N` for one."""
    if device.type != "cuda" or device.index is not None:
        return []
    numbers = set(range(torch.cuda.device_count())) - {torch.cuda.current_device()}
    return [torch.device("cuda", number) for number in sorted(numbers)]


def quick_float(device: torch.device) -> torch.dtype:
    """GPUs use fp16, which is as fast there as bf16 and has three more bits. A CPU must have bf16 in hardware."""
    if device.type == "cuda":
        return torch.float16 if torch.cuda.get_device_capability(device) >= (7, 0) else torch.float32
    if device.type == "mps":
        return torch.float16
    has_bf16 = torch.backends.cpu.get_cpu_capability() == "AVX512" and torch.cpu.get_capabilities()["avx512_bf16"]
    return torch.bfloat16 if has_bf16 else torch.float32


def is_out_of_memory(error: BaseException) -> bool:
    """torch has a type for this only on CUDA. For MPS, the CPU and CUDA's libraries, it has just the wording."""
    wordings = ("out of memory", "can't allocate memory", "not enough memory", "_ALLOC_FAILED")
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or any(one in str(error) for one in wordings)


@contextmanager
def fitting_into(device: torch.device, name: str) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        raise FeaturestoreError(
            f"{name} doesn't fit into the memory of {device}. Free some, or choose another --device."
        ) from error


def in_fitting_batches(encode: Callable[[Any], Vectors], inputs: Any, size: int) -> tuple[Vectors, int]:
    """Encode `size` inputs at a time, halving it whenever memory runs out. Also gives the size that fitted."""
    parts, done = [], 0
    while done < len(inputs):
        batch = inputs[done : done + size]
        try:
            parts.append(encode(batch))
            done += len(batch)
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
            if len(batch) == 1:
                raise FeaturestoreError(
                    "The device has no memory for even one input. Free some, or choose another --device."
                ) from error
            size = len(batch) // 2
    return np.concatenate(parts), size
