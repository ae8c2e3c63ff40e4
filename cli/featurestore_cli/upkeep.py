"""Commands that look after a store and share it."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option, Typer

import featurestore as fs
from featurestore_cli import options as o
from featurestore_cli.terminal import announce, finish, say, say_some, table

if TYPE_CHECKING:
    from featurestore.api.history import VersionList
    from featurestore.api.info import Info
    from featurestore.api.upkeep import Compacted, StoreCheck
    from featurestore.store.syncing import Synced
    from featurestore.store.verification import Problem

app = Typer()
_PROBLEMS_SHOWN = 100


def _show_info(result: "Info") -> None:
    state = f"resize {result.encoder.preprocessing.resize}" if result.encoder else "declared, not yet loaded"
    say(f"{result.store}: format {result.format}")
    say(f"Encoder: {result.model}, {result.precision} precision, width {result.width}, {state}")
    caches = (f"{own.vectors:,} {kind} in {own.segments:,} segments" for kind, own in result.cache.items())
    say(f"Cache: {', '.join(caches)}")
    say(f"Set-ups: {', '.join(result.setups) or 'none'}")
    for dataset in result.datasets:
        say()
        kind = "imported vectors" if dataset.imported else "images"
        say(f"{dataset.name}@{dataset.version}: {dataset.rows:,} {kind}, {dataset.created:%Y-%m-%d %H:%M} UTC")
        say(f"  Columns: {', '.join(dataset.columns) or 'none'}")
        if dataset.conflict:
            say("  In conflict with another version. Choose one with `featurestore settle`.")
        if index := dataset.index:
            texts = f", {index.text_recall:.3f} for texts" if index.text_recall else ""
            say(f"  Index: {index.kind}, recall@10 {index.recall:.3f}{texts}")
        say_some([f"Failed: {failure.id}: {failure.reason}" for failure in dataset.failed])


def _show_versions(result: "VersionList") -> None:
    rows = (
        [
            f"{result.name}@{v.version}",
            f"{v.created:%Y-%m-%d %H:%M}",
            " ".join(v.parents),
            "newest" if v.newest else v.absent or "",
            "removed" if v.removed else v.rows,
        ]
        for v in result.versions
    )
    table(["version", "made (UTC)", "parents", "", "rows"], rows, words=4)


def _show_problems(heading: str, problems: "list[Problem]") -> None:
    if problems:
        say(heading)
        say_some([f"{one.path} {one.problem}" for one in problems], _PROBLEMS_SHOWN)


def _show_verified(result: "StoreCheck", *, mend: bool) -> None:
    _show_problems("Mended or set aside:", result.mended)
    _show_problems("Lost, unless a sync from a copy brings it back:", result.lost)
    _show_problems("Still damaged:" if mend else "Damaged:", result.problems)
    if result.ok:
        say("The store is whole.")
    elif result.problems:
        first = "Run" if mend else "Run `featurestore verify STORE --mend`, and then"
        say(f"{first} the embed, import or sync that made the data again.")


def _show_compacted(result: "Compacted") -> None:
    merged, pruned = ("Would merge", "prune") if result.dry_run else ("Merged", "pruned")
    say(
        f"{merged} {result.merged_segments:,} segments, "
        f"and {pruned} {result.pruned_vectors:,} vectors and {result.pruned_objects:,} other objects."
    )


def _show_synced(result: "Synced") -> None:
    say(f"Copied {result.vectors:,} image vectors, {result.texts:,} texts and {result.versions:,} versions.")


@app.command(epilog="Example: featurestore info features.zarr")
def info(
    store: o.Store,
    name: Annotated[str | None, Argument(metavar="NAME", help="Only this dataset or version.")] = None,
    json: o.Json = False,
) -> None:
    """Show a store's encoder, datasets, failed files and set-ups."""
    finish(fs.info(store, name), json, _show_info)


@app.command(epilog="Example: featurestore versions features.zarr val")
def versions(store: o.Store, name: o.Dataset, json: o.Json = False) -> None:
    """List a dataset's versions."""
    finish(fs.versions(store, name), json, _show_versions)


@app.command(epilog="Example: featurestore remove features.zarr old-val")
def remove(store: o.Store, name: o.Dataset, json: o.Json = False) -> None:
    """Remove a dataset. Its data stays until `compact --prune`."""
    finish(fs.remove(store, name), json, lambda r: say(f"Removed {r.name}."))


@app.command(epilog="Example: featurestore settle features.zarr val@3fa91c")
def settle(
    store: o.Store,
    name: Annotated[str, Argument(metavar="NAME@VERSION", help="The version to keep.")],
    json: o.Json = False,
) -> None:
    """Make a version the newest: end a conflict, or undo a change."""
    finish(fs.settle(store, name), json, lambda r: say(f"{r.name} is now {r.name}@{r.version}, with {r.rows:,} rows."))


@app.command(epilog="Example: featurestore verify features.zarr")
def verify(
    store: o.Store,
    mend: Annotated[
        bool, Option("--mend", help="Repair damage, or set it aside so that embed or sync can fill the gap.")
    ] = False,
    json: o.Json = False,
) -> None:
    """Read everything, and name what is missing, altered or misplaced."""
    result = fs.verify(store, mend=mend)
    finish(result, json, lambda verified: _show_verified(verified, mend=mend))
    if not result.ok:
        raise Exit(1)


@app.command(epilog="Example: featurestore compact features.zarr --prune --dry-run")
def compact(
    store: o.Store,
    prune: Annotated[bool, Option("--prune", help="Also delete what no version needs. Texts stay.")] = False,
    grace: Annotated[
        str, Option(metavar="TIME", help="Prune nothing that reached the store, or was removed from it, more recently.")
    ] = "7d",
    quarantine: Annotated[
        bool, Option("--quarantine", help="Also give up what --mend set aside, and the data kept for its sake.")
    ] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Only count.")] = False,
    json: o.Json = False,
) -> None:
    """Merge small segments."""
    finish(fs.compact(store, prune=prune, grace=grace, quarantine=quarantine, dry_run=dry_run), json, _show_compacted)


@app.command(epilog="Example: featurestore sync features.zarr s3://team/features val")
def sync(
    source: Annotated[str, Argument(metavar="FROM", help="The store to copy from.")],
    target: Annotated[str, Argument(metavar="TO", help="The store to copy to, which may be new.")],
    names: Annotated[list[str] | None, Argument(metavar="NAME", help="Only these datasets.")] = None,
    name: Annotated[list[str] | None, Option("--name", metavar="NAME", help="The same as a NAME.")] = None,
    history: Annotated[
        bool, Option("--history", help="With names, also copy earlier versions that have since-removed rows.")
    ] = False,
    json: o.Json = False,
) -> None:
    """Copy what one store has and another lacks."""
    finish(fs.sync(source, target, [*(names or ()), *(name or ())], history=history), json, _show_synced)


@app.command(epilog="Example: featurestore serve features.zarr --port 8000")
def serve(
    store: o.Store,
    port: Annotated[int, Option(metavar="N", min=0, max=65535, help="0 takes any free port.")] = 8000,
    host: Annotated[
        str, Option(metavar="ADDRESS", help="Any but loopback needs a token in FEATURESTORE_TOKEN.")
    ] = "127.0.0.1",
    read_only: Annotated[bool, Option("--read-only", help="Never write to the store.")] = False,
    device: o.Device = None,
    json: o.Json = False,
) -> None:
    """Share a store and its encoder over HTTP."""

    def on_ready(url: str) -> None:
        announce(url, json, f"Serving at {url}; the API is described at {url}/docs")

    fs.serve(fs.Store(store, device=device), host=host, port=port, read_only=read_only, on_ready=on_ready)
