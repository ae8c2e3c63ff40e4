"""A transformer's steps in NumPy. They use the weights where they lie, so the first text is quick."""

import numpy as np

from featurestore.encoders.clip.transformer import NORM_EPSILON, QUICK_GELU, Layer, Step
from featurestore.encoders.clip.weights import Values


def _quick_gelu(x: Values) -> Values:
    """By tanh, which can't overflow."""
    x *= 0.5
    gate = x * QUICK_GELU
    np.tanh(gate, out=gate)
    gate += 1
    gate *= x
    return gate


def _gelu(x: Values) -> Values:
    from scipy.special import ndtr

    return x * ndtr(x)


class NumpyArithmetic:
    def array(self, values: np.ndarray) -> np.ndarray:
        return values

    def to_numpy(self, x: Values) -> Values:
        return x

    def norm(self, norm: Layer) -> Step:
        def step(x: Values) -> Values:
            x = x - x.mean(axis=-1, keepdims=True)
            x /= np.sqrt(np.vecdot(x, x) / x.shape[-1] + NORM_EPSILON)[..., None]
            x *= norm.weight
            x += norm.bias
            return x

        return step

    def writer(self, product: Layer) -> Step:
        def step(x: Values) -> Values:
            result = x.reshape(-1, x.shape[-1]) @ product.weight.T
            result += product.bias
            return result.reshape(*x.shape[:-1], -1)

        return step

    def reader(self, norm: Layer, product: Layer) -> Step:
        normalise, multiply = self.norm(norm), self.writer(product)
        return lambda x: multiply(normalise(x))

    def mlp(self, norm: Layer, up: Layer, down: Layer, activation: str) -> Step:
        read, write = self.reader(norm, up), self.writer(down)
        activate = _quick_gelu if activation == "quick_gelu" else _gelu
        return lambda x: write(activate(read(x)))

    def attend(self, qkv: Values, heads: int, *, queries: int | None = None, hidden: Values | None = None) -> Values:
        q, k, v = qkv.reshape(*qkv.shape[:2], 3, heads, -1).transpose(2, 0, 3, 1, 4)
        scores = q[:, :, :queries] @ k.mT
        scores *= q.shape[-1] ** -0.5
        if hidden is not None:
            scores += hidden
        scores -= scores.max(axis=-1, keepdims=True)
        shares = np.exp(scores, out=scores)
        shares /= shares.sum(axis=-1, keepdims=True)
        return (shares @ v).transpose(0, 2, 1, 3).reshape(len(qkv), scores.shape[2], -1)
