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
_TYPICAL = 0.7  # How much of what all images share is taken off a group before it is named.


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
    groups = _grouped(chosen[row, step], row)
    if groups:
        # A far-fetched sentence can win an unusual group just by being unusual too, so it must also fit the group.
        means = [_rough_mean(images, rows) for rows in groups.values()]
        best = (top(sentences @ (mean - _TYPICAL * centre), _SENTENCES_AN_IMAGE) for mean in means)
        names = np.array([own if own in fitting else fitting[0] for own, fitting in zip(groups, best, strict=True)])
        groups = _grouped(np.repeat(names, list(map(len, groups.values()))), np.concatenate(list(groups.values())))
    return _families(images, centre, texts, groups)


def _grouped(sentences: Indices, rows: Indices) -> dict[int, Indices]:
    """From pairs of a sentence and a row, the distinct rows of each sentence that has enough."""
    span = int(rows.max(initial=0)) + 1
    pairs = np.unique(sentences.astype(np.int64) * span + rows)
    used, starts = np.unique(pairs // span, return_index=True)
    groups = zip(used.tolist(), np.split(pairs % span, starts[1:]), strict=False)
    return {sentence: own for sentence, own in groups if len(own) >= FEWEST_IMAGES}


def _rough_mean(images: Vectors, rows: Indices) -> Floats:
    return mean_vector(images, rows[:: 1 + len(rows) // 4096])


def _families(images: Vectors, centre: Vectors, texts: Vectors, groups: dict[int, Indices]) -> list[Family]:
    """From the largest down, a group joins a family whose images look like its own, or whose sentence fits it best."""
    families: list[dict[int, Indices]] = []
    looks, heads = np.empty((len(groups), len(centre)), np.float32), dict[int, int]()
    for sentence, rows in sorted(groups.items(), key=lambda group: -len(group[1])):
        look = unit(_rough_mean(images, rows) - centre)
        if (alike := looks[: len(families)] @ look).max(initial=-1) > _SAME_IMAGES:
            families[alike.argmax()][sentence] = rows
        elif (best := int((texts @ look).argmax())) in heads:
            families[heads[best]][sentence] = rows
        else:
            looks[len(families)], heads[sentence] = look, len(families)
            families.append({sentence: rows})
    return [Family(members, np.unique(np.concatenate(list(members.values())))) for members in families]
