"""A set of rows that could become a finding, and the finding that it becomes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from featurestore.tables.table import cells_at
from featurestore.vectors import Indices, Mask
from featurestore.view.view import Cells
from featurestore.view.where import Condition

EXAMPLES = 12
FINDING_COLUMNS = ("id", "finding")
_MUCH = 1 / 3


@dataclass(frozen=True, kw_only=True, eq=False)
class Candidate:
    """Rows that were chosen without a look at the outcome. Their evidence must exceed `critical`.

    They are those that meet the `conditions`, or else a group of `pictures` among all tested rows. Of candidates with
    one `topic`, such as the cuts of a column, only one is reported. Where several explain the same rows, evidence
    times `weight` decides.
    """

    kind: str
    name: str
    rows: Indices
    topic: object
    critical: float
    weight: float = 1.0
    conditions: tuple[Condition, ...] = ()
    pictures: Indices | None = None
    also: tuple[str, ...] = ()

    @property
    def is_range(self) -> bool:
        return len(self.conditions) == 1 and self.conditions[0].relation != "="

    @property
    def classes(self) -> list[str]:
        """The labels, if it is nothing but whole classes."""
        is_whole = all(one.column == "label" and one.relation == "=" for one in self.conditions)
        return [one.value for one in self.conditions if is_whole]


@dataclass(frozen=True, kw_only=True)
class Finding:
    """A named set of images. Each analysis adds its own figures.

    `where` selects them, unless a sentence or nothing names them. `also` are other descriptions of much the same
    images. `inside` is a finding that holds this one, and is less bad.
    """

    kind: str
    name: str
    size: int
    where: list[str] = field(default_factory=list)
    also: list[str] = field(default_factory=list)
    inside: str | None = None
    rows: Indices = field(repr=False, compare=False)
    """Places in the dataset."""

    def shared_fields(self) -> dict[str, Any]:
        return {one.name: getattr(self, one.name) for one in fields(Finding)}


F = TypeVar("F", bound=Finding)


def typical(members: Mask, count: int = EXAMPLES) -> Indices:
    rows = np.flatnonzero(members)
    return np.random.default_rng(0).choice(rows, min(count, len(rows)), replace=False)


def ranked(findings: Sequence[F], cost: Callable[[F], float], *, first: int = 1) -> list[F]:
    """The most costly first, with the unnamed groups numbered."""
    ordered = enumerate(sorted(findings, key=cost, reverse=True), first)
    return [one if one.name else replace(one, name=f"group {place}") for place, one in ordered]


def news(findings: Sequence[F], known: Sequence[Finding]) -> list[F]:
    """Those of which the known ones leave much unsaid."""
    covered = np.concatenate([np.zeros(0, np.int32), *(one.rows for one in known)])
    return [one for one in findings if not len(one.rows) or np.isin(one.rows, covered).mean() < _MUCH]


def members_table(ids: Cells, names: Sequence[str], members: Sequence[Indices]) -> pa.Table:
    which = np.repeat(np.arange(len(names), dtype=np.int32), list(map(len, members)))
    rows = np.concatenate([np.zeros(0, np.int32), *members])
    return pa.table([ids.take(rows), pa.array(names, pa.string()).take(which)], names=FINDING_COLUMNS)


def first_finding(findings: Sequence[Finding], size: int) -> pa.Array:
    """For each of a dataset's rows, the name of the first finding that has it."""
    places = np.full(size, -1)
    for place in reversed(range(len(findings))):
        places[findings[place].rows] = place
    return cells_at(pa.array([one.name for one in findings], pa.string()), places)
