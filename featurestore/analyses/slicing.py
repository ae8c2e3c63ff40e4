"""The search that `explain`, `compare` and `drift` share: named sets of rows whose values lie below the rest's."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from featurestore.analyses.conditions import SEARCHED_ROWS, Selection, column_selections, measure_selections
from featurestore.analyses.tested import Tested
from featurestore.analyzers.evidence import Population, bar_for
from featurestore.analyzers.naming import Group
from featurestore.analyzers.slices import Candidate, Slice, slices_of
from featurestore.images.measures import MEASURES
from featurestore.keys import first_places
from featurestore.notices import notice
from featurestore.vectors import Indices, Mask
from featurestore.view.view import Cells, View
from featurestore.view.where import Condition, meeting

EXAMPLES = 12
FINDING_COLUMNS = ("id", "finding")
_DOUBT_SHARES = {"columns": 0.28, "pairs": 0.17, "measures": 0.22, "groups": 0.33}
_UNNAMED_WEIGHT = 0.8
_DESCRIPTIONS = 3
F = TypeVar("F", bound=Any)


@dataclass(frozen=True, kw_only=True)
class Described:
    """`members` marks the view's rows. An unnamed group has an empty name, and a whole class has its `label`."""

    kind: str
    name: str
    where: list[str]
    also: list[str]
    inside: str | None
    label: str | None
    members: Mask
    evidence: float
    bar: float


@dataclass(frozen=True, kw_only=True, eq=False)
class _Pictures(Candidate):
    group: Group


@dataclass(frozen=True, kw_only=True)
class Slicer:
    tested: Tested
    groups: list[Group]
    columns: list[str]

    def _candidates(self, searched: Indices, everyone: Population, doubt: float) -> list[Candidate]:
        """`searched` are places among the tested rows, and `everyone` has their values."""
        tested, shares = self.tested, {kind: doubt * share for kind, share in _DOUBT_SHARES.items()}
        view = tested.view.take(tested.rows[searched])
        found: list[Candidate] = [
            *column_selections(view, self.columns, everyone, doubt=shares["columns"], pairs_doubt=shares["pairs"]),
            *measure_selections(view, doubt=shares["measures"]),
        ]
        bar = bar_for(shares["groups"], len(self.groups))
        place = np.full(len(tested.rows), -1, np.int32)
        place[searched] = np.arange(len(searched))
        for at, group in enumerate(self.groups):
            own = place[group.rows]
            topic, weight = (at, _UNNAMED_WEIGHT) if group.name is None else (tested.texts[group.name], 1.0)
            found.append(
                _Pictures(rows=own[own >= 0], topic=topic, bar=bar, weight=weight, is_sharp=False, group=group)
            )
        return found

    def _name(self, one: Candidate) -> str:
        if isinstance(one, Selection):
            return one.name
        return one.topic if isinstance(one.topic, str) else ""

    def _described(self, found: Slice) -> Described:
        """A copy of a picture is in the groups that the picture is in."""
        one, tested, names = found.candidate, self.tested, [self._name(other) for other in found.same]
        if isinstance(one, Selection):
            kind, where = one.kind, [condition.text for condition in one.conditions]
            members = np.all([meeting(tested.view, condition) for condition in one.conditions], axis=0)
        else:
            assert isinstance(one, _Pictures)
            kind = "unnamed" if one.group.name is None else "sentence"
            where = []
            names += [tested.texts[at] for at in one.group.similar]
            members = np.zeros(len(tested.view), bool)
            members[tested.rows[one.group.rows]] = True
            if len(tested.rows) < tested.among.sum():
                members |= members[first_places(tested.view.keys)]
        return Described(
            kind=kind,
            name=self._name(one),
            where=where,
            also=list(dict.fromkeys(filter(None, names)))[:_DESCRIPTIONS],
            inside=(self._name(found.inside) or "an unnamed group") if found.inside else None,
            label=one.topic.value if isinstance(one.topic, Condition) and one.topic.column == "label" else None,
            members=members & tested.among,
            evidence=found.evidence,
            bar=one.bar,
        )

    def below_the_rest(self, everyone: Population, doubt: float) -> list[Described]:
        """`everyone` is the tested rows' population. If nothing matters, any is found with a chance of `doubt`."""
        rows, searched = self.tested.rows, np.arange(len(self.tested.rows), dtype=np.int32)
        if len(rows) > SEARCHED_ROWS:
            searched = np.sort(np.random.default_rng(0).choice(len(rows), SEARCHED_ROWS, replace=False))
            everyone = Population(everyone.values[searched], self.tested.units[searched])
        slices = slices_of(everyone, self._candidates(searched, everyone, doubt))
        return [one for one in map(self._described, slices) if 0 < one.members[rows].sum() < len(rows)]


def typical(members: Mask, count: int = EXAMPLES) -> Indices:
    rows = np.flatnonzero(members)
    return np.random.default_rng(0).choice(rows, min(count, len(rows)), replace=False)


def ranked(findings: Sequence[F], cost: Callable[[F], float], *, first: int = 1) -> list[F]:
    """The most costly first, with the unnamed groups numbered."""
    ordered = enumerate(sorted(findings, key=cost, reverse=True), first)
    return [one if one.name else replace(one, name=f"group {place}") for place, one in ordered]


def members_table(ids: Cells, names: Sequence[str], members: Sequence[Indices]) -> pa.Table:
    which = np.repeat(np.arange(len(names), dtype=np.int32), list(map(len, members)))
    rows = np.concatenate([np.zeros(0, np.int32), *members])
    return pa.table([ids.take(rows), pa.array(names, pa.string()).take(which)], names=FINDING_COLUMNS)


def note_unmeasured(view: View) -> None:
    measured = view.dataset.measures.get(MEASURES[0])
    if measured is None or np.isnan(measured[view.in_dataset()]).any():
        which = "The" if measured is None else "Some"
        remedy = "Run `embed` again to add them; that encodes nothing."
        if view.version.content.kind == "imported":
            remedy = "Only `embed` takes them."
        notice(f"{which} images have no measures, so darkness, blur, noise and size were not tried on them. {remedy}")
