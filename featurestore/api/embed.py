"""`embed`: images into the cache, and a dataset version that lists them."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from featurestore.api.embed_text import dataset_sentences
from featurestore.encoding import Choice, NoEncoderError, check_model, jobs, text_vectors
from featurestore.errors import FeaturestoreError, UsageError
from featurestore.files import seen
from featurestore.files.ids import joined_columns
from featurestore.files.layout import compile_layout, folder_labels, layout_columns
from featurestore.files.seen import Row
from featurestore.files.sources import Patterns, Source, find_images
from featurestore.files.tables import Table, TableLike, read_table
from featurestore.files.text import PathLike
from featurestore.progress import progress_bar
from featurestore.results import Result
from featurestore.store import pictures
from featurestore.store.datasets import load
from featurestore.store.keys import as_keys
from featurestore.store.publishing import Draft, followed, publish
from featurestore.store.records import check_name
from featurestore.store.rows import key_column
from featurestore.store.store import Store, StoreLike, as_store
from featurestore.store.versions import Failure

log = logging.getLogger(__name__)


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


def embed(
    store: StoreLike,
    source: PathLike,
    *,
    name: str,
    model: str | None = None,
    precision: str | None = None,
    resize: str | None = None,
    labels: TableLike | None = None,
    layout: str | None = None,
    no_labels: bool = False,
    include: Sequence[str] = (),
    exclude: Sequence[str] = (),
    append: bool = False,
    thumbnails: bool = False,
    force: bool = False,
    ray: str | None = None,
) -> Embedded:
    """Make the dataset equal to its source, or with `append` add to it. Only what the cache lacks is encoded."""
    store, choice = as_store(store, new=True), Choice(model, precision, resize)
    check_name(name, "dataset")
    if no_labels and (labels is not None or layout):
        raise UsageError("--no-labels can't go with --labels or --layout. Leave one out.")
    if layout:
        compile_layout(layout)
    store.check_vacant()
    patterns = Patterns(*([value] if isinstance(value, str) else tuple(value) for value in (include, exclude)))
    found = find_images(source, patterns)
    table = None if labels is None else read_table(labels)
    if found.files and not found.files[0].shard:  # A mistake in these should show before hours of encoding.
        _given_columns([file.name for file in found.files], table, layout, quiet=True)

    with store.writing():
        check_model(store, choice)
        current = followed(store, name, "images", append=append).current()
        job = jobs("extraction").Job(name, choice, patterns, thumbnails)
        rows, failed, encoded = _extract(store, found, job, ray)
        if not rows or (len(failed) > len(rows) and not force):
            example = f", such as {failed[0].id}: {failed[0].reason}" if failed else ""
            remedy = "Fix them, leave them out with --exclude, or add --force." if rows else "Check the source."
            raise FeaturestoreError(
                f"{len(failed):,} of {len(failed) + len(rows):,} images in {source} can't be read{example}. "
                f"No version was made. {remedy}"
            )
        if no_labels or (table and "label" in table and not layout):
            kept_layout = "" if no_labels or not current else current.content.layout or ""
        else:
            kept_layout = layout or (current.content.layout if current else None)  # type: ignore[assignment]
        labelled = bool(current and "label" in current.content.columns)
        draft = _draft(found, rows, failed, table, layout, kept_layout, no_labels=no_labels, labelled=labelled)
        change = publish(store, name, draft, append=append, force=force)
        if append and current and change.changed and found.location not in pictures.sources(store.records, name):
            log.warning(
                "%d images had the ids of earlier ones from another source, and replaced them. To keep both, undo "
                "this with `featurestore settle STORE %s`, and embed a folder above the two.",
                *(change.changed, current.reference),
            )
        pictures.note_source(store.records, name, found.location)
        _cache_sentences(store, change.version.reference)
    content = change.version.content
    return Embedded(
        name=name,
        version=change.version.id,
        rows=content.rows,
        encoded=encoded,
        cached=len(rows) - encoded,
        added=change.added,
        changed=change.changed,
        removed=change.removed,
        failed=failed,
        columns=content.columns,
    )


def _extract(store: Store, source: Source, job: Any, ray: str | None) -> tuple[list[Row], list[Failure], int]:
    memory = f"{source.location} {job.patterns if source.files and source.files[0].shard else ''}"
    known = seen.recall(memory, source.files) if store.declaration() else {}
    if known:
        recalled = list(chain.from_iterable(known.values()))
        lacking = store.cache("images").lacks(as_keys(row.key for row in recalled))
        if job.thumbnails:
            have = pictures.thumbnail_keys(store.records, job.dataset)
            lacking |= np.array([row.key not in have for row in recalled], bool)
        for at in np.flatnonzero(lacking):
            known.pop(recalled[at].file, None)
    rows, failed, encoded = list(chain.from_iterable(known.values())), list(source.failed), 0
    if files := [file for file in source.files if file.name not in known]:
        with progress_bar(None if files[0].shard else len(files), "images") as bar:
            if ray:
                result = jobs("ray_extraction").extract(store, files, job, address=ray, on_progress=bar.update)
            else:
                result = jobs("extraction").extract(store, files, job, on_progress=bar.update)
        rows, encoded = rows + result.rows, len(result.encoded)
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


def _given_columns(ids: list[str], table: Table | None, layout: str | None, *, quiet: bool) -> dict[str, pa.Array]:
    columns = {n: _text(cells) for n, cells in layout_columns(ids, layout, strict=True).items()} if layout else {}
    return columns | (joined_columns(table, _text(ids), quiet=quiet) if table else {})


def _draft(
    source: Source,
    rows: list[Row],
    failed: list[Failure],
    table: Table | None,
    layout: str | None,
    kept_layout: str | None,
    *,
    no_labels: bool,
    labelled: bool,
) -> Draft:
    """Once a dataset is `labelled` by its folders, they go on naming the labels, even if only one is left."""
    ids = [row.id for row in rows]
    brought = [source.columns[id] for id in ids] if source.columns else [row.columns for row in rows]
    names = set(chain.from_iterable(brought)) - ({"label"} if no_labels else set())
    columns = {name: _text([cells.get(name) for cells in brought]) for name in names}
    columns |= _given_columns(ids, table, layout, quiet=False)
    if "key" in columns:
        columns["source_key"] = columns.pop("key")
    if kept_layout is not None:
        defaults = layout_columns(ids, kept_layout, strict=False) if kept_layout else {}
    elif "label" in columns:
        defaults = {}
    else:  # The name of a shard is no folder.
        defaults = folder_labels([row.id.removeprefix(f"{row.file}/") for row in rows], fewest=1 if labelled else 2)
    return Draft(
        "images",
        pa.table({"id": _text(ids), "key": key_column(as_keys(row.key for row in rows)), **columns}),
        failed,
        defaults={name: _text(cells) for name, cells in defaults.items()},
        dropped=("label",) if no_labels else (),
        layout=kept_layout,
    )


def _cache_sentences(store: Store, reference: str) -> None:
    """So that a first `explain` needs no torch."""
    try:
        text_vectors(store, dataset_sentences(load(store, reference)))
    except NoEncoderError:
        log.warning("The sentences for the new labels are not cached, since this install has no torch.")
