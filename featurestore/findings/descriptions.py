"""Which sentences describe which images. This never sees how the model did, so it can't bias a test of that."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from featurestore.analyzers.prototypes import sample
from featurestore.vectors import Floats, Indices, Vectors, VectorsLike, blocks, gathered, top, unit, widen

FEWEST_IMAGES = 5
_SENTENCES_AN_IMAGE = 3
_FLOOR = 2.0
_ROUNDS, _PULL, _PRIOR_IMAGES = 2, 0.5, 30
_LEARNING_ROWS, _LEARNING_SENTENCES = 8192, 2048
_SAME_IMAGES = 0.8
_AVERAGED_ROWS = 4096
TYPICAL = 0.7  # How much of what all images share is taken off a group before it is named.


@dataclass(frozen=True)
class Family:
    """Sentences that describe much the same images, each with its rows. The first stands for them all."""

    members: dict[int, Indices]
    rows: Indices


def _pursue(images: VectorsLike, centre: Vectors, directions: Vectors) -> Indices:
    """Each image's sentences, or -1: the one that fits best, then the best for what that leaves unexplained."""
    chosen = np.empty((len(images), _SENTENCES_AN_IMAGE), np.int16 if len(directions) < 2**15 else np.int32)
    strength = np.empty(chosen.shape, np.float32)
    lengths = np.maximum(np.square(directions).sum(axis=1), 1e-12)
    squares = 0.0
    for rows, block in blocks(images, width=len(directions)):
        fit = block @ directions.T - centre @ directions.T
        squares += float(np.square(fit).sum())
        for step in range(_SENTENCES_AN_IMAGE):
            best = fit.argmax(axis=1)
            amount = fit[np.arange(len(fit)), best]
            chosen[rows, step], strength[rows, step] = best, amount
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


def mean_vector(images: VectorsLike, rows: Indices | None = None) -> Floats:
    chosen = images if rows is None else images[rows]
    return np.sum([block.sum(axis=0) for _, block in blocks(chosen)], axis=0) / len(chosen)


def describe(images: VectorsLike, sentences: Vectors, *, centre: Floats | None = None) -> list[Family]:
    """Give each sentence the images that it fits better than its rivals do, and group sentences by their images."""
    centre = mean_vector(images) if centre is None else centre
    texts = widen(sentences)
    if len(texts) > 2:  # What all sentences share says nothing. Of one or two, it is all that they say.
        texts = texts - texts.mean(axis=0)
    # At full length, far-fetched sentences would win on noise; at unit length, vague ones would.
    texts = texts / np.sqrt(np.maximum(np.linalg.norm(texts, axis=1, keepdims=True), 1e-12))
    texts /= max(float(np.linalg.norm(texts, axis=1).mean()), 1e-12)
    learners = sample(images, _LEARNING_ROWS, np.random.default_rng(0))
    chosen = _pursue(images, centre, _directions(learners, centre, texts))

    groups = _grouped(chosen)
    if groups:
        # A far-fetched sentence can win an unusual group just by being unusual too, so it must also fit the group.
        means = _rough_means(images, list(groups.values()))
        best = (top(sentences @ (mean - TYPICAL * centre), _SENTENCES_AN_IMAGE) for mean in means)
        names = np.array([own if own in fitting else fitting[0] for own, fitting in zip(groups, best, strict=True)])
        renamed = np.full(len(texts) + 1, -1, chosen.dtype)
        renamed[list(groups)] = names
        groups = _grouped(renamed[chosen])
    return _families(images, centre, texts, groups)


def _grouped(chosen: Indices) -> dict[int, Indices]:
    """From each row's sentences, or -1, the distinct rows of each sentence that has enough."""
    parts: dict[int, list[Indices]] = {}
    for column in chosen.T:
        rows = np.argsort(column, kind="stable").astype(np.int32)
        for sentence, own in enumerate(np.split(rows, np.cumsum(np.bincount(column + 1))[:-1]), -1):
            if sentence >= 0 and len(own):
                parts.setdefault(sentence, []).append(own)
    groups = {sentence: union(parts[sentence]) for sentence in sorted(parts)}
    return {sentence: rows for sentence, rows in groups.items() if len(rows) >= FEWEST_IMAGES}


def union(groups: Sequence[Indices]) -> Indices:
    """The distinct rows of sorted groups, sorted."""
    rows = groups[0] if len(groups) == 1 else np.sort(np.concatenate(groups))
    return rows[np.r_[True, rows[1:] != rows[:-1]]]


def _rough_means(images: VectorsLike, groups: list[Indices]) -> list[Floats]:
    thinned = [rows[:: 1 + len(rows) // _AVERAGED_ROWS] for rows in groups]
    return [own.mean(axis=0) for own in gathered(images, thinned)]


def _families(images: VectorsLike, centre: Vectors, texts: Vectors, groups: dict[int, Indices]) -> list[Family]:
    """From the largest down, a group joins a family whose images look like its own, or whose sentence fits it best."""
    families: list[dict[int, Indices]] = []
    heads: dict[int, int] = {}
    looks = np.empty((len(groups), len(centre)), np.float32)
    by_size = dict(sorted(groups.items(), key=lambda group: -len(group[1])))
    for (sentence, rows), mean in zip(by_size.items(), _rough_means(images, list(by_size.values())), strict=True):
        look = unit(mean - centre)
        alike = looks[: len(families)] @ look
        if alike.max(initial=-1) > _SAME_IMAGES:
            families[alike.argmax()][sentence] = rows
            continue
        best = int((texts @ look).argmax())
        if best in heads:
            families[heads[best]][sentence] = rows
        else:
            looks[len(families)], heads[sentence] = look, len(families)
            families.append({sentence: rows})
    return [Family(members, union(list(members.values()))) for members in families]
