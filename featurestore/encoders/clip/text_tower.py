"""open_clip's standard text transformer, without the work that can't reach its output.

A token sees only those before it. So padding needs no work, texts that begin alike share theirs, and the last block
finishes only the token that is pooled.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from featurestore.encoders.clip import catalogue
from featurestore.encoders.clip.tokenizer import END, tokenize
from featurestore.encoders.clip.transformer import Arithmetic, Block, Layer, block_prefixes
from featurestore.encoders.clip.weights import Weights
from featurestore.encoders.identity import Identity
from featurestore.vectors import Mask, Vectors

_DEFAULT_HEADS = 8
TEXT_BATCH = 256
_TREE_NODES = 96  # Attention grows with its square, and each tree repeats the first words.
Tokens = Sequence[list[int]]
Batching = Callable[[Callable[[Tokens], Vectors], Tokens], Vectors]


def _in_batches(encode: Callable[[Tokens], Vectors], texts: Tokens) -> Vectors:
    return np.concatenate([encode(texts[at : at + TEXT_BATCH]) for at in range(0, len(texts), TEXT_BATCH)])


class _Tree:
    """Texts as one sequence with a node for each distinct prefix. A node sees itself and its ancestors."""

    def __init__(self) -> None:
        self.nodes: dict[tuple[int, ...], int] = {}
        self.paths: list[list[int]] = []

    def has_room(self, text: list[int]) -> bool:
        new = sum(tuple(text[:end]) not in self.nodes for end in range(1, len(text) + 1))
        return len(self.nodes) + new <= _TREE_NODES

    def add(self, text: list[int]) -> None:
        prefixes = (tuple(text[:end]) for end in range(1, len(text) + 1))
        self.paths.append([self.nodes.setdefault(prefix, len(self.nodes)) for prefix in prefixes])


class _Forest(NamedTuple):
    """Trees padded to one length. `hidden` is added to attention's scores, and `ends` are the texts' last nodes."""

    tokens: np.ndarray
    positions: np.ndarray
    hidden: np.ndarray
    ends: np.ndarray


def _forest(texts: Tokens) -> _Forest:
    trees: list[_Tree] = []
    for text in texts:
        if not trees or not trees[-1].has_room(text):
            trees.append(_Tree())
        trees[-1].add(text)
    length = max(len(tree.nodes) for tree in trees)
    tokens, positions = np.zeros((2, len(trees), length), np.int64)
    visible = np.tile(np.eye(length, dtype=bool), (len(trees), 1, 1))
    ends = []
    for at, tree in enumerate(trees):
        tokens[at, : len(tree.nodes)] = [prefix[-1] for prefix in tree.nodes]
        positions[at, : len(tree.nodes)] = [len(prefix) - 1 for prefix in tree.nodes]
        for path in tree.paths:
            visible[at][np.ix_(path, path)] = np.tri(len(path), dtype=bool)
            ends.append((at, path[-1]))
    hidden = np.where(visible[:, None], np.float32(0), np.float32(-np.inf))
    return _Forest(tokens, positions, hidden, np.array(ends).T)


class TextTower:
    def __init__(self, arithmetic: Arithmetic, weights: Weights, identity: Identity) -> None:
        self._arithmetic = arithmetic
        self._heads = catalogue.settings(identity, "text").get("heads", _DEFAULT_HEADS)
        self._tokens, self._positions = weights["token_embedding.weight"], weights["positional_embedding"]
        self._blocks = [Block(arithmetic, weights, prefix, identity.activation) for prefix in block_prefixes(weights)]
        self._norm = arithmetic.norm(Layer.named(weights, "ln_final."))
        self._projection = arithmetic.array(weights["text_projection"])

    def _forward(self, texts: Tokens) -> Vectors:
        arithmetic = self._arithmetic
        forest = _forest(texts)
        x = arithmetic.array(self._tokens[forest.tokens] + self._positions[forest.positions])
        hidden, ends = arithmetic.array(forest.hidden), tuple(map(arithmetic.array, forest.ends))
        for block in self._blocks:
            attended = arithmetic.attend(block.project(x), self._heads, hidden=hidden)
            if block is self._blocks[-1]:
                x, attended = x[ends], attended[ends]
            x = block.finish(x, attended)
        vectors = arithmetic.to_numpy(self._norm(x) @ self._projection)
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    def encode(self, texts: Sequence[str], in_batches: Batching = _in_batches) -> tuple[Vectors, Mask]:
        """Unit vectors, and which texts were cut."""
        tokenized = [tokenize(text, len(self._positions)) for text in texts]
        # A text can spell the end mark out, and the first one is pooled.
        tokens = [own[: own.index(END) + 1] for own, _ in tokenized]
        order = sorted(range(len(texts)), key=tokens.__getitem__)  # Texts that begin alike share a batch.
        vectors = in_batches(self._forward, [tokens[at] for at in order])
        return vectors[np.argsort(order)], np.array([cut for _, cut in tokenized])
