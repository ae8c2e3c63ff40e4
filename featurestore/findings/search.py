"""From many overlapping sets of rows, the few that each do worse than the rest for a reason of their own."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np

from featurestore.analyzers.lbee import MARGIN
from featurestore.analyzers.tails import SIGNIFICANCE, critical_surprise
from featurestore.findings.candidates import Candidate
from featurestore.findings.classes import Classes
from featurestore.findings.evidence import Population
from featurestore.vectors import Indices, Mask

_PROMISING = 0.36  # Of the critical surprise. A weaker set seldom passes once others are set aside.
_MOST_CONTENDERS = 3000
_SAME_ROWS, _TWIN_ROWS = 0.6, 0.95
_REMNANT = {"column": 0, "measure": 1 / 3, "sentence": 1 / 2, "unnamed": 1 / 2}
"""A set isn't reported if earlier picks leave no more of it than this. Only a column's sets have sharp edges."""
_WITHIN, _MUCH_SMALLER = 0.9, 0.6
_MOST_PICKS = 200


@dataclass(frozen=True)
class Pick:
    """`same` are candidates with much the same rows. `inside` is the pick that holds this one, and does better."""

    candidate: Candidate
    surprise: float
    redundancy: float
    same: list[Candidate] = field(default_factory=list)
    inside: Candidate | None = None


def _goes_on(wider: Candidate, chosen: Candidate) -> bool:
    """Whether it is the same problem further along, as "under 80 pixels" is after "an area under 1,600"."""
    if wider.topic == chosen.topic:
        return True
    return wider.is_range and chosen.is_range and np.isin(chosen.rows, wider.rows).mean() >= _WITHIN


def _much_the_same(overlap: dict[Candidate, float]) -> list[Candidate]:
    """Each topic's closest candidate, the closest first."""
    closest: dict[object, Candidate] = {}
    for one in sorted((one for one in overlap if overlap[one] >= _SAME_ROWS), key=lambda one: -overlap[one]):
        closest.setdefault(one.topic, one)
    return list(closest.values())


def _surest_names_first(chosen: Candidate, overlap: dict[Candidate, float]) -> list[Candidate]:
    """A group of pictures gives way to a surer name for the same rows, even one that had a stricter test to pass."""
    same = _much_the_same(overlap)
    surer = [one for one in same if overlap[one] >= _TWIN_ROWS and one.weight > chosen.weight]
    if chosen.pictures is None or not surer:
        return [chosen, *same]
    return [replace(surer[0], critical=chosen.critical), chosen, *(one for one in same if one is not surer[0])]


def _is_a_part(other: Candidate, whole: Candidate, shared: int) -> bool:
    lies_within = shared >= _WITHIN * len(other.rows)
    is_much_smaller = shared <= _MUCH_SMALLER * len(whole.rows)
    return lies_within and is_much_smaller and not (whole.is_range and other.is_range)


class Search:
    """A pick lies over 0.2 standard deviations below the mean, and significantly below the rows that others leave.

    `redundancy` says by what factor near-copies overstate the number of some rows. With `classes`, a pick must also do
    worse than the others of its classes, or else it gives way to those classes.
    """

    def __init__(
        self,
        everyone: Population,
        candidates: Sequence[Candidate],
        *,
        redundancy: Callable[[Indices], float],
        classes: Classes | None = None,
    ) -> None:
        self._everyone, self._classes = everyone, classes
        self._redundancy = cache(lambda one: redundancy(one.rows))
        surprises = {one: everyone.surprise(one.rows) for one in filter(self._is_low, candidates)}
        promising = [one for one in surprises if surprises[one] > _PROMISING * one.critical]
        promising.sort(key=lambda one: -surprises[one] * one.weight)
        self._contenders = {one: surprises[one] for one in promising[:_MOST_CONTENDERS]}
        self._critical_within = critical_surprise(SIGNIFICANCE, len({one.topic for one in self._contenders}))

    def _is_low(self, one: Candidate) -> bool:
        everyone = self._everyone
        return bool(len(one.rows) and everyone.values[one.rows].mean() < everyone.mean - MARGIN * everyone.spread)

    def _mask(self, candidates: Iterable[Candidate]) -> Mask:
        mask = np.zeros(self._everyone.size, bool)
        for one in candidates:
            mask[one.rows] = True
        return mask

    def _passes(self, one: Candidate, surprise: float) -> bool:
        """Near-copies are looked for last, since that takes the longest."""
        return surprise > one.critical and surprise / self._redundancy(one) > one.critical

    def _is_more_than_its_classes(self, one: Candidate, rest: Population) -> bool:
        if not self._classes or one.classes:
            return True
        surprise = rest.surprise_within(one.rows, self._classes.strata)
        return surprise > self._critical_within and surprise / self._redundancy(one) > self._critical_within

    def _best(self, rest: Population, surprises: dict[Candidate, float]) -> Candidate | None:
        """The strongest that passes. Stronger ones that don't are taken out of `surprises`."""
        passing = [one for one in surprises if surprises[one] > one.critical]
        known = {name for one in passing for name in one.classes}
        for one in sorted(passing, key=lambda one: -surprises[one] * one.weight):
            if self._is_more_than_its_classes(one, rest):
                if self._passes(one, surprises[one]):
                    return one
            elif self._classes:
                classes = self._classes.behind(one, rest, known)
                surprise = rest.surprise(classes.rows) if classes and self._is_low(classes) else 0.0
                if classes and self._passes(classes, surprise):
                    surprises[classes] = surprise
                    return classes
            del surprises[one]
        return None

    def _forward(self, *, skips_remnants: bool) -> dict[Candidate, float]:
        """Take the strongest, set its rows aside, and repeat."""
        chosen: dict[Candidate, float] = {}
        left, surprises, rest = np.ones(self._everyone.size, bool), dict(self._contenders), self._everyone
        while len(chosen) < _MOST_PICKS:
            best = self._best(rest, surprises)
            if not best:
                break
            surprise = surprises.pop(best)
            is_remnant = skips_remnants and left[best.rows].mean() <= _REMNANT[best.kind]
            if not is_remnant and not any(_goes_on(best, earlier) for earlier in chosen):
                chosen[best] = surprise
            left[best.rows] = False
            if not left.any():
                break
            rest = self._everyone.narrowed(left.copy())
            surprises = {one: rest.surprise(one.rows) for one, before in surprises.items() if before > 0}
        return chosen

    def _backward(self, chosen: dict[Candidate, float]) -> dict[Candidate, float]:
        """Drop what surer picks explain, such as a group of images that is just two bad classes."""
        for one in sorted(chosen, key=lambda one: one.weight):
            surer = self._mask(other for other in chosen if other.weight > one.weight)
            overlaps = surer[one.rows].any() and not surer.all()
            if overlaps and not self._passes(one, self._everyone.narrowed(~surer).surprise(one.rows)):
                chosen = {other: surprise for other, surprise in chosen.items() if other is not one}
        return chosen

    def _pick(
        self, one: Candidate, surprise: float, same: Sequence[Candidate] = (), inside: Candidate | None = None
    ) -> Pick:
        redundancy = self._redundancy(one)
        return Pick(one, surprise / redundancy, redundancy, list(same), inside)

    def _with_relatives(self, one: Candidate, surprise: float, others: Mask) -> list[Pick]:
        """The pick, and maybe one inside it that is significantly worse still, apart from the `others`' rows."""
        inside, rivals = self._mask([one]), (other for other in self._contenders if other.topic != one.topic)
        shared = {other: int(np.count_nonzero(inside[other.rows])) for other in rivals}
        overlap = {other: count / (len(one.rows) + len(other.rows) - count) for other, count in shared.items()}
        named, *same = _surest_names_first(one, overlap)
        found = [self._pick(named, surprise, same)]
        parts = [other for other, count in shared.items() if _is_a_part(other, one, count)]
        if parts and (inside & ~others).any():
            parent = self._everyone.narrowed(inside & ~others)
            margins = {part: parent.surprise(part.rows) for part in parts}
            for part in sorted(parts, key=lambda part: -margins[part] * part.weight):
                if self._passes(part, margins[part]) and self._is_more_than_its_classes(part, parent):
                    return [*found, self._pick(part, max(margins[part], self._contenders[part]), inside=named)]
        return found

    def strongest(self) -> list[Pick]:
        """For candidates of one kind."""
        return [self._pick(one, surprise) for one, surprise in self._forward(skips_remnants=False).items()]

    def picks(self) -> list[Pick]:
        """For candidates of all kinds, which may describe the same rows or lie inside one another."""
        chosen = self._backward(self._forward(skips_remnants=True))
        picks = []
        for one, surprise in chosen.items():
            picks += self._with_relatives(one, surprise, self._mask(other for other in chosen if other is not one))
        topics = [one.topic for one in chosen]
        return [one for one in picks if not one.inside or one.candidate.topic not in topics]
