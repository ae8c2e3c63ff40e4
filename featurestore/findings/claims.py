"""Giving groups the user's own words. This never sees how the model did.

Users know their images, but seldom use CLIP's favourite words for them. So a sentence of theirs needn't be the best
text for a group, only among the best. The more sentences there are, the likelier one gets there by chance, and the
nearer the top it must be.
"""

import numpy as np

from featurestore.findings.descriptions import Family, union
from featurestore.findings.naming import MANY_TEXTS, Fit, Group, Namer
from featurestore.vectors import Indices, VectorsLike

_PLACES, _PLACES_IF_CONFIRMED, _MOST_PLACES = 80, 450, 27  # Among some 2,700 texts, shared by all the sentences.
_SAME_ROWS, _SAME_LOOK = 0.6, 0.6
_NEAR_ITS_BEST = 0.85


def _overlap(first: Indices, second: Indices) -> float:
    shared = len(np.intersect1d(first, second, assume_unique=True))
    return shared / (len(first) + len(second) - shared)


def _confirming(group: Group, families: list[Family]) -> Family | None:
    """The family of much the same images, which a sentence has then picked out by itself."""
    alike = (one for one in families if _SAME_ROWS < len(one.rows) / max(1, len(group.rows)) < 1 / _SAME_ROWS)
    return next((one for one in alike if _overlap(one.rows, group.rows) >= _SAME_ROWS), None)


def _with_kin(groups: list[Group], fits: list[Fit], namer: Namer) -> list[Group]:
    """A group that only a synonym names, such as "clip art" beside the user's "a cartoon", joins the user's."""
    named = [at for at, one in enumerate(groups) if one.name is not None and one.name < namer.sentences]
    joined: dict[int, Group] = dict(enumerate(groups))
    for at, group in enumerate(groups):
        best = int(fits[at].score[: namer.sentences].argmax())
        is_near_the_top = (fits[at].score > fits[at].score[best]).sum() < _MOST_PLACES
        kin = [own for own in named if groups[own].name == best and fits[own].look @ fits[at].look >= _SAME_LOOK]
        if at not in named and group.name is not None and is_near_the_top and kin:
            whole = joined[kin[0]]
            joined[kin[0]] = Group(best, whole.similar, union([whole.rows, joined.pop(at).rows]))
    return list(joined.values())


def claimed(images: VectorsLike, groups: list[Group], families: list[Family], namer: Namer) -> list[Group]:
    """The groups, renamed where a sentence of the user's fits. `families` are those of the user's sentences alone."""
    if len(namer.texts) < MANY_TEXTS:
        return groups
    groups = [one for one in groups if len(one.rows)]
    confirming = [_confirming(one, families) for one in groups]
    rows = [(family or one).rows for one, family in zip(groups, confirming, strict=True)]
    fits = namer.fits_of(images, rows)
    scores = np.array([fit.score for fit in fits]).reshape(len(groups), len(namer.texts))
    own, others = scores[:, : namer.sentences], scores[:, namer.sentences :]
    found = []
    for at, (group, family) in enumerate(zip(groups, confirming, strict=True)):
        best = int(own[at].argmax())
        places = min(_MOST_PLACES, (_PLACES_IF_CONFIRMED if family else _PLACES) // (namer.sentences + 1))
        is_among_the_best = (others[at] > own[at, best]).sum() < places
        is_free = group.name is None or group.name >= namer.sentences
        if is_free and is_among_the_best and own[at, best] >= _NEAR_ITS_BEST * own[:, best].max():
            group = Group(best, [] if group.name is None else [group.name], rows[at])
        found.append(group)
    return _with_kin(found, fits, namer)
