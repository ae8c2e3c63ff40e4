"""Whether a dataset differs from one that is trusted, and what it has more or less of."""

from dataclasses import dataclass, field
from functools import cached_property

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from featurestore.analyses.conditions import causal_columns
from featurestore.analyses.slicing import Described, Slicer, members_table, ranked, typical
from featurestore.analyses.tested import tested_rows
from featurestore.analyzers.evidence import DOUBT
from featurestore.analyzers.two_samples import p_value
from featurestore.keys import Keys, Kind
from featurestore.notices import notice, with_notices
from featurestore.results import Result
from featurestore.store.datasets import Dataset
from featurestore.store.rows import key_column
from featurestore.tables.table import heading
from featurestore.vectors import Indices, Mask, widen
from featurestore.view.pairs import paired
from featurestore.view.sentences import Texts, optional_texts
from featurestore.view.view import Cells, Units, View

_MOST_ROWS = 25_000
_OVERALL_DOUBT, _SIDE_DOUBT = 0.4 * DOUBT, 0.25 * DOUBT
_FEWEST_TO_TELL = 10
_MOST_EMPTY = 0.05
_SHOWN = 8


@dataclass(frozen=True, kw_only=True)
class Change:
    """`before` and `after` are its shares of the old and the new dataset. `examples` are of the new one."""

    kind: str
    name: str
    before: float
    after: float
    where: list[str]
    also: list[str]
    examples: list[str]
    old_examples: list[str]
    rows: Indices = field(repr=False, compare=False)
    """Places in the new dataset."""


@dataclass(frozen=True, kw_only=True)
class Drift(Result):
    """Between datasets that are drawn alike, `drifted` is true in at most 5% of cases.

    `p_value` is that of the test on the images as a whole. `table` has the new dataset's images of each finding.
    """

    old: str
    new: str
    old_rows: int
    new_rows: int
    drifted: bool
    p_value: float
    findings: list[Change]
    ids: Cells = field(repr=False, compare=False)

    @cached_property
    def table(self) -> pa.Table:
        return members_table(self.ids, [one.name for one in self.findings], [one.rows for one in self.findings])


def _some(view: View) -> View:
    if len(view) <= _MOST_ROWS:
        return view
    notice(f"A random {_MOST_ROWS:,} of the {len(view):,} images of {view.version.dataset} are compared.")
    return view.take(np.sort(np.random.default_rng(0).choice(len(view), _MOST_ROWS, replace=False)))


def _comparable_columns(old: View, new: View, group: str | None) -> list[str]:
    """A column such as `split` or `date`, whose values the two hardly share, says nothing of the images."""

    def mostly_among(cells: Cells, others: Cells) -> bool:
        return np.mean(pc.is_in(cells, pc.unique(others).drop_null())) > 0.5

    shared = [
        name
        for name in causal_columns(new, [np.zeros(len(new))], spared=[group and heading(group)])
        if name in old.own_columns
    ]
    cells = {name: (old.column(name), new.column(name)) for name in shared}
    return [
        name
        for name, (was, now) in cells.items()
        if (mostly_among(was, now) or mostly_among(now, was))
        and max(was.null_count / len(was), now.null_count / len(now)) < _MOST_EMPTY
    ]


def _change(found: Described, old: View, new: View, is_new: Mask) -> Change:
    was, now = found.members[~is_new], found.members[is_new]
    return Change(
        kind=found.kind,
        name=found.name,
        before=float(was.mean()),
        after=float(now.mean()),
        where=found.where,
        also=found.also,
        examples=new.ids_at(typical(now, _SHOWN)),
        old_examples=old.ids_at(typical(was, _SHOWN)),
        rows=new.in_dataset(np.flatnonzero(now)),
    )


def _changes(both: View, is_new: Mask, units: Units, texts: Texts) -> list[Described]:
    side = is_new.astype(float)
    tested = tested_rows(both, np.arange(len(both), dtype=np.int32), side, units, texts)
    if not tested:
        return []
    slicer = Slicer(tested=tested, groups=tested.groups(both.labels), columns=both.own_columns)
    more = slicer.below_the_rest(tested.population(-side), _SIDE_DOUBT)
    # What there is more of leaves a smaller share for all else, which is no news.
    rest = ~np.any([np.zeros(len(both), bool), *(one.members for one in more)], axis=0)
    less = slicer.below_the_rest(tested.population(side), _SIDE_DOUBT)
    return more + [one for one in less if _is_scarcer(one.members & rest, rest, is_new, one.bar)]


def _is_scarcer(members: Mask, rest: Mask, is_new: Mask, bar: float) -> bool:
    others = rest & ~members
    if not members.any() or not others.any():
        return False
    error = is_new[rest].std() * np.sqrt(1 / members.sum() + 1 / others.sum())
    return bool(is_new[others].mean() - is_new[members].mean() > bar * error)


@with_notices
def drift(old: View, new: View, *, group: str | None = None, load_model: bool = True) -> Drift:
    """A picture that both have counts for both."""
    old_rows, new_rows = len(old), len(new)
    old, new = _some(old), _some(new)
    both = paired(old, new, _comparable_columns(old, new, group))
    is_new = np.arange(len(both)) >= len(old)
    was, now = old.units(group), new.units(group)
    units = Units(np.r_[was.counted, now.counted], np.r_[was.of_row, was.of_row.max() + 1 + now.of_row])
    if min(len(np.unique(side.of_row)) for side in (was, now)) < _FEWEST_TO_TELL:
        notice(f"One side has fewer than {_FEWEST_TO_TELL} independent images, so only a gross drift can show.")
    chance = p_value(widen(both.vectors)[units.counted], is_new[units.counted], units.of_row[units.counted])
    found = _changes(both, is_new, units, optional_texts(new, load_model=load_model))
    findings = ranked([_change(one, old, new, is_new) for one in found], lambda one: abs(one.after - one.before))
    return Drift(
        old=old.version.reference,
        new=new.version.reference,
        old_rows=old_rows,
        new_rows=new_rows,
        drifted=chance <= _OVERALL_DOUBT or bool(findings),
        p_value=chance,
        findings=findings,
        ids=new.dataset.ids,
    )


def drift_from_keys(new: View, reference: str, kind: Kind, keys: Keys) -> Drift:
    """From the images that a threshold was calibrated on, whose dataset may have changed since."""
    content = msgspec.structs.replace(new.version.content, kind=kind, columns=())
    version = msgspec.structs.replace(new.version, dataset=reference.partition("@")[0], content=content)
    table = pa.table({"id": [key.hex() for key in keys.tolist()], "key": key_column(keys)})
    return drift(View(Dataset(new.store, version, table)), new, load_model=False)
