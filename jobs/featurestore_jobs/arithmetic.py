"""A transformer's steps in torch, on any device, in 32 or 16 bits."""

from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from featurestore.encoders.clip.transformer import NORM_EPSILON, QUICK_GELU, Layer, Step
from featurestore.encoders.clip.weights import Values

_TYPICAL_ROWS = 1024
_FEW_TOKENS = 64


@cache
def has_onednn(dtype: torch.dtype) -> bool:
    """Its operations are private to torch, so they are tried before they are relied on."""
    square = torch.eye(16, dtype=dtype, device="cpu")
    try:
        packed = torch.ops.mkldnn._reorder_linear_weight(square, _TYPICAL_ROWS)
        return torch.equal(torch.ops.mkldnn._linear_pointwise(square, packed, None, "none", [], ""), square)
    except (AttributeError, RuntimeError, TypeError):
        return False


def uses_onednn(device: torch.device, dtype: torch.dtype) -> bool:
    """torch's default, MKL, leaves AVX-512 unused on AMD's CPUs. With only AVX2, it is the faster of the two."""
    return device.type == "cpu" and torch.backends.cpu.get_cpu_capability() == "AVX512" and has_onednn(dtype)


def onednn_options(activation: str) -> tuple[str, list[float], str]:
    return activation, [], "none" if activation == "gelu" else ""


class Linear:
    """A product, then the activation "none", "swish" or "gelu"."""

    def __init__(self, weight: Tensor, bias: Tensor | None, dtype: torch.dtype, activation: str = "none") -> None:
        self._weight, self._bias = weight.to(dtype).contiguous(), None if bias is None else bias.to(dtype)
        self._dtype, self._activation = dtype, activation
        self._onednn = uses_onednn(weight.device, dtype)
        if self._onednn and dtype != torch.float32:  # In fp32, the weights are used where they lie.
            self._weight = torch.ops.mkldnn._reorder_linear_weight(self._weight, _TYPICAL_ROWS)

    def __call__(self, x: Tensor) -> Tensor:
        x = x.to(self._dtype)
        if self._onednn:
            return torch.ops.mkldnn._linear_pointwise(x, self._weight, self._bias, *onednn_options(self._activation))
        x = F.linear(x, self._weight, self._bias)
        if self._activation == "none":
            return x
        return F.silu(x, inplace=True) if self._activation == "swish" else F.gelu(x)


class TorchArithmetic:
    def __init__(self, device: torch.device, dtype: torch.dtype) -> None:
        self.device, self.dtype = device, dtype

    def array(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(values).to(self.device)

    def to_numpy(self, x: Tensor) -> Values:
        return x.cpu().numpy()

    def enter(self, x: Tensor) -> Tensor:
        """The residual stream in the form that the blocks take."""
        return x

    def leave(self, x: Tensor) -> Tensor:
        return x

    def pixel_reader(self, product: Layer) -> Step:
        """Pixels in 16-bit floats would cause most of the error, for 3% of the products."""
        return Linear(self.array(product.weight), self.array(product.bias), torch.float32)

    def norm(self, norm: Layer) -> Step:
        gain, shift = map(self.array, norm)
        return lambda x: F.layer_norm(x, gain.shape, gain, shift, NORM_EPSILON)

    def reader(self, norm: Layer, product: Layer, activation: str = "none") -> Step:
        normalise = self.norm(norm)
        multiply = Linear(self.array(product.weight), self.array(product.bias), self.dtype, activation)
        return lambda x: multiply(normalise(x))

    def writer(self, product: Layer) -> Step:
        return Linear(self.array(product.weight), self.array(product.bias), self.dtype)

    def mlp(self, norm: Layer, up: Layer, down: Layer, activation: str) -> Step:
        if activation != "quick_gelu":
            read, write = self.reader(norm, up, "gelu"), self.writer(down)
            return lambda x: write(read(x))
        # QuickGELU(x) = swish(1.702 x) / 1.702, and oneDNN fuses swish. Neither factor needs a copy of a matrix.
        norm = Layer(norm.weight * QUICK_GELU, norm.bias * QUICK_GELU)
        read = self.reader(norm, Layer(up.weight, up.bias * QUICK_GELU), "swish")
        write = self.writer(Layer(down.weight, down.bias * QUICK_GELU))
        return lambda x: write(read(x)).float().div_(QUICK_GELU)

    def attend(self, qkv: Tensor, heads: int, *, queries: int | None = None, hidden: Tensor | None = None) -> Tensor:
        parts = qkv.unflatten(-1, (3, heads, -1)).permute(2, 0, 3, 1, 4)
        is_short = qkv.shape[1] <= _FEW_TOKENS and hidden is None
        if is_short and self.device.type == "cpu" and self.dtype == torch.bfloat16:
            # Here two plain products take 40% of the time of the fused kernel. The softmax is quicker in fp32.
            q, k, v = parts.contiguous()
            scores = (q[:, :, :queries] @ k.mT).float().mul_(q.shape[-1] ** -0.5)
            attended = scores.softmax(-1).to(v.dtype) @ v
        else:
            q, k, v = parts
            attended = F.scaled_dot_product_attention(q[:, :, :queries], k, v, hidden)
        return attended.transpose(1, 2).flatten(2)
