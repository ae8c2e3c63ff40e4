"""`embed`: images into the cache, and a dataset version that lists them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, count

import numpy as np

from featurestore import jobs
from featurestore.encoders.identity import Profile
from featurestore.errors import FeaturestoreError, UsageError, listing
from featurestore.images import seen
from featurestore.images.failures import Failure
from featurestore.images.layout import compile_layout
from featurestore.images.objects import with_objects
from featurestore.images.scaling import NumbersLike, Reading
from featurestore.images.seen import Row
from featurestore.images.sources import Patterns, Source, find_images
from featurestore.keys import as_keys
from featurestore.notices import notice, with_notices
from featurestore.plumbing.progress import progress_bar
from featurestore.plumbing.text import PathLike
from featurestore.results import Result
from featurestore.store.cache import LackingError
from featurestore.store.compaction import keep_only
from featurestore.store.drafting import Drafter
from featurestore.store.encoder_choice import check_model
from featurestore.store.history import Version
from featurestore.store.origins import Origin, note_origin
from featurestore.store.publishing import Policy, followed, publish, readable_rows
from featurestore.store.records import check_name
from featurestore.store.rows import keys_of, readings_in
from featurestore.store.stock import Stock
from featurestore.store.store import Store, StoreLike, as_store
from featurestore.tables.boxes import read_true_boxes
from featurestore.tables.reader import TableLike, read_table
from featurestore.tables.roles import ColumnsLike, Roles
from featurestore.view.sentences import cache_sentences
from featurestore.view.view import open_view

_ATTEMPTS = 3


@dataclass(frozen=True)
class Embedded(Result):
    """`rows` counts the dataset. `encoded` and `cached` count the source's images; a copy counts as cached.

    `labels` has the number of rows with each label.
    """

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
    labels: dict[str, int]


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
    boxes: PathLike | None = None,
    classes: PathLike | None = None,
    range: NumbersLike = None,
    bands: NumbersLike = None,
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
    if classes is not None and boxes is None:
        raise UsageError("--classes names the classes of --boxes. Give that too.")
    _check_spelling(layout, range, bands)
    store.check_vacant()
    patterns = Patterns(_globs(include), _globs(exclude))
    before_listing = store.versions.history(name)
    roles = Roles.of(column)
    found = find_images(source, patterns, roles if labels is None else roles.optional)
    objects = None
    if boxes is not None:
        found, objects = with_objects(found, read_true_boxes(boxes, classes=classes))
    table = None if labels is None else read_table(labels, roles=roles)
    drafter = Drafter(source=found, objects=objects, labels=table, layout=layout, no_labels=no_labels, prefix=id_prefix)
    drafter.check()

    with store.writing(resumes=_purpose(store, choice, name, found, patterns)):
        check_model(store, choice)
        started = followed(store, name, "images", append=append)
        if not before_listing.forked:
            started = before_listing
        current = started.current()
        _check_same_kind_of_rows(current, boxes=boxes is not None, force=force and not append)
        job = jobs.Job(name, choice, patterns, thumbnails, Reading.chosen(range, bands, _readings(store, current)))
        encoded: set[bytes] = set()
        for attempt in count(1):
            rows, failed, fresh = _extract(store, found, job, ray)
            encoded |= fresh
            _check_readable(source, rows, failed, force=force)
            draft = drafter.draft(rows, failed, current.content if current else None)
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
            image_column=roles.headings.get("image"),
        )
        note_origin(store.records, name, origin, keys_of(draft.rows))
        # A broken-off run may have staged pictures that the source has since lost.
        keep_only(store.cache("images"), keys_of(draft.rows), markers=store.objects.staged("markers/images/"))
        view = open_view(store, change.version.reference)
        cache_sentences(view)
    _note_scales(rows)
    content = change.version.content
    return Embedded(
        name=name,
        version=change.version.id,
        rows=content.rows,
        encoded=len(encoded),
        cached=len(draft.rows) - len(encoded),
        added=change.added,
        changed=change.changed,
        removed=change.removed,
        failed=list(draft.failed),
        columns=content.user_columns,
        labels=view.labels.counts(),
    )


def _check_spelling(layout: str | None, range: NumbersLike, bands: NumbersLike) -> None:
    """These are used only after the source is listed, which can take minutes."""
    if layout:
        compile_layout(layout)
    Reading.chosen(range, bands)


def _globs(given: Sequence[str]) -> Sequence[str]:
    return [given] if isinstance(given, str) else tuple(given)


def _check_same_kind_of_rows(current: Version | None, *, boxes: bool, force: bool) -> None:
    if current and current.content.rows and ("BOX" in current.content.columns) != boxes and not force:
        has, remedy = ("whole images", "Give the objects") if boxes else ("objects", "Add --boxes, or give the images")
        raise FeaturestoreError(f"Dataset {current.dataset} has a row for each of its {has}. {remedy} another --name.")


def _readings(store: Store, current: Version | None) -> list[Reading]:
    if not current or "DECODING" not in current.content.columns:
        return []
    return readings_in(readable_rows(store, current))


def _note_scales(rows: list[Row]) -> None:
    readings = [Reading.parse(text) for text in {row.decoding for row in rows}]
    scales = sorted({reading.scale for reading in readings if reading.scale})
    if scales:
        listed = listing((f"{low:g} to {high:g}" for low, high in scales), 3)
        notice(f"Deep images each have their own scale ({listed}). --range LOW,HIGH sets one for the whole dataset.")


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


def _finished_files(store: Store, source: Source, job: "jobs.Job", memory: str) -> dict[str, list[Row]]:
    """The rows of the files that this machine has read before, and of which the store lacks nothing."""
    known = seen.recall(memory, source.files) if store.declaration() else {}
    if not known:
        return known
    wanted = [
        (file.name, key)
        for file in source.files
        for row in known.get(file.name, ())
        for key in row.vector_keys(file.boxes)
    ]
    lacks = Stock(store, job.dataset, thumbnails=job.thumbnails).lacks(as_keys(key for _, key in wanted))
    for at in np.flatnonzero(lacks.anything):
        known.pop(wanted[at][0], None)
    return known


def _extract(
    store: Store, source: Source, job: "jobs.Job", ray: str | None
) -> tuple[list[Row], list[Failure], set[bytes]]:
    shard = source.files[0] if source.files and source.files[0].shard else None
    memory = repr((source.location, str(job.reading), shard and (job.patterns, shard.image_column)))
    known = _finished_files(store, source, job, memory)
    rows, failed, encoded = list(chain.from_iterable(known.values())), list(source.failed), set()
    files = [file for file in source.files if file.name not in known]
    if files:
        with progress_bar(None if shard else sum(len(file.boxes) or 1 for file in files), "images") as bar:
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
