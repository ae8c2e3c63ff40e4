"""From many overlapping sets of rows, the few that each do worse than the rest for a reason of their own."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from featurestore.analyzers.evidence import Population
from featurestore.analyzers.lbee import MARGIN
from featurestore.vectors import Indices, Mask

_PROMISING = 0.6
_MOST_CONTENDERS = 3000
_SAME_ROWS, _MOSTLY = 0.6, 0.5
_WITHIN, _MUCH_SMALLER = 0.9, 0.6
_MOST_SLICES = 200


@dataclass(frozen=True, kw_only=True, eq=False)
class Candidate:
    """Rows that were chosen without a look at the values. Their evidence must exceed `bar`.

    Of candidates with one `topic`, such as the cuts of a column, only one is reported. Where several explain the same
    rows, evidence times `weight` decides. A range holds the rows on one side of a cut. A set with no sharp edge
    isn't reported if others explain most of it.
    """

    rows: Indices
    topic: object
    bar: float
    weight: float = 1.0
    is_range: bool = False
    is_sharp: bool = True


@dataclass(frozen=True)
class Slice:
    """`same` are candidates with much the same rows. `inside` is the slice that holds this one, and does better."""

    candidate: Candidate
    evidence: float
    same: list[Candidate] = field(default_factory=list)
    inside: Candidate | None = None


def _mask(size: int, candidates: Sequence[Candidate]) -> Mask:
    mask = np.zeros(size, bool)
    for one in candidates:
        mask[one.rows] = True
    return mask


def _contenders(candidates: Sequence[Candidate], everyone: Population) -> dict[Candidate, float]:
    bound = everyone.mean - MARGIN * everyone.spread
    worse = (one for one in candidates if len(one.rows) and everyone.values[one.rows].mean() < bound)
    evidence = {one: everyone.evidence(one.rows) for one in worse}
    promising = [one for one in evidence if evidence[one] > _PROMISING * one.bar]
    promising.sort(key=lambda one: -evidence[one] * one.weight)
    return {one: evidence[one] for one in promising[:_MOST_CONTENDERS]}


def _goes_on(wider: Candidate, chosen: Candidate) -> bool:
    """Whether it is the same problem further along, as "under 80 pixels" is after "an area under 1,600"."""
    if wider.topic == chosen.topic:
        return True
    return wider.is_range and chosen.is_range and np.isin(chosen.rows, wider.rows).mean() >= _WITHIN


def _forward(contenders: list[Candidate], everyone: Population) -> dict[Candidate, float]:
    """Take the strongest, set its rows aside, and repeat."""
    chosen: dict[Candidate, float] = {}
    left, contenders = np.ones(everyone.size, bool), list(contenders)
    while contenders and left.any() and len(chosen) < _MOST_SLICES:
        rest = everyone.narrowed(left.copy())
        evidence = {one: rest.evidence(one.rows) for one in contenders}
        passing = [one for one in contenders if evidence[one] > one.bar]
        if not passing:
            break
        best = max(passing, key=lambda one: evidence[one] * one.weight)
        is_new = best.is_sharp or left[best.rows].mean() > _MOSTLY
        if is_new and not any(_goes_on(best, earlier) for earlier in chosen):
            chosen[best] = evidence[best]
        left[best.rows] = False
        contenders = [one for one in contenders if one is not best and evidence[one] > 0]
    return chosen


def _backward(chosen: dict[Candidate, float], everyone: Population) -> dict[Candidate, float]:
    """Drop what surer slices explain, such as a group of images that is just two bad classes."""
    for one in sorted(chosen, key=lambda one: one.weight):
        surer = _mask(everyone.size, [other for other in chosen if other.weight > one.weight])
        if surer[one.rows].any() and not surer.all() and everyone.narrowed(~surer).evidence(one.rows) <= one.bar:
            chosen = {other: evidence for other, evidence in chosen.items() if other is not one}
    return chosen


def _much_the_same(overlap: dict[Candidate, float]) -> list[Candidate]:
    """Each topic's closest candidate, the closest first. Ties go by each topic's farthest."""
    candidates = list(overlap)
    by_topic: dict[object, list[tuple[float, int]]] = {}
    for place, one in enumerate(candidates):
        if overlap[one] >= _SAME_ROWS:
            by_topic.setdefault(one.topic, []).append((-overlap[one], place))
    ranks = []
    for own in by_topic.values():
        distance, place = min(own)
        ranks.append((distance, max(own), place))
    return [candidates[place] for _, _, place in sorted(ranks)]


def _is_a_part(other: Candidate, whole: Candidate, shared: int) -> bool:
    lies_within = shared >= _WITHIN * len(other.rows)
    is_much_smaller = shared <= _MUCH_SMALLER * len(whole.rows)
    return lies_within and is_much_smaller and not (whole.is_range and other.is_range)


def _with_relatives(
    one: Candidate, evidence: float, contenders: dict[Candidate, float], everyone: Population, others: Mask
) -> list[Slice]:
    """The slice, and maybe one inside it that is significantly worse still, apart from the `others`' rows."""
    inside = _mask(everyone.size, [one])
    shared = {other: int(np.count_nonzero(inside[other.rows])) for other in contenders if other.topic != one.topic}
    overlap = {other: count / (len(one.rows) + len(other.rows) - count) for other, count in shared.items()}
    found = [Slice(one, evidence, _much_the_same(overlap))]
    parts = [other for other, count in shared.items() if _is_a_part(other, one, count)]
    if parts and (inside & ~others).any():
        parent = everyone.narrowed(inside & ~others)
        margins = {part: parent.evidence(part.rows) for part in parts}
        passing = [part for part in parts if margins[part] > part.bar]
        if passing:
            best = max(passing, key=lambda part: margins[part] * part.weight)
            found.append(Slice(best, contenders[best], inside=one))
    return found


def slices_of(everyone: Population, candidates: Sequence[Candidate]) -> list[Slice]:
    """Each lies over 0.2 standard deviations below the mean, and significantly below the rows that others leave."""
    contenders = _contenders(candidates, everyone)
    chosen = _backward(_forward(list(contenders), everyone), everyone)
    slices = []
    for one, evidence in chosen.items():
        others = _mask(everyone.size, [other for other in chosen if other is not one])
        slices += _with_relatives(one, evidence, contenders, everyone, others)
    topics = [one.topic for one in chosen]
    return [one for one in slices if not one.inside or one.candidate.topic not in topics]
