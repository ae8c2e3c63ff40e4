"""`embed`: images into the cache, and a dataset version that lists them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from featurestore import jobs
from featurestore.encoders.identity import Profile
from featurestore.errors import FeaturestoreError, UsageError
from featurestore.images import seen
from featurestore.images.failures import Failure
from featurestore.images.layout import Columns, compile_layout, folder_labels, layout_columns
from featurestore.images.seen import Row
from featurestore.images.sources import Patterns, Source, find_images
from featurestore.keys import as_keys
from featurestore.notices import with_notices
from featurestore.plumbing.progress import progress_bar
from featurestore.plumbing.text import PathLike
from featurestore.results import Result
from featurestore.store.cache import LackingError
from featurestore.store.compaction import keep_only
from featurestore.store.encoder_choice import check_model
from featurestore.store.history import Content
from featurestore.store.inheritance import Draft
from featurestore.store.origins import Origin, note_origin
from featurestore.store.publishing import Policy, followed, publish
from featurestore.store.records import check_name
from featurestore.store.rows import key_column, keys_of
from featurestore.store.store import Store, StoreLike, as_store
from featurestore.store.thumbnails import thumbnail_keys
from featurestore.tables.ids import joined_columns
from featurestore.tables.reader import TableLike, read_table
from featurestore.tables.roles import ColumnsLike, Roles
from featurestore.tables.table import Table
from featurestore.view.sentences import cache_sentences

_ATTEMPTS = 3


@dataclass(frozen=True)
class Embedded(Result):
    """`rows` counts the dataset. `encoded` and `cached` count the source's images; a copy counts as cached."""

    name: str
    version: str
    rows: int
    encoded: int
    cached: int
    added: int
    changed: int
    removed: int
    failed: list[Failure]
    columns: tuple[str, ...]


@with_notices
def embed(
    store: StoreLike,
    source: PathLike,
    *,
    name: str,
    model: str | None = None,
    precision: str | None = None,
    resize: str | None = None,
    labels: TableLike | None = None,
    column: ColumnsLike = None,
    layout: str | None = None,
    no_labels: bool = False,
    include: Sequence[str] = (),
    exclude: Sequence[str] = (),
    append: bool = False,
    id_prefix: str = "",
    keep_labels: bool = False,
    thumbnails: bool = False,
    force: bool = False,
    ray: str | None = None,
) -> Embedded:
    """Make the dataset equal to its source, or with `append` add to it. Only what the cache lacks is encoded."""
    store, choice = as_store(store, new=True), Profile(model, precision, resize)
    check_name(name, "dataset")
    if no_labels and (labels is not None or layout):
        raise UsageError("--no-labels can't go with --labels or --layout. Leave one out.")
    if layout:
        compile_layout(layout)
    store.check_vacant()
    patterns = Patterns(*([value] if isinstance(value, str) else tuple(value) for value in (include, exclude)))
    before_listing = store.versions.history(name)
    roles = Roles.of(column)
    found = find_images(source, patterns, roles if labels is None else roles.optional)
    table = None if labels is None else read_table(labels, roles=roles)
    if found.files and not found.files[0].shard:  # A mistake in these should show before hours of encoding.
        _given_columns([file.name for file in found.files], found, table, layout, quiet=True)

    with store.writing(resumes=_purpose(store, choice, name, found, patterns)):
        check_model(store, choice)
        started = followed(store, name, "images", append=append)
        started = started if before_listing.forked else before_listing
        current = started.current()
        job = jobs.Job(name, choice, patterns, thumbnails)
        columns = _Columns(table, layout, no_labels, current.content if current else None)
        encoded: set[bytes] = set()
        for attempt in range(1, _ATTEMPTS + 1):
            rows, failed, fresh = _extract(store, found, job, ray)
            encoded |= fresh
            _check_readable(source, rows, failed, force=force)
            draft = _draft(found, rows, failed, columns, id_prefix)
            try:
                change = publish(store, draft, started, Policy(append, force, keep_labels))
                break
            except LackingError:  # A prune has taken vectors that no version listed yet.
                if attempt == _ATTEMPTS:
                    raise
        origin = Origin(
            found.location,
            id_prefix,
            files=_files_that_name_images(found, rows),
            owner=store.versions.history(name).owner(change.version),
        )
        note_origin(store.records, name, origin, keys_of(draft.rows))
        # A broken-off run may have staged pictures that the source has since lost.
        keep_only(store.cache("images"), keys_of(draft.rows), markers=store.objects.staged("markers/images/"))
        cache_sentences(store, change.version.reference)
    content = change.version.content
    return Embedded(
        name=name,
        version=change.version.id,
        rows=content.rows,
        encoded=len(encoded),
        cached=len(rows) - len(encoded),
        added=change.added,
        changed=change.changed,
        removed=change.removed,
        failed=list(draft.failed),
        columns=content.user_columns,
    )


def _purpose(store: Store, choice: Profile, name: str, source: Source, patterns: Patterns) -> str:
    """What makes a later embed the same one. A store that exists already says which encoder it has."""
    given = store.encoder if isinstance(store.encoder, str | None) else store.encoder.identity
    encoder = None if store.declaration() else (choice, None if store.loaded_encoder else given)
    return repr((name, source.location, patterns, encoder))


def _files_that_name_images(source: Source, rows: list[Row]) -> list[str]:
    """The table or shards in which ids must be looked up, since the ids are no paths."""
    if source.table:
        return [source.table]
    return sorted({row.file for row in rows if not row.id.startswith(row.file)})


def _check_readable(source: PathLike, rows: list[Row], failed: list[Failure], *, force: bool) -> None:
    if not rows or (len(failed) > len(rows) and not force):
        example = f", such as {failed[0].id}: {failed[0].reason}" if failed else ""
        remedy = "Fix them, leave them out with --exclude, or add --force." if rows else "Check the source."
        raise FeaturestoreError(
            f"{len(failed):,} of {len(failed) + len(rows):,} images in {source} can't be read{example}. "
            f"No version was made. {remedy}"
        )


def _extract(
    store: Store, source: Source, job: "jobs.Job", ray: str | None
) -> tuple[list[Row], list[Failure], set[bytes]]:
    memory = f"{source.location} {job.patterns if source.files and source.files[0].shard else ''}"
    known = seen.recall(memory, source.files) if store.declaration() else {}
    if known:
        recalled = list(chain.from_iterable(known.values()))
        lacking = store.cache("images").lacks(as_keys(row.key for row in recalled))
        if job.thumbnails:
            have = thumbnail_keys(store.records, job.dataset)
            lacking |= np.array([row.key not in have for row in recalled], bool)
        for at in np.flatnonzero(lacking):
            known.pop(recalled[at].file, None)
    rows, failed, encoded = list(chain.from_iterable(known.values())), list(source.failed), set()
    if files := [file for file in source.files if file.name not in known]:
        with progress_bar(None if files[0].shard else len(files), "images") as bar:
            if ray:
                result = jobs.extract_on_ray(store, files, job, address=ray, on_progress=bar.update)
            else:
                result = jobs.extract(store, files, job, on_progress=bar.update)
        rows, encoded = rows + result.rows, result.encoded
        failed += [failure for _, failure in result.failed]
        troubled = {file for file, _ in result.failed}
        seen.remember(memory, [file for file in source.files if file.name not in troubled], rows)
    rows.sort(key=lambda row: row.id)
    if len({row.id for row in rows}) < len(rows):
        id = Counter(row.id for row in rows).most_common(1)[0][0]
        raise FeaturestoreError(f"The source has several images with the id {id}. Make their ids distinct.")
    return rows, sorted(failed), encoded


def _text(cells: Sequence[str | None]) -> pa.Array:
    return pa.array(cells, pa.string())


def _as_arrays(columns: Columns) -> dict[str, pa.Array]:
    return {name: _text(cells) for name, cells in columns.items()}


def _overlaid(columns: Mapping[str, pa.Array], above: Mapping[str, pa.Array]) -> dict[str, pa.Array]:
    return {**columns, **{name: pc.coalesce(cells, columns.get(name, cells)) for name, cells in above.items()}}


def _given_columns(
    ids: list[str], source: Source, table: Table | None, layout: str | None, *, quiet: bool
) -> dict[str, pa.Array]:
    columns = _as_arrays(layout_columns(ids, layout, strict=True)) if layout else {}
    return _overlaid(
        columns, joined_columns(table, _text(ids), sources=lambda: [source.location], quiet=quiet) if table else {}
    )


@dataclass(frozen=True)
class _Columns:
    """What the user says of columns, and what the dataset had `before`."""

    table: Table | None
    layout: str | None
    no_labels: bool
    before: Content | None

    @property
    def kept_layout(self) -> str | None:
        remembered = self.before.layout if self.before else None
        if self.no_labels:
            return ""
        if self.table and "label" in self.table and not self.layout:
            return remembered or ""
        return self.layout or remembered


def _draft(source: Source, rows: list[Row], failed: list[Failure], asked: _Columns, prefix: str) -> Draft:
    ids, layout = [row.id for row in rows], asked.kept_layout
    brought = [source.columns[id] for id in ids] if source.columns else [row.columns for row in rows]
    names = set(chain.from_iterable(brought)) - ({"label"} if asked.no_labels else set())
    columns = {name: _text([cells.get(name) for cells in brought]) for name in names}
    columns = _overlaid(columns, _given_columns(ids, source, asked.table, asked.layout, quiet=False))
    if "key" in columns:
        columns["source_key"] = columns.pop("key")

    def defaults_of(paths: list[str], fewest: int = 1) -> Columns:
        if layout:
            return layout_columns([path.removeprefix(prefix) for path in paths], layout, strict=False)
        return folder_labels(paths, fewest=fewest) if layout is None and "label" not in columns else {}

    # Once a dataset is labelled by its folders, they go on naming the labels, even if only one is left.
    labelled = asked.before and "label" in asked.before.columns
    paths = [prefix + id for id in ids] if layout else [row.id.removeprefix(f"{row.file}/") for row in rows]
    keys = key_column(as_keys(row.key for row in rows))
    return Draft(
        "images",
        pa.table({"id": _text([prefix + id for id in ids]), "key": keys, **columns}),
        [Failure(prefix + failure.id, failure.reason) for failure in failed],
        defaults=_as_arrays(defaults_of(paths, 1 if labelled else 2)),
        defaults_of=defaults_of,
        dropped=("label",) if asked.no_labels else (),
        layout=layout,
    )
