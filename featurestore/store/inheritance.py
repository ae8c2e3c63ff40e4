"""Which cells a dataset's new rows take over. A label belongs to a picture, so it follows the bytes and not the id."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from featurestore.images.failures import Failure
from featurestore.keys import KeyIndex, Keys, first_places
from featurestore.store.history import History, Version
from featurestore.store.records import Records
from featurestore.store.rows import pictures_of, read_parts, same_rows, user_columns
from featurestore.vectors import Indices, Mask

BLANK = ""
"""In a draft, a cell that the user left empty. Null is one that the user didn't speak of."""


@dataclass(frozen=True)
class Draft:
    """Rows to publish, whose vectors are in the cache.

    A cell's value is the first of: the one in `rows`, the one that its picture last had, and the one in `defaults`.
    A picture that has moved to a path with another default takes that. Columns in `dropped` inherit nothing,
    and no cell inherits its value in `mistaken`, such as a label that is the name of a split.
    """

    kind: Literal["images", "imported"]
    rows: pa.Table
    failed: Sequence[Failure] = ()
    defaults: Mapping[str, pa.Array] = field(default_factory=dict)
    defaults_of: Callable[[list[str]], Mapping[str, Sequence[str | None]]] = lambda ids: {}
    mistaken: Mapping[str, pa.Array] = field(default_factory=dict)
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
    if not any(version.content.user_columns for version in history.versions.values()):
        return
    reached, grown = {head.id for head in history.heads}, set[str]()
    live = {version.id for version in history.live()}
    seen, dropped = set(current.content.parts), set[str]()
    for version in reversed(history.oldest_first()):
        if version.id not in reached or version.removed:
            continue
        reached.update([version.restores] if version.restores else version.parents)
        grown.update(version.parents if version.adds_only else ())
        if version.id not in grown:
            unseen = {path: part for path, part in version.parts_by_path.items() if part not in seen}
            if version.absent or version.id not in live:
                unseen = {path: part for path, part in unseen.items() if records.exists(path)}
            seen.update(unseen.values())
            if unseen:
                yield _without(read_parts(records, version, unseen.values()), dropped)
        dropped.update(version.dropped)


def _agreed(rows: pa.Table) -> pa.Table:
    """Each row with the cells that the copies of its picture have, unless they disagree."""
    first = first_places(pictures_of(rows))
    if (first == np.arange(len(rows))).all():
        return rows
    for name in user_columns(rows):
        filled = np.flatnonzero(rows[name].is_valid())
        source = np.arange(len(rows))
        source[first[filled]] = filled
        cells = rows[name].take(source[first])
        disputed = np.isin(first, first[filled][differ(rows[name].take(filled), cells.take(filled))])
        rows = rows.set_column(rows.column_names.index(name), name, pc.if_else(disputed, None, cells))
    return rows


def _with_blanks(rows: pa.Table) -> pa.Table:
    """An empty cell in a column that the version has stays empty."""
    for name in user_columns(rows):
        rows = rows.set_column(rows.column_names.index(name), name, pc.fill_null(rows[name], BLANK))
    return rows


def _last_seen(new: pa.Table, old: pa.Table, earlier: Iterable[pa.Table]) -> pa.Table:
    """For each new row, the row that last showed its picture, or nulls. Of copies, the one with its id counts."""
    pictures, places = pictures_of(new), np.full(len(new), -1)
    found = [old[:0]]

    def take(rows: Indices, table: pa.Table) -> None:
        places[rows] = sum(map(len, found)) + np.arange(len(rows))
        found.append(_with_blanks(table))

    def take_by_picture(table: pa.Table) -> None:
        unfound = np.flatnonzero(places < 0)
        table = _agreed(table.filter(KeyIndex(pictures[unfound]).has(pictures_of(table))))
        there = KeyIndex(pictures_of(table)).find(pictures[unfound])
        take(unfound[there >= 0], table.take(there[there >= 0]))

    for table in chain([old], earlier):
        unfound = np.flatnonzero(places < 0)
        there, same = same_rows(new.take(unfound), table)
        take(unfound[same], table.take(there[same]))
        if not same.all() and table is old:  # A row that has moved comes before a copy that stays.
            take_by_picture(old.filter(~same_rows(old, new)[1]))
        if (places < 0).any():
            take_by_picture(table)
        if (places >= 0).all():
            break
    return pa.concat_tables(found, promote_options="default").take(pa.array(places, mask=places < 0))


def replaced_rows(new: pa.Table, old: pa.Table, present: Keys) -> Indices:
    """For each new row, the old one that had its id for a picture that is no longer `present`, or -1."""
    places, same = same_rows(new, old)
    other = (places >= 0) & ~same
    other[other] = ~KeyIndex(present).has(pictures_of(old)[places[other]])
    return np.where(other, places, -1)


def inherit(draft: Draft, old: pa.Table, earlier: Iterable[pa.Table], *, edited: Sequence[pa.Table] = ()) -> pa.Table:
    """The draft's rows with all their cells. An id's row in `edited` is, on the user's word, the same picture."""
    new = draft.rows
    seen = _without(_last_seen(new, old, earlier), draft.dropped) if len(old) else new.select([])
    before_edit = []
    for table in edited:
        places = replaced_rows(new, table, pictures_of(new))
        before_edit.append(_without(table, draft.dropped).take(pa.array(places, mask=places < 0)))
    former_ids = cells_of(seen, "id")
    moved = np.flatnonzero(differ(former_ids, new["id"]) & np.array(former_ids.is_valid()))
    former_defaults = draft.defaults_of(former_ids.take(moved).to_pylist())

    result = new.drop_columns(user_columns(new))
    for name in sorted({*draft.defaults, *chain.from_iterable(map(user_columns, (new, seen, *before_edit)))}):
        cells, default = cells_of(seen, name), draft.defaults.get(name, pa.nulls(len(new), pa.string()))
        if name in draft.mistaken:
            cells = pc.if_else(pc.equal(cells, draft.mistaken[name]).fill_null(False), None, cells)
        if name in draft.defaults:
            former = pa.array(former_defaults.get(name, [None] * len(moved)), pa.string())
            refiled = np.zeros(len(new), bool)
            refiled[moved] = differ(default.take(moved), former)
            cells = pc.if_else(refiled, pc.coalesce(default, cells), cells)
        for table in before_edit:
            is_own = differ(cells, default) & np.array(pc.not_equal(pc.fill_null(cells, BLANK), BLANK), bool)
            cells = pc.if_else(is_own, cells, pc.coalesce(cells_of(table, name), cells))
        cells = pc.coalesce(cells_of(new, name), cells, default)
        result = result.append_column(name, pc.if_else(pc.equal(cells, BLANK), None, cells))
    return result
