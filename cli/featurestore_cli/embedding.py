"""Commands that put vectors into a store, or take them out."""

from pathlib import Path
from shlex import quote
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

import featurestore as fs
from featurestore_cli import analysis_output
from featurestore_cli import options as o
from featurestore_cli.terminal import finish, say, say_some

if TYPE_CHECKING:
    from featurestore.api.annotate import Annotated as AnnotatedRows
    from featurestore.api.embed import Embedded
    from featurestore.api.import_vectors import Imported
    from featurestore.demonstration import Demo

app = Typer()
_LABELS_SHOWN = 12


def _show_change(result: "Embedded | Imported") -> None:
    changes = f"{result.added:,} added, {result.changed:,} changed, {result.removed:,} removed"
    say(f"{result.name}@{result.version} has {result.rows:,} rows ({changes}).")


def _show_embedded(result: "Embedded") -> None:
    _show_change(result)
    say(
        f"Encoded {result.encoded:,} images; {result.cached:,} were cached. "
        f"Columns: {', '.join(result.columns) or 'none'}."
    )
    if result.labels:
        labels = [f"{name} ({rows:,})" for name, rows in result.labels.items()]
        more = f", and {len(labels) - _LABELS_SHOWN:,} more" if len(labels) > _LABELS_SHOWN else ""
        say(f"Labels: {', '.join(labels[:_LABELS_SHOWN])}{more}.")
    if result.failed:
        say(f"{len(result.failed):,} could not be read:")
        say_some([f"{failure.id}: {failure.reason}" for failure in result.failed])


def _show_annotated(result: "AnnotatedRows") -> None:
    columns = f" The table set {', '.join(result.columns)}." if result.columns else ""
    say(f"{result.name}@{result.version}: {result.changed:,} rows changed.{columns}")


def _show_demo(result: "Demo") -> None:
    _show_embedded(result.embed)
    say()
    analysis_output.scores(result.score)
    say()
    analysis_output.findings(result.explain)
    say()
    say("For your own images, with a subfolder for each class if you have labels:")
    say("  featurestore embed features.zarr my-photos --name mine")
    say("  featurestore explain features.zarr mine --predictions my-model.csv --report explain.html")
    say("  featurestore score features.zarr mine --concepts concepts.json --review 5% --out review.csv")
    say(f"{result.folder} has examples of both files: predictions.csv and concepts.json.")
    say()
    say(f"The demo's reports are {' and '.join(map(quote, result.reports))}.")
    say("To look through its findings and images in a browser, run:")
    concepts = str(Path(result.folder, "concepts.json"))
    say(f"  featurestore explore {quote(result.store)} photos --concepts {quote(concepts)}")


@app.command(epilog="Example: featurestore demo")
def demo(
    folder: Annotated[str, Argument(metavar="DIR", help="Where to put it.")] = "featurestore-demo",
    device: o.Device = None,
    json: o.Json = False,
) -> None:
    """Do the whole job on sample photos."""
    finish(fs.demo(folder, device=device), json, _show_demo)


@app.command(epilog="Example: featurestore embed features.zarr photos --name val")
def embed(
    store: o.Store,
    source: Annotated[
        str, Argument(metavar="SOURCE", help="A folder, tar or Parquet shards, a table of paths or s3://.")
    ],
    name: o.NewName,
    model: o.Model = None,
    precision: o.Precision = None,
    resize: o.Resize = None,
    device: o.Device = None,
    labels: o.Labels = None,
    column: o.Column = None,
    boxes: Annotated[
        str | None, Option(metavar="TRUTH", help="A row for each object in this COCO file or YOLO folder.")
    ] = None,
    classes: o.Classes = None,
    range: Annotated[
        str | None, Option(metavar="LOW,HIGH", help="Black and white in images with more than 8 bits, or auto.")
    ] = None,
    bands: Annotated[
        str | None, Option(metavar="R,G,B", help="A TIFF's bands, counted from 1: three, one, or auto.")
    ] = None,
    layout: Annotated[
        str | None, Option(metavar="PATTERN", help='Columns from the path, as "{domain}/{label}".')
    ] = None,
    no_labels: Annotated[
        bool, Option("--no-labels", help="Drop the labels, and take none from folders until --layout.")
    ] = False,
    include: Annotated[list[str] | None, Option(metavar="GLOB", help="Only the images that match.")] = None,
    exclude: Annotated[list[str] | None, Option(metavar="GLOB", help="Not the images that match.")] = None,
    append: o.Append = False,
    id_prefix: o.IdPrefix = "",
    keep_labels: o.KeepLabels = False,
    thumbnails: Annotated[bool, Option("--thumbnails", help="Also store small pictures, for reports.")] = False,
    force: o.Force = False,
    ray: Annotated[str | None, Option(metavar="ADDRESS", help="Run on a Ray cluster, or on `local`.")] = None,
    encoder: o.Encoder = None,
    json: o.Json = False,
) -> None:
    """Encode the images that the cache lacks, and publish a dataset version.

    A new store uses ViT-B-32/openai unless --model says otherwise.
    """
    result = fs.embed(
        fs.Store(store, encoder=encoder, device=device),
        source,
        name=name,
        model=model,
        precision=precision,
        resize=resize,
        labels=labels,
        column=column,
        boxes=boxes,
        classes=classes,
        range=range,
        bands=bands,
        layout=layout,
        no_labels=no_labels,
        include=include or (),
        exclude=exclude or (),
        append=append,
        id_prefix=id_prefix,
        keep_labels=keep_labels,
        thumbnails=thumbnails,
        force=force,
        ray=ray,
    )
    finish(result, json, _show_embedded)


@app.command(epilog="Example: featurestore embed-text features.zarr --concepts concepts.json")
def embed_text(
    store: o.Store,
    name: Annotated[str | None, Argument(metavar="NAME", help="Also cache this dataset's built-in sentences.")] = None,
    concepts: o.Concepts = None,
    prompt: o.Prompt = None,
    setup: o.Setup = None,
    sentences: o.Sentences = None,
    predictions: o.Predictions = None,
    column: o.Column = None,
    text: Annotated[list[str] | None, Option("--text", metavar="TEXT", help="A text to search for later.")] = None,
    k: Annotated[str | None, Option("-k", metavar="K", help="Has no effect: the texts for every K are cached.")] = None,
    label_map: Annotated[str | None, Option(metavar="FILE", help="Has no effect: a label map needs no texts.")] = None,
    model: o.Model = None,
    precision: o.Precision = None,
    resize: o.Resize = None,
    device: o.Device = None,
    encoder: o.Encoder = None,
    json: o.Json = False,
) -> None:
    """Cache texts, so that later analyses need no model."""
    result = fs.embed_text(
        fs.Store(store, encoder=encoder, device=device),
        name,
        concepts=concepts,
        prompt=prompt,
        setup=setup,
        sentences=sentences,
        predictions=predictions,
        column=column,
        texts=text or (),
        model=model,
        precision=precision,
        resize=resize,
    )
    finish(result, json, lambda r: say(f"Encoded {r.encoded:,} texts; {r.cached:,} were cached."))


@app.command(
    "import", epilog="Example: featurestore import features.zarr vectors.npz --name val --model ViT-B-32/openai"
)
def import_vectors(
    store: o.Store,
    file: Annotated[str, Argument(metavar="FILE", help=".npz, .npy, .h5, .zarr, .parquet or a clip-retrieval folder.")],
    name: o.NewName,
    model: o.Model = None,
    precision: o.Precision = None,
    resize: o.Resize = None,
    ids: Annotated[str | None, Option(metavar="FILE", help="One id a line, for a file that has none.")] = None,
    labels: o.Labels = None,
    column: o.Column = None,
    append: o.Append = False,
    id_prefix: o.IdPrefix = "",
    keep_labels: o.KeepLabels = False,
    force: o.Force = False,
    json: o.Json = False,
) -> None:
    """Bring in vectors that you already have."""
    result = fs.import_vectors(
        store,
        file,
        name=name,
        model=model,
        precision=precision,
        resize=resize,
        ids=ids,
        labels=labels,
        column=column,
        append=append,
        id_prefix=id_prefix,
        keep_labels=keep_labels,
        force=force,
    )
    finish(result, json, _show_change)


@app.command(epilog="Example: featurestore annotate features.zarr val fixed-labels.csv")
def annotate(
    store: o.Store,
    name: Annotated[str, Argument(metavar="NAME", help="A dataset.")],
    table: Annotated[
        str, Argument(metavar="TABLE", help="id, and the columns to set. A blank cell blanks the stored one.")
    ],
    column: o.Column = None,
    json: o.Json = False,
) -> None:
    """Set labels or other columns, as a new version. It needs no images."""
    result = fs.annotate(store, name, table, column=column)
    finish(result, json, _show_annotated)


@app.command(epilog="Example: featurestore export features.zarr val vectors.npz")
def export(
    store: o.Store,
    name: o.Dataset,
    out: Annotated[str, Argument(metavar="OUT", help="An .npz, .h5, .zarr or .parquet file.")],
    where: o.Where = None,
    column: o.Column = None,
    json: o.Json = False,
) -> None:
    """Write ids, vectors and columns in row order."""
    result = fs.export(store, name, out, where=where, column=column)
    finish(result, json, lambda r: say(f"Wrote {r.rows:,} rows to {r.out}"))
