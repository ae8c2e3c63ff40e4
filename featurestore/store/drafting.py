"""From the images that were read to a dataset's rows, with the columns that files, folders and the user give."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from featurestore.images.failures import Failure
from featurestore.images.layout import Columns, Folders, layout_columns
from featurestore.images.objects import Object
from featurestore.images.seen import Row
from featurestore.images.sources import Source
from featurestore.keys import as_keys, derived_key
from featurestore.store.history import Content
from featurestore.store.inheritance import Draft
from featurestore.store.rows import key_column
from featurestore.tables.class_columns import with_one_hot_label
from featurestore.tables.ids import joined_columns
from featurestore.tables.table import Table


class _Entry(NamedTuple):
    """A row of the dataset. `path` is its image's, below the source or inside a shard."""

    id: str
    path: str
    key: bytes
    cells: Mapping[str, str]


def _text(cells: Sequence[str | None]) -> pa.Array:
    return pa.array(cells, pa.string())


def _as_arrays(columns: Columns) -> dict[str, pa.Array]:
    return {name: _text(cells) for name, cells in columns.items()}


def _overlaid(columns: Mapping[str, pa.Array], above: Mapping[str, pa.Array]) -> dict[str, pa.Array]:
    return {**columns, **{name: pc.coalesce(cells, columns.get(name, cells)) for name, cells in above.items()}}


@dataclass(frozen=True, kw_only=True)
class Drafter:
    """What the user says of the rows and their columns. With `objects`, the rows are those and not their photos."""

    source: Source
    objects: Mapping[str, list[Object]] | None
    labels: Table | None
    layout: str | None
    no_labels: bool
    prefix: str

    @cached_property
    def _table(self) -> Table | None:
        if not self.labels:
            return None
        paths = [file.name for file in self.source.files]
        known = set(filter(None, Folders.of(paths).columns(paths).get("label", ())))
        return with_one_hot_label(self.labels, known)

    def _given(self, ids: list[str], photos: list[str], *, quiet: bool) -> dict[str, pa.Array]:
        """With objects, a table may be about them or about their photos."""
        columns = _as_arrays(layout_columns(photos, self.layout, strict=True)) if self.layout else {}
        if not self._table:
            return columns
        by_photo = self.objects is not None and not pc.any(pc.match_substring(self._table.texts("id"), "#")).as_py()
        named = _text(photos).unique() if by_photo else _text(ids)
        joined = joined_columns(self._table, named, sources=lambda: [self.source.location], quiet=quiet)
        if by_photo:
            places = pc.index_in(_text(photos), named)
            joined = {name: cells.take(places) for name, cells in joined.items() if name != "label"}
        return _overlaid(columns, joined)

    def check(self) -> None:
        """A mistake in the table or the layout should show before hours of encoding."""
        if (self.labels or self.layout) and self.source.files and not self.source.files[0].shard:
            entries = list(self._entries([Row(file.name, file.name, b"", {}, "") for file in self.source.files]))
            self._given([one.id for one in entries], [self._photo(one.id) for one in entries], quiet=True)

    def _photo(self, id: str) -> str:
        return id if self.objects is None else id.rpartition("#")[0]

    def _ids_of(self, photo: str) -> list[str]:
        return [f"{photo}#{one.id}" for one in (self.objects or {}).get(photo, ())] or [photo]

    def _entries(self, rows: list[Row]) -> Iterator[_Entry]:
        for row in rows:
            path, cells = row.id.removeprefix(f"{row.file}/"), self.source.columns.get(row.id, row.columns)
            if row.decoding:
                cells = {**cells, "FILE": row.key.hex(), "DECODING": row.decoding}
            if self.objects is None:
                yield _Entry(row.id, path, derived_key(row.key, decoding=row.decoding), cells)
                continue
            for one in self.objects[row.id]:
                key = derived_key(row.key, box=one.box, decoding=row.decoding)
                own = {**cells, **one.columns, "FILE": row.key.hex(), "BOX": one.box}
                yield _Entry(f"{row.id}#{one.id}", path, key, own)

    def _kept_layout(self, before: Content | None) -> str | None:
        remembered = before.layout if before else None
        if self.no_labels:
            return ""
        if self._table and "label" in self._table and not self.layout:
            return remembered or ""
        return self.layout or remembered

    def draft(self, rows: list[Row], failed: list[Failure], before: Content | None) -> Draft:
        entries, layout, prefix = list(self._entries(rows)), self._kept_layout(before), self.prefix
        ids = [one.id for one in entries]
        names = set(chain.from_iterable(one.cells for one in entries)) - ({"label"} if self.no_labels else set())
        columns = {name: _text([one.cells.get(name) for one in entries]) for name in names}
        photos = ids if self.objects is None else list(map(self._photo, ids))
        columns = _overlaid(columns, self._given(ids, photos, quiet=False))
        if "key" in columns:
            columns["source_key"] = columns.pop("key")
        paths = [prefix + id for id in ids] if layout else [one.path for one in entries]
        had = before.columns if before else ()
        folders = Folders.of(paths, has_classes="label" in had and "split" not in had)
        is_folder = not self.source.table and not any(file.shard for file in self.source.files[:1])
        takes_labels = layout is None and ("label" not in columns or (is_folder and columns["label"].null_count > 0))

        def defaults_of(paths: list[str], fewest: int = 1) -> Columns:
            if layout:
                return layout_columns([path.removeprefix(prefix) for path in paths], layout, strict=False)
            found = folders.columns(paths, fewest=fewest)
            return {name: cells for name, cells in found.items() if takes_labels or name != "label"}

        # Once a dataset is labelled by its folders, they go on naming the labels, even if only one is left.
        defaults = _as_arrays(defaults_of(paths, 1 if "label" in had else 2))
        keys = key_column(as_keys(one.key for one in entries))
        return Draft(
            "images",
            pa.table({"id": _text([prefix + id for id in ids]), "key": keys, **columns}),
            [Failure(prefix + id, failure.reason) for failure in failed for id in self._ids_of(failure.id)],
            defaults=defaults,
            defaults_of=defaults_of,
            mistaken={"label": _text(folders.mistaken(paths))} if takes_labels and "label" in had else {},
            dropped=("label",) if self.no_labels else (),
            layout=layout,
        )
