"""Which cells a dataset's new rows take over. A label belongs to a picture, so it follows the bytes and not the id."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from featurestore.store.history import Failure, History, Version
from featurestore.store.keys import KeyIndex, Keys, first_places
from featurestore.store.records import Records
from featurestore.store.rows import pictures_of, read_parts, same_rows, user_columns
from featurestore.vectors import Indices, Mask

BLANK = ""
"""In a draft, a cell that the user left empty. Null is one that the user didn't speak of."""


@dataclass(frozen=True)
class Draft:
    """Rows to publish, whose vectors are in the cache.

    A cell's value is the first of: the one in `rows`, the one that its picture last had, and the one in `defaults`.
    A picture that has moved to a path with another default takes that. Columns in `dropped` inherit nothing.
    """

    kind: Literal["images", "imported"]
    rows: pa.Table
    failed: Sequence[Failure] = ()
    defaults: Mapping[str, pa.Array] = field(default_factory=dict)
    defaults_of: Callable[[list[str]], Mapping[str, Sequence[str | None]]] = lambda ids: {}
    dropped: tuple[str, ...] = ()
    layout: str | None = None


def differ(cells: pa.Array | pa.ChunkedArray, others: pa.Array | pa.ChunkedArray) -> Mask:
    return np.array(pc.not_equal(pc.fill_null(cells, BLANK), pc.fill_null(others, BLANK)), bool)


def cells_of(table: pa.Table, name: str) -> pa.ChunkedArray:
    return table[name] if name in table.column_names else pa.chunked_array([pa.nulls(len(table), pa.string())])


def _without(table: pa.Table, names: Iterable[str]) -> pa.Table:
    return table.drop_columns([name for name in set(names) if name in table.column_names])


def earlier_rows(records: Records, history: History, current: Version) -> Iterator[pa.Table]:
    """The rows that earlier versions have and `current` may not, newest first. Each part is read once at most."""
    live = history.live()
    if not any(version.content.user_columns for version in live):
        return
    grown = {parent for version in live if version.adds_only for parent in version.parents}
    seen, dropped = set(current.content.parts), set[str]()
    for version in live:
        if version.id not in grown:
            parts = dict(zip(version.content.parts, version.part_paths, strict=True))
            unseen = [p for p, path in parts.items() if p not in seen and (not version.absent or records.exists(path))]
            seen.update(unseen)
            if unseen:
                yield _without(read_parts(records, version, unseen), dropped)
        dropped.update(version.dropped)


def _agreed(rows: pa.Table) -> pa.Table:
    """Without the cells in which copies of one picture disagree."""
    first = first_places(pictures_of(rows))
    for name in user_columns(rows):
        disputed = np.isin(first, first[differ(rows[name], rows[name].take(first))])
        rows = rows.set_column(rows.column_names.index(name), name, pc.if_else(disputed, None, rows[name]))
    return rows


def _last_seen(new: pa.Table, old: pa.Table, earlier: Iterable[pa.Table], *, append: bool) -> pa.Table:
    """For each new row, the row that last showed its picture, or nulls."""
    pictures, shown = pictures_of(new), KeyIndex(pictures_of(old))
    places, found, size = np.full(len(new), -1), [], 0

    def take(rows: Indices, table: pa.Table) -> None:
        nonlocal size
        places[rows] = size + np.arange(len(rows))
        found.append(table)
        size += len(rows)

    for table in chain([old], earlier):
        unfound = np.flatnonzero(places < 0)
        there, same = same_rows(new.take(unfound), table)
        take(unfound[same], table.take(there[same]))
        if same.all():
            break
        # A copy of a picture that stays is a row of its own, and takes nothing over.
        if table is old:
            successors, stays = same_rows(old, new)
            left = ~stays & (successors >= 0) if append else ~stays
        else:
            left = ~shown.has(pictures_of(table))
        moved = _agreed(table.filter(left))
        there = KeyIndex(pictures_of(moved)).find(pictures[unfound[~same]])
        take(unfound[~same][there >= 0], moved.take(there[there >= 0]))
        if (places >= 0).all():
            break
    return pa.concat_tables(found, promote_options="default").take(pa.array(places, mask=places < 0))


def replaced_rows(new: pa.Table, old: pa.Table, present: Keys) -> Indices:
    """For each new row, the old one that had its id for a picture that is no longer `present`, or -1."""
    places, same = same_rows(new, old)
    other = (places >= 0) & ~same
    other[other] = ~KeyIndex(present).has(pictures_of(old)[places[other]])
    return np.where(other, places, -1)


def inherit(
    draft: Draft, old: pa.Table, earlier: Iterable[pa.Table], *, append: bool, edited: Sequence[pa.Table] = ()
) -> pa.Table:
    """The draft's rows with all their cells. An id's row in `edited` is, on the user's word, the same picture."""
    new = draft.rows
    seen = _without(_last_seen(new, old, earlier, append=append), draft.dropped) if len(old) else new.select([])
    before_edit = []
    for table in edited:
        places = replaced_rows(new, table, pictures_of(new))
        before_edit.append(_without(table, draft.dropped).take(pa.array(places, mask=places < 0)))
    moved = np.flatnonzero(differ(cells_of(seen, "id"), new["id"]) & np.array(cells_of(seen, "id").is_valid()))
    former_defaults = draft.defaults_of(cells_of(seen, "id").take(moved).to_pylist())

    result = new.drop_columns(user_columns(new))
    for name in sorted({*draft.defaults, *chain.from_iterable(map(user_columns, (new, seen, *before_edit)))}):
        cells, default = cells_of(seen, name), draft.defaults.get(name, pa.nulls(len(new), pa.string()))
        if draft.layout and name in seen.column_names:  # A layout gave every row a value, so a null was blanked.
            cells = pc.if_else(pc.equal(seen["id"], new["id"]).fill_null(False), pc.fill_null(cells, BLANK), cells)
        if name in draft.defaults:
            former = pa.array(former_defaults.get(name, [None] * len(moved)), pa.string())
            refiled = np.zeros(len(new), bool)
            refiled[moved] = differ(default.take(moved), former)
            cells = pc.if_else(refiled, pc.coalesce(default, cells), cells)
        for table in before_edit:
            is_own = differ(cells, default) & np.array(cells.is_valid())
            cells = pc.if_else(is_own, cells, pc.coalesce(cells_of(table, name), cells))
        cells = pc.coalesce(cells_of(new, name), cells, default)
        result = result.append_column(name, pc.if_else(pc.equal(cells, BLANK), None, cells))
    return result
