"""The products that follow a norm, in 8 bits on an x86 CPU with VNNI. It needs no calibration images.

The residual stream is turned by a fixed rotation, which folds into the weights. That spreads its few huge channels over
all, so a normed token is close to a standard normal sample, whatever the image. One scale then fits every token, and
the norm itself does the scaling.

Three things stay in floats. The class token is the output. The early blocks cause nearly all of the worst images'
error. The products that follow no norm miss the tolerance with one scale, and a scale for each token costs what 8 bits
save.
"""

from functools import cache

import torch
from torch import Tensor
from torch.nn import functional as F

from featurestore.encoders.clip.transformer import NORM_EPSILON, Layer, Step
from featurestore_jobs.arithmetic import Linear, TorchArithmetic, onednn_options

_STEPS_A_DEVIATION = 30.0  # So values are clipped at 4.3 deviations.
_ZERO = 128
EARLY_SHARE = 0.25
"""Of the blocks, those that stay in floats."""
_LARGEST_WEIGHT = 127


@cache
def _rotation(width: int) -> Tensor:
    """Orthogonal, and it leaves the vector of ones as it is, so that it commutes with a layer norm."""
    ones = torch.full((width, 1), width**-0.5)
    drawn = torch.randn(width, width - 1, generator=torch.Generator().manual_seed(0))
    first, second = (torch.linalg.qr(torch.cat([ones, rest], dim=1))[0][:, 1:] for rest in (drawn, drawn.flip(0, 1)))
    return first @ second.T + ones @ ones.T


def _weight_steps(weight: Tensor) -> Tensor:
    return weight.abs().amax(dim=1).clamp_min(torch.finfo().tiny) / _LARGEST_WEIGHT


class _Int8Linear:
    """A product on bytes, each of which stands for `step` × (byte − `zero`)."""

    def __init__(self, weight: Tensor, bias: Tensor | None, dtype: torch.dtype, activation: str = "none") -> None:
        steps = _weight_steps(weight)
        packed = torch.ops.onednn.qlinear_prepack(weight.div(steps[:, None]).round_().to(torch.int8), None)
        self._matrix = (packed, steps, torch.zeros(len(weight), dtype=torch.int64), bias)
        self._output = (1.0, 0, dtype, *onednn_options(activation))

    def __call__(self, levels: Tensor, step: float, zero: int) -> Tensor:
        return torch.ops.onednn.qlinear_pointwise(levels, step, zero, *self._matrix, *self._output)


def has_int8(device: torch.device) -> bool:
    """Found by trying, since the operations are private to torch. Without VNNI, their sums saturate at 16 bits."""
    if device.type != "cpu" or torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        return False
    ones, largest = torch.ones(64, 64), torch.full((64, 64), 255, dtype=torch.uint8)
    try:
        return torch.allclose(_Int8Linear(ones, None, torch.float32)(largest, 1.0, 0), largest.float() @ ones)
    except (AttributeError, RuntimeError, TypeError):
        return False


class RotatedArithmetic(TorchArithmetic):
    """Floats, on the rotated stream."""

    def __init__(self, device: torch.device, dtype: torch.dtype, width: int) -> None:
        super().__init__(device, dtype)
        rotation = _rotation(width)
        self._turn, self._turn_back = (Linear(matrix, None, torch.float32) for matrix in (rotation.T, rotation))

    def enter(self, x: Tensor) -> Tensor:
        return self._turn(x)

    def leave(self, x: Tensor) -> Tensor:
        return self._turn_back(x)

    def writer(self, product: Layer) -> Step:
        weight, bias = map(self.array, product)
        return Linear(self._turn(weight.T).T, self._turn(bias[None])[0], self.dtype)

    def _folded(self, norm: Layer, product: Layer) -> tuple[Tensor, Tensor]:
        """The weight and bias of a product that takes in the norm's gains and shifts, and the rotation."""
        gain, shift, weight, bias = map(self.array, (*norm, *product))
        return self._turn(weight * gain), bias + weight @ shift

    def reader(self, norm: Layer, product: Layer, activation: str = "none") -> Step:
        multiply = Linear(*self._folded(norm, product), self.dtype, activation)
        return lambda x: multiply(F.layer_norm(x, x.shape[-1:], eps=NORM_EPSILON))


class Int8Arithmetic(RotatedArithmetic):
    """For streams of shape (n, tokens, width) with the class token first. `dtype` is for what stays in floats."""

    def pixel_reader(self, product: Layer) -> Step:
        """Pixels are bytes already. A second product makes up for the rounding of the weights."""
        weight, bias = map(self.array, product)
        steps = _weight_steps(weight)[:, None]
        rest = weight - (weight / steps).round() * steps
        coarse, fine = _Int8Linear(weight, bias, torch.float32), _Int8Linear(rest, None, torch.float32)
        return lambda pixels: coarse(pixels, 1.0, 0).add_(fine(pixels, 1.0, 0))

    def reader(self, norm: Layer, product: Layer, activation: str = "none") -> Step:
        weight, bias = self._folded(norm, product)
        in_floats = Linear(weight, bias, self.dtype, activation)
        in_bytes = _Int8Linear(weight, bias, self.dtype, activation)
        width = weight.shape[1:]
        gain, shift = torch.full(width, _STEPS_A_DEVIATION), torch.full(width, _ZERO + 0.5)  # The cast rounds down.

        def step(x: Tensor) -> Tensor:
            first = in_floats(F.layer_norm(x[:, :1], width, eps=NORM_EPSILON))
            if x.shape[1] == 1:
                return first
            levels = F.layer_norm(x, width, gain, shift, NORM_EPSILON).clamp_(0, 255).to(torch.uint8)
            result = in_bytes(levels, 1 / _STEPS_A_DEVIATION, _ZERO)
            result[:, :1] = first
            return result

        return step
