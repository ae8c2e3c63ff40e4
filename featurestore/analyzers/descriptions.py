"""Which sentences describe which images. This never sees how the model did, so it can't bias a test of that."""

from dataclasses import dataclass

import numpy as np

from featurestore.analyzers.prototypes import sample
from featurestore.vectors import Floats, Indices, Vectors, blocks, top, unit, widen

FEWEST_IMAGES = 5
_SENTENCES_AN_IMAGE = 3
_FLOOR = 2.0
_ROUNDS, _PULL, _PRIOR_IMAGES = 2, 0.5, 30
_LEARNING_ROWS, _LEARNING_SENTENCES = 8192, 2048
_SAME_IMAGES = 0.8


@dataclass(frozen=True)
class Family:
    """Sentences that describe much the same images, each with its rows. The first stands for them all."""

    members: dict[int, Indices]
    rows: Indices


def _pursue(images: Vectors, centre: Vectors, directions: Vectors) -> Indices:
    """Each image's sentences, or -1: the one that fits best, then the best for what that leaves unexplained."""
    chosen = np.empty((len(images), _SENTENCES_AN_IMAGE), np.int32)
    lengths, strength = (np.maximum(np.square(directions).sum(axis=1), 1e-12), np.empty(chosen.shape, np.float32))
    squares = 0.0
    for rows, block in blocks(images, width=len(directions)):
        fit = block @ directions.T - centre @ directions.T
        squares += float(np.square(fit).sum())
        for step in range(_SENTENCES_AN_IMAGE):
            chosen[rows, step] = best = fit.argmax(axis=1)
            strength[rows, step] = amount = fit[np.arange(len(fit)), best]
            used, place = np.unique(best, return_inverse=True)
            fit -= (amount / lengths[best])[:, None] * (directions[used] @ directions.T)[place]
    floor = _FLOOR * np.sqrt(squares / len(images) / len(directions))
    chosen[:, 1:][strength[:, 1:] <= floor] = -1
    chosen[strength <= 0] = -1
    return chosen


def _directions(images: Vectors, centre: Vectors, texts: Vectors) -> Vectors:
    """Each sentence's direction, drawn towards what its images share beyond their other sentences."""
    directions, lengths = texts, np.linalg.norm(texts, axis=1, keepdims=True)
    centred = images - centre
    scale = _PULL / max(float(np.linalg.norm(centred, axis=1).mean()), 1e-9)
    for _ in range(_ROUNDS):
        chosen = _pursue(images, centre, directions)
        active = top(np.bincount(chosen[chosen >= 0], minlength=len(texts)).astype(float), _LEARNING_SENTENCES)
        has = np.zeros((len(images), len(active)), np.float32)
        for column in chosen.T:
            has[column[:, None] == active] = 1
        shared = np.linalg.solve(has.T @ has + _PRIOR_IMAGES * np.eye(len(active), dtype=np.float32), has.T @ centred)
        directions = texts.copy()
        directions[active] = unit(texts[active] + scale * shared) * lengths[active]
    return directions


def mean_vector(images: Vectors, rows: Indices | slice = slice(None)) -> Floats:
    chosen = images[rows]
    return np.sum([block.sum(axis=0) for _, block in blocks(chosen)], axis=0) / len(chosen)


def describe(images: Vectors, sentences: Vectors) -> list[Family]:
    """Give each sentence the images that it fits better than its rivals do, and group sentences by their images."""
    centre, texts = mean_vector(images), widen(sentences)
    if len(texts) > 2:  # What all sentences share says nothing. Of one or two, it is all that they say.
        texts = texts - texts.mean(axis=0)
    # At full length, far-fetched sentences would win on noise; at unit length, vague ones would.
    texts = texts / np.sqrt(np.maximum(np.linalg.norm(texts, axis=1, keepdims=True), 1e-12))
    texts /= max(float(np.linalg.norm(texts, axis=1).mean()), 1e-12)
    learners = sample(images, _LEARNING_ROWS, np.random.default_rng(0))
    chosen = _pursue(images, centre, _directions(learners, centre, texts))

    row, step = np.nonzero(chosen >= 0)
    pairs = np.unique(chosen[row, step].astype(np.int64) * len(images) + row)
    used, starts = np.unique(pairs // len(images), return_index=True)
    rows_of = dict(zip(used.tolist(), np.split(pairs % len(images), starts[1:]), strict=False))
    largest_first = sorted((s for s in rows_of if len(rows_of[s]) >= FEWEST_IMAGES), key=lambda s: -len(rows_of[s]))
    means = unit(
        np.array(
            [mean_vector(images, rows_of[s][:: 1 + len(rows_of[s]) // 4096]) - centre for s in largest_first]
        ).reshape(-1, len(centre))
    )
    head_of: dict[int, int] = {}
    heads: list[int] = []
    for at, sentence in enumerate(largest_first):
        alike = means[heads] @ means[at]
        best = int((texts @ means[at]).argmax())
        if len(heads) and alike.max() > _SAME_IMAGES:
            head_of[sentence] = largest_first[heads[alike.argmax()]]
        elif best in head_of:  # A larger group's sentence fits these images better than their own does.
            head_of[sentence] = head_of[best]
        else:
            head_of[sentence] = sentence
            heads.append(at)
    families: dict[int, dict[int, Indices]] = {}
    for sentence, head in head_of.items():
        families.setdefault(head, {})[sentence] = rows_of[sentence]
    return [Family(members, np.unique(np.concatenate(list(members.values())))) for members in families.values()]
