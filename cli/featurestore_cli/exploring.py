"""The command that opens the explorer."""

from typing import Annotated

from typer import Argument, Option, Typer

import featurestore as fs
from featurestore_cli import options as o
from featurestore_cli.terminal import announce

app = Typer()


@app.command(epilog="Example: featurestore explore features.zarr val --predictions model.csv")
def explore(
    store: o.Store,
    name: Annotated[
        str | None, Argument(metavar="NAME", help="A dataset, or NAME@VERSION. The default is the store's only one.")
    ] = None,
    predictions: o.Predictions = None,
    concepts: o.Concepts = None,
    prompt: o.Prompt = None,
    label_map: o.LabelMap = None,
    k: o.K = None,
    weighting: o.Weighting = None,
    setup: o.Setup = None,
    sentences: o.Sentences = None,
    by: o.By = None,
    group: o.Group = None,
    where: o.Where = None,
    column: o.Column = None,
    images: o.Images = None,
    truth: o.Truth = None,
    predicted: o.Predicted = None,
    port: Annotated[
        int | None, Option(metavar="N", min=0, max=65535, help="The default is 8765 if it is free. 0 takes any.")
    ] = None,
    no_browser: Annotated[bool, Option("--no-browser", help="Only print the address.")] = False,
    encoder: o.Encoder = None,
    json: o.Json = False,
) -> None:
    """Look through the findings and images in a browser."""
    fs.explore(
        fs.Store(store, encoder=encoder),
        name,
        predictions=predictions,
        concepts=concepts,
        prompt=prompt,
        label_map=label_map,
        k=k,
        weighting=weighting,
        setup=setup,
        sentences=sentences,
        by=by,
        group=group,
        where=where,
        column=column,
        images=images,
        truth=truth,
        predicted=predicted,
        port=port,
        browser=not no_browser,
        on_ready=lambda url: announce(url, json, f"The explorer is at {url}\nCtrl-C stops it."),
    )
