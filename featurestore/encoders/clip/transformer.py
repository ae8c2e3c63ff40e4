"""The residual block of both towers, written once for every library that can do its arithmetic."""

from collections.abc import Callable
from itertools import count, takewhile
from typing import Any, NamedTuple, Protocol

import numpy as np

from featurestore.encoders.clip.weights import Values, Weights

QUICK_GELU = 1.702
"""QuickGELU(x) = x · sigmoid(1.702 x)."""
NORM_EPSILON = 1e-5
Array = Any
"""NumPy's or torch's."""
Step = Callable[[Array], Array]


class Layer(NamedTuple):
    """A product's matrix of shape (outputs, inputs), or a norm's gains."""

    weight: Values
    bias: Values

    @classmethod
    def named(cls, weights: Weights, prefix: str) -> "Layer":
        return cls(weights[f"{prefix}weight"], weights[f"{prefix}bias"])


class Arithmetic(Protocol):
    """Makes steps from weights. The residual stream stays in fp32, whatever the products use."""

    def array(self, values: np.ndarray) -> Array: ...

    def to_numpy(self, x: Array) -> Values: ...

    def norm(self, norm: Layer) -> Step: ...

    def reader(self, norm: Layer, product: Layer) -> Step:
        """A norm of the residual stream, then a product."""

    def writer(self, product: Layer) -> Step:
        """A product whose result is added to the residual stream."""

    def mlp(self, norm: Layer, up: Layer, down: Layer, activation: str) -> Step:
        """A reader, the activation and a writer."""

    def attend(self, qkv: Array, heads: int, *, queries: int | None = None, hidden: Array = None) -> Array:
        """From (n, tokens, 3 × width) to (n, queries, width). Only the first `queries` tokens ask.

        `hidden` is added to the scores.
        """


class Block:
    def __init__(self, arithmetic: Arithmetic, weights: Weights, prefix: str, activation: str) -> None:
        def layer(name: str) -> Layer:
            return Layer.named(weights, prefix + name)

        self.project = arithmetic.reader(layer("ln_1."), layer("attn.in_proj_"))
        self._out = arithmetic.writer(layer("attn.out_proj."))
        self._mlp = arithmetic.mlp(layer("ln_2."), layer("mlp.c_fc."), layer("mlp.c_proj."), activation)

    def finish(self, x: Array, attended: Array) -> Array:
        x = x + self._out(attended)
        x += self._mlp(x)
        return x


def block_prefixes(weights: Weights, tower: str = "") -> list[str]:
    names = (f"{tower}transformer.resblocks.{number}." for number in count())
    return list(takewhile(lambda prefix: f"{prefix}ln_1.weight" in weights, names))
