"""Joining a table's ids to a dataset's, however the paths are spelt."""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from featurestore.errors import FeaturestoreError
from featurestore.notices import notice
from featurestore.tables.roles import FILE_HEADINGS, IMAGE_FILE
from featurestore.tables.splits import splits_in
from featurestore.tables.table import Table, as_text, cells_at, stored_name
from featurestore.vectors import Indices

_SEVERAL = -2
_LABEL_STUDIO_FOLDER = r"^/data/(upload/(\d+/)?([0-9a-f]{8}-)?|local-files/\?d=)"
Sources = Callable[[], Collection[str]]


def _path(id: str) -> str:
    parts = unicodedata.normalize("NFC", id.strip()).replace("\\", "/").split("/")
    return "/".join(part for part in parts if part not in ("", "."))


def _tails(path: str) -> Iterator[str]:
    """The path, then ever shorter endings of it."""
    while path:
        yield path
        path = path.partition("/")[2]


def _stem(path: str) -> str:
    """Without the extension, which an object's id has before its `#`."""
    return re.sub(r"\.[A-Za-z][A-Za-z0-9]{1,4}(?=(#[^#/]+)?$)", "", path)


def _last_folder(folders: str) -> str:
    """`folders` end in a slash."""
    return folders[:-1].rpartition("/")[2]


class _Spellings:
    """The other ways to write a dataset's ids."""

    def __init__(self, ids: list[str]) -> None:
        self.paths = [_path(id) for id in ids]
        self.whole: dict[str, int] = {}
        self.stems: dict[str, int] = {}
        self.endings: dict[str, int] = {}
        for row, path in enumerate(self.paths):
            self._add(self.whole, path, row)
            self._add(self.stems, _stem(path), row)
            for ending in list(_tails(path))[1:]:
                self._add(self.endings, ending, row)
                self._add(self.endings, _stem(ending), row)

    @staticmethod
    def _add(spellings: dict[str, int], spelling: str, row: int) -> None:
        spellings[spelling] = row if spellings.get(spelling, row) == row else _SEVERAL

    def find(self, id: str) -> tuple[int, str]:
        """The row that fits, and the folders that stand in front of its id."""
        path = _path(id)
        for tail in _tails(path):
            for spellings in (self.whole, self.stems):
                if tail in spellings:
                    return spellings[tail], path[: -len(tail)]
        return self.endings.get(path, -1), ""


def _by_file(table: Table, given: pa.Array) -> Table | None:
    """Where `id` is a number of the exporting tool's own, as Label Studio's is, the table under its files' names."""
    if "id" in table.named or not pc.all(pc.utf8_is_digit(pc.utf8_trim_whitespace(given))).as_py():
        return None
    for name in (name for name in FILE_HEADINGS if name in table.flat()):
        files = table.texts(name)
        if pc.all(pc.match_substring_regex(files, IMAGE_FILE)).as_py():
            if pc.replace_substring_regex(files, r"^.*[/\\]|\.\w+$", "").equals(given):
                return None
            files = pc.replace_substring_regex(files, _LABEL_STUDIO_FOLDER, "")
            return replace(table, name=f"column {name} of {table.name}", data=pa.table({"id": files}))
    return None


def _has_repeats(rows: Indices, unmatched: pa.Array) -> bool:
    """Quicker than comparing all the ids, since those that were matched have their rows."""
    return np.bincount(rows + 1)[1:].max(initial=0) > 1 or len(unmatched.unique()) < len(unmatched)


def places_of(names: list[str], ids: list[str], source: str, *, sources: Collection[str] = ()) -> Indices:
    """As `locate`, for names that come from no table."""
    table = Table(source, pa.table({"id": pa.array(names, pa.string())}), range(1, len(names) + 1))
    return locate(table, pa.array(ids, pa.string()), sources=lambda: sources)


def locate(table: Table, ids: pa.Array | pa.ChunkedArray, *, repeats: bool = False, sources: Sources = list) -> Indices:
    """For each row of the table, its row among `ids`, or -1. `ids` are a whole dataset's.

    `sources` gives the folders that it was embedded from, or else its name.
    """
    ids = as_text(ids)
    given = table.texts("id", required=True, trim=False)
    if given.equals(ids):
        return np.arange(len(ids), dtype=np.int32)
    rows = pc.fill_null(pc.index_in(given, ids), -1).to_numpy().copy()
    loose = np.flatnonzero(rows < 0)
    by_file = _by_file(table, given) if len(loose) == len(rows) else None
    if by_file:
        return locate(by_file, ids, repeats=repeats, sources=sources)
    if not repeats and _has_repeats(rows, given.take(loose)):
        table.check_distinct(given)
    if len(loose) and (repeats or len(rows) - len(loose) < len(ids)):
        _locate_loosely(table, given, ids, rows, loose, sources(), repeats=repeats)
    if (rows < 0).all():
        digits = " A spreadsheet may have dropped leading zeros." if given[0].as_py().isdigit() else ""
        raise FeaturestoreError(
            f"No id in {table.name} names an image: it has {given[0].as_py()!r} where the dataset has "
            f"{ids[0].as_py()!r}. An id is the image's path below the source folder.{digits}"
        )
    return rows


def _locate_loosely(
    table: Table,
    given: pa.Array,
    ids: pa.Array,
    rows: Indices,
    loose: Indices,
    sources: Collection[str],
    *,
    repeats: bool,
) -> None:
    spellings = _Spellings(ids.to_pylist())
    claims: dict[int, tuple[int, str]] = {int(row): (at, "") for at, row in enumerate(rows) if row >= 0}
    exact = set(claims)
    spelt = given.take(loose).to_pylist()
    found = list(map(spellings.find, spelt))
    homes = {_path(source).rpartition("/")[2] for source in sources}
    in_front = {folders for _, folders in found if folders}
    own = {folders for folders in in_front if _last_folder(folders) in homes}
    for at, id, (row, folders) in zip(loose.tolist(), spelt, found, strict=True):
        if own and folders and folders not in own:
            continue  # Beside "val/1.jpg" from the source folder, "train/1.jpg" is another image.
        if row == _SEVERAL:
            ending = _stem(_path(id)).rpartition("/")[2]
            fits = [ids[r].as_py() for r, path in enumerate(spellings.paths) if _stem(path).endswith(ending)]
            example = fits[0] if fits else ids[0].as_py()
            table.fail(at, f"id {id!r} fits several images, such as {example!r}. Write it in full.")
        if row < 0 or (folders and row in exact):
            continue  # Beside "1.jpg" itself, "other/1.jpg" is an image that the dataset lacks.
        earlier, earlier_folders = claims.setdefault(row, (at, folders))
        if earlier != at and (not repeats or folders != earlier_folders):
            table.fail(
                at,
                f"{id!r} and {given[earlier].as_py()!r} in row {table.places[earlier]} both fit the image "
                f"{ids[row].as_py()!r}. Keep one of the two.",
            )
        rows[at] = row
    # A path that merely ends like an id is another image where most rows of the table need no such help.
    prefixed = [row for row, (_, folders) in claims.items() if folders]
    if prefixed and len(prefixed) < len(exact) and np.count_nonzero(rows < 0) > len(prefixed):
        rows[np.isin(rows, prefixed)] = -1
    elif prefixed and homes and not own:
        for folders, at in {folders: at for at, folders in claims.values() if folders}.items():
            if _is_elsewhere(folders, sources):
                table.fail(
                    at,
                    f"{given[at].as_py()!r} lies in another folder than this dataset, which came from {min(homes)}. "
                    "Give the table that belongs to it, or take the folder off its ids if they are the same images.",
                )
        example = given[claims[prefixed[0]][0]].as_py()
        notice(f"Taking {example!r} in {table.name} for the image {ids[prefixed[0]].as_py()!r} of {min(homes)}.")


def _is_elsewhere(folders: str, sources: Collection[str]) -> bool:
    """Whether the folders before an id can't be the source's under an earlier name."""
    last = _last_folder(folders)
    theirs, ours = splits_in(last), {split for source in sources for split in splits_in(Path(source).name)}
    if theirs and ours:
        return theirs.isdisjoint(ours)
    return any(Path(source).is_absolute() and Path(source).parent.joinpath(last).is_dir() for source in sources)


def note_overlap(table: Table, rows: Indices, images: int) -> None:
    covered, unknown = np.count_nonzero(rows >= 0), np.count_nonzero(rows < 0)
    if covered < images or unknown:
        notice(f"{table.name} covers {covered:,} of {images:,} images, and has {unknown:,} rows for unknown ones.")


def table_rows(places: Indices, images: int) -> Indices:
    """The reverse of `locate`: for each image its row in the table, or -1."""
    rows = np.full(images, -1, np.int32)
    rows[places[places >= 0]] = np.flatnonzero(places >= 0)
    return rows


def joined_columns(table: Table, ids: pa.Array, *, sources: Sources = list, quiet: bool = False) -> dict[str, pa.Array]:
    """The table's other columns, with a cell for each of `ids`: empty where left blank, and null where not covered."""
    if table.data.num_columns < 2:
        raise FeaturestoreError(f"{table.name} has only ids. Add a column such as label.")
    places = locate(table, ids, sources=sources)
    if not quiet:
        note_overlap(table, places, len(ids))
    rows = table_rows(places, len(ids))
    return {
        stored_name(name): cells_at(table.texts(name).fill_null(""), rows)
        for name in table.data.column_names
        if name != "id"
    }
