"""Which text names a group of images, if any does. This never sees how the model did.

A text is measured against all the others, in deviations of their scores. It must describe the group, set it apart from
the other images, and hold for most of its members.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

import numpy as np

from featurestore.analyzers.prototypes import rough_centres, sample
from featurestore.findings.descriptions import TYPICAL, Family, describe, union
from featurestore.vectors import Floats, Indices, Mask, Vectors, VectorsLike, blocks, gathered, unit

_STANDS_OUT = 4.6
_BEHIND_THE_BEST = 1.2
_BROAD_LEEWAY, _GIVEN_LEEWAY, _KIN_LEEWAY = 0.6, 0.6, 0.9
_PREFERENCE = 1.5  # Times the leeway.
_LEAST_COSINE = 0.19
_HOLDS_FOR_AN_IMAGE, _MOST = 2.2, 0.6
_STAYS_IN_A_GROUP = 1.8
_KIN_LOOKS = 0.4
MANY_TEXTS = 1000
_JUDGED_IMAGES, _FITS_AT_ONCE = 256, 64
_SPREAD_IMAGES, _SPREAD_MEMBERS = 64, 4
_SEED_IMAGES, _IMAGES_A_SEED, _MOST_SEEDS = 4096, 30, 64


def _standardised(scores: Floats) -> Floats:
    return (scores - scores.mean()) / max(float(scores.std()), 1e-9)


@dataclass(frozen=True)
class Group:
    """`name` is a text's place, or None where none fits. `similar` texts fit too."""

    name: int | None
    similar: list[int]
    rows: Indices


@dataclass(frozen=True)
class Fit:
    """How each text fits one group. A text fits if its `shortfall` is at most its leeway."""

    score: Floats
    shortfall: Floats
    look: Vectors


@dataclass(frozen=True, kw_only=True)
class Namer:
    """`texts` begin with the `sentences` that are tried on every image. `centre` is the mean of all images."""

    texts: Vectors
    sentences: int
    broad: Mask
    given: Mask
    centre: Floats

    @cached_property
    def _contrasts(self) -> Vectors:
        return self.texts - self.texts.mean(axis=0) if len(self.texts) > 2 else self.texts

    @cached_property
    def _lengths(self) -> Floats:
        return np.maximum(np.linalg.norm(self._contrasts, axis=1), 1e-9)

    @cached_property
    def _leeway(self) -> Floats:
        return np.maximum(_BROAD_LEEWAY * self.broad, _GIVEN_LEEWAY * self.given)

    @cached_property
    def _covariance(self) -> Floats:
        return self._contrasts.T @ self._contrasts / len(self.texts)

    @cached_property
    def _base(self) -> Floats:
        """Each text's score for what all images share."""
        return self._contrasts @ (TYPICAL * self.centre)

    def spread(self, images: Vectors) -> float:
        """The deviation of an image's scores."""
        own = images - TYPICAL * self.centre
        return float(np.sqrt(np.vecdot(own @ self._covariance, own).mean()))

    def holding(self, images: VectorsLike, groups: list[Group]) -> list[Group]:
        """The groups, without the images that their names are far from fitting. It takes one pass for all."""
        named = [one for one in groups if one.name is not None]
        if not named or len(self.texts) < MANY_TEXTS:
            return groups
        filled, slots = np.zeros(len(images), np.int8), []
        for one in named:
            slots.append(filled[one.rows])
            filled[one.rows] += 1
        names = np.zeros((len(images), filled.max()), np.int32)
        for one, slot in zip(named, slots, strict=True):
            names[one.rows, slot] = one.name
        holds, needed = np.empty(names.shape, bool), 0.0
        for rows, block in blocks(images):
            needed = needed or _STAYS_IN_A_GROUP * self.spread(block[:_SPREAD_IMAGES])
            block = block - TYPICAL * self.centre
            for at in range(names.shape[1]):
                holds[rows, at] = np.einsum("nd,nd->n", block, self._contrasts[names[rows, at]]) >= needed
        kept = [replace(one, rows=one.rows[holds[one.rows, slot]]) for one, slot in zip(named, slots, strict=True)]
        return kept + [one for one in groups if one.name is None]

    def _fit(self, members: Vectors, plain: Floats) -> Fit:
        """`plain` is each text's score for the members' mean. With few texts, the best of them counts."""
        mean = members.mean(axis=0)
        look, shared, base = unit(mean - self.centre), TYPICAL * self.centre, self._base
        cosine = (plain - base / TYPICAL) / self._lengths / max(float(np.linalg.norm(mean - self.centre)), 1e-9)
        describes, names, separates = _standardised(plain), _standardised(plain - base), _standardised(cosine)
        behind = np.max([own.max() - own for own in (describes, names, separates)], axis=0)
        shortfall = behind - _BEHIND_THE_BEST
        if len(self.texts) >= MANY_TEXTS:
            shortfall = np.maximum(shortfall, _STANDS_OUT - names)
            near = np.flatnonzero(shortfall <= _KIN_LEEWAY)
            spread = self.spread(members[:_SPREAD_MEMBERS]) if len(near) else 1.0
            needed = _HOLDS_FOR_AN_IMAGE * spread
            holds = (members - shared) @ self._contrasts[near].T >= needed
            shortfall[near[holds.mean(axis=0) < _MOST]] = np.inf
        shortfall[cosine < _LEAST_COSINE] = np.inf
        return Fit((names + separates) / 2, shortfall, look)

    def fitting(self, fit: Fit) -> list[int]:
        """The best comes first."""
        found = np.flatnonzero(fit.shortfall <= self._leeway)
        return found[np.argsort(-(fit.score + _PREFERENCE * self._leeway)[found], kind="stable")].tolist()

    def fits_of(self, images: VectorsLike, groups: list[Indices]) -> list[Fit]:
        some = [rows[np.linspace(0, len(rows) - 1, min(len(rows), _JUDGED_IMAGES)).astype(int)] for rows in groups]
        members, fits = gathered(images, some), list[Fit]()
        while batch := list(islice(members, _FITS_AT_ONCE)):
            scores = np.stack([own.mean(axis=0) for own in batch]) @ self._contrasts.T
            fits += map(self._fit, batch, scores)
        return fits


def find_families(images: VectorsLike, namer: Namer) -> list[Family]:
    """The groups of the sentences, and of the further texts that are nearest to clusters of the images.

    With all the texts at once, near-synonyms would cut every group to pieces.
    """
    tried = np.arange(namer.sentences)
    if len(namer.texts) > namer.sentences and len(images) >= 2 * _IMAGES_A_SEED:
        points = sample(images, _SEED_IMAGES, np.random.default_rng(0))
        centres = rough_centres(points, min(_MOST_SEEDS, len(points) // _IMAGES_A_SEED))
        tried = np.union1d(tried, ((centres - TYPICAL * namer.centre) @ namer.texts.T).argmax(axis=1))
    return [
        Family({int(tried[text]): rows for text, rows in family.members.items()}, family.rows)
        for family in describe(images, namer.texts[tried], centre=namer.centre)
    ]


def _best_name(namer: Namer, fit: Fit) -> int | None:
    return next(iter(namer.fitting(fit)), None)


def _are_kin(name: int, larger: Fit, smaller: Fit) -> bool:
    return bool(smaller.shortfall[name] <= _KIN_LEEWAY and larger.look @ smaller.look >= _KIN_LOOKS)


def named_groups(images: VectorsLike, families: list[Family], namer: Namer) -> list[Group]:
    """Families that one name fits are joined. One that is a user's own sentence's also stands alone."""
    families = sorted(families, key=lambda family: -len(family.rows))
    fits = namer.fits_of(images, [family.rows for family in families])
    joined: dict[int, list[int]] = {}
    groups = []
    for at, (family, fit) in enumerate(zip(families, fits, strict=True)):
        own = _best_name(namer, fit)
        kin = (name for name, parts in joined.items() if name == own or _are_kin(name, fits[parts[0]], fit))
        name = next(kin, own)
        if name is not None:
            joined.setdefault(name, []).append(at)
        if name is None or (own is not None and own != name and namer.given[own]):
            groups.append(Group(own, [], family.rows))
    wholes = [union([families[at].rows for at in parts]) for parts in joined.values()]
    for (name, parts), rows, fit in zip(joined.items(), wholes, namer.fits_of(images, wholes), strict=True):
        fitting, tried = namer.fitting(fit), {text for at in parts for text in families[at].members}
        if fitting:
            groups.append(Group(fitting[0], [text for text in fitting[1:] if text in tried], rows))
        else:
            groups.append(Group(name, [], families[parts[0]].rows))
            groups += [Group(_best_name(namer, fits[at]), [], families[at].rows) for at in parts[1:]]
    return namer.holding(images, groups)
