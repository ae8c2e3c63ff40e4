"""Commands that ask when and why a model fails."""

from functools import partial
from typing import Annotated

from typer import Argument, Option, Typer

import featurestore as fs
from featurestore_cli import analysis_output as show
from featurestore_cli import options as o
from featurestore_cli.terminal import finish

app = Typer()
concepts_app = Typer(help="Build a concept file.", epilog="Example: featurestore concepts select --help")
app.add_typer(concepts_app, name="concepts")
ConceptsOut = Annotated[str, Option("--out", metavar="FILE", help="The concept file to write, .json or .yaml.")]
Count = Annotated[int, Option("-k", metavar="K", help="Concepts a class.")]


@app.command(
    epilog="Example: featurestore score features.zarr val --concepts concepts.json --review 5% --out review.csv"
)
def score(
    store: o.Store,
    name: o.Dataset,
    concepts: o.Concepts = None,
    predictions: o.Predictions = None,
    prompt: o.Prompt = None,
    label_map: o.LabelMap = None,
    k: Annotated[str | None, Option("-k", metavar="K", help="Concepts a class, or a sweep such as 5,10.")] = None,
    weighting: o.Weighting = None,
    setup: o.Setup = None,
    method: Annotated[
        list[str] | None,
        Option(
            metavar="NAME",
            help="model, adapted, consensus, orca-r, orca-b, or zeroshot, ensemble or descclip with -msp, -odin or "
            "-doctor. The first is the one for --out.",
        ),
    ] = None,
    where: o.Where = None,
    column: o.Column = None,
    threshold: Annotated[float | None, Option(metavar="T", help="Mark confidences below T for review.")] = None,
    review: Annotated[str | None, Option(metavar="SHARE", help="Mark the least confident share, such as 5%.")] = None,
    allow_seen: Annotated[bool, Option("--allow-seen", help="Also measure on images that chose the concepts.")] = False,
    despite_drift: Annotated[
        bool, Option("--despite-drift", help="Apply a calibrated threshold to images that have drifted.")
    ] = False,
    save: Annotated[str | None, Option(metavar="NAME", help="Save this set-up in the store.")] = None,
    out: o.Out = None,
    report: o.Report = None,
    images: o.Images = None,
    truth: o.Truth = None,
    predicted: o.Predicted = None,
    encoder: o.Encoder = None,
    json: o.Json = False,
) -> None:
    """Measure how well confidences find mistakes, and rank images for review."""
    result = fs.score(
        fs.Store(store, encoder=encoder),
        name,
        concepts=concepts,
        predictions=predictions,
        prompt=prompt,
        label_map=label_map,
        k=k,
        weighting=weighting,
        setup=setup,
        method=method,
        where=where,
        column=column,
        threshold=threshold,
        review=review,
        allow_seen=allow_seen,
        despite_drift=despite_drift,
        save=save,
        out=out,
        report=report,
        images=images,
        truth=truth,
        predicted=predicted,
    )
    finish(result, json, show.scores, save and f"the set-up {save}", out, report)


@app.command(epilog="Example: featurestore why features.zarr val cat/001.jpg --concepts concepts.json")
def why(
    store: o.Store,
    name: o.Dataset,
    id: Annotated[str, Argument(metavar="ID", help="The image's id.")],
    concepts: o.Concepts = None,
    prompt: o.Prompt = None,
    label_map: o.LabelMap = None,
    k: o.K = None,
    weighting: o.Weighting = None,
    setup: o.Setup = None,
    where: o.Where = None,
    column: o.Column = None,
    encoder: o.Encoder = None,
    json: o.Json = False,
) -> None:
    """Show one image's top classes and concepts."""
    result = fs.why(
        fs.Store(store, encoder=encoder),
        name,
        id,
        concepts=concepts,
        prompt=prompt,
        label_map=label_map,
        k=k,
        weighting=weighting,
        setup=setup,
        where=where,
        column=column,
    )
    finish(result, json, show.why)


@app.command(epilog="Example: featurestore calibrate features.zarr val --concepts concepts.json --risk 0.05")
def calibrate(
    store: o.Store,
    name: o.Dataset,
    risk: Annotated[str, Option(metavar="SHARE", help="The most error allowed among accepted images.")] = "0.05",
    concepts: o.Concepts = None,
    predictions: o.Predictions = None,
    prompt: o.Prompt = None,
    label_map: o.LabelMap = None,
    k: o.K = None,
    weighting: o.Weighting = None,
    setup: o.Setup = None,
    method: o.OneMethod = None,
    where: o.Where = None,
    column: o.Column = None,
    group: o.Group = None,
    save: Annotated[
        str | None,
        Option(metavar="NAME", help="The set-up's name. The default is NAME-calibrated, or NAME-model-calibrated."),
    ] = None,
    encoder: o.Encoder = None,
    json: o.Json = False,
) -> None:
    """Find a threshold that keeps the error among accepted images under a risk."""
    result = fs.calibrate(
        fs.Store(store, encoder=encoder),
        name,
        risk=risk,
        concepts=concepts,
        predictions=predictions,
        prompt=prompt,
        label_map=label_map,
        k=k,
        weighting=weighting,
        setup=setup,
        method=method,
        where=where,
        column=column,
        group=group,
        save=save,
    )
    finish(result, json, show.calibrated)


@app.command(epilog="Example: featurestore explain features.zarr val --predictions model.csv --report explain.html")
def explain(
    store: o.Store,
    name: o.Dataset,
    predictions: o.Predictions = None,
    concepts: o.Concepts = None,
    prompt: o.Prompt = None,
    label_map: o.LabelMap = None,
    k: o.K = None,
    weighting: o.Weighting = None,
    setup: o.Setup = None,
    sentences: o.Sentences = None,
    relevance: Annotated[str | None, Option(metavar="TABLE", help="id and sentence, to evaluate the methods.")] = None,
    method: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Also print the sentences of verified, tops, pdiff, setdiff or fpdiff; or none."),
    ] = None,
    by: o.By = None,
    group: o.Group = None,
    where: o.Where = None,
    column: o.Column = None,
    split: Annotated[
        str, Option(metavar="NAME", help="LBEE: what makes an image hard, confidence or performance.")
    ] = "confidence",
    margin: Annotated[
        float, Option(metavar="X", help="LBEE: the split's distance from the mean, in deviations.")
    ] = 0.2,
    clusters: Annotated[int, Option(metavar="N", help="LBEE: clusters in the hard set, and in the easy one.")] = 15,
    per_cluster: Annotated[int, Option(metavar="N", help="LBEE: sentences a cluster.")] = 3,
    pool: Annotated[int, Option(metavar="N", help="LBEE: nearest sentences that setdiff and fpdiff choose from.")] = 10,
    seed: o.Seed = 0,
    out: o.Out = None,
    report: o.Report = None,
    images: o.Images = None,
    truth: o.Truth = None,
    predicted: o.Predicted = None,
    encoder: o.Encoder = None,
    json: o.Json = False,
) -> None:
    """Find where a model fails, by columns, confusions, measures and sentences."""
    shows_methods = method or json or report or relevance
    result = fs.explain(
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
        relevance=relevance,
        method=method if shows_methods else "none",
        by=by,
        group=group,
        where=where,
        column=column,
        split=split,
        margin=margin,
        clusters=clusters,
        per_cluster=per_cluster,
        pool=pool,
        seed=seed,
        out=out,
        report=report,
        images=images,
        truth=truth,
        predicted=predicted,
    )
    finish(result, json, partial(show.explanations, methods=bool(method)), out, report)


@app.command(epilog="Example: featurestore cluster features.zarr val -k 15 --report clusters.html")
def cluster(
    store: o.Store,
    name: o.Dataset,
    k: Annotated[int, Option("-k", metavar="K", help="The number of clusters.")] = 15,
    seed: o.Seed = 0,
    sentences: o.Sentences = None,
    where: o.Where = None,
    column: o.Column = None,
    prototypes: Annotated[str | None, Option(metavar="FILE.npz", help="Match the images to saved prototypes.")] = None,
    save_prototypes: Annotated[str | None, Option(metavar="FILE.npz", help="Save the prototypes.")] = None,
    out: o.Out = None,
    report: o.Report = None,
    images: o.Images = None,
    encoder: o.Encoder = None,
    json: o.Json = False,
) -> None:
    """Group the images by k-means, with exemplars and nearest sentences."""
    result = fs.cluster(
        fs.Store(store, encoder=encoder),
        name,
        k=k,
        seed=seed,
        sentences=sentences,
        where=where,
        column=column,
        prototypes=prototypes,
        save_prototypes=save_prototypes,
        out=out,
        report=report,
        images=images,
    )
    finish(result, json, show.clusters, save_prototypes, out, report)


@app.command(epilog='Example: featurestore search features.zarr val "a foggy street" -k 5')
def search(
    store: o.Store,
    name: o.Dataset,
    text: Annotated[str | None, Argument(metavar="TEXT", help="What to look for.")] = None,
    image: Annotated[str | None, Option(metavar="FILE", help="Look for images like this file.")] = None,
    id: Annotated[
        list[str] | None, Option("--id", metavar="ID", help="Look for images like this one. It may be repeated.")
    ] = None,
    ids: Annotated[str | None, Option("--ids", metavar="TABLE", help="Look for images like any in this table.")] = None,
    from_dataset: Annotated[
        str | None, Option("--from", metavar="NAME", help="The dataset that has those ids. The default is this one.")
    ] = None,
    k: Annotated[int, Option("-k", metavar="K", help="The number of hits.")] = 10,
    where: o.Where = None,
    column: o.Column = None,
    out: o.Out = None,
    report: o.Report = None,
    images: o.Images = None,
    encoder: o.Encoder = None,
    json: o.Json = False,
) -> None:
    """Find the images nearest to a text, an image or some ids."""
    result = fs.search(
        fs.Store(store, encoder=encoder),
        name,
        text,
        image=image,
        id=id,
        ids=ids,
        from_dataset=from_dataset,
        k=k,
        where=where,
        column=column,
        out=out,
        report=report,
        images=images,
    )
    finish(result, json, show.hits, out, report)


@concepts_app.command(
    epilog="Example: featurestore concepts select features.zarr train --concepts pool.json --out concepts.json"
)
def select(
    store: o.Store,
    name: o.Dataset,
    concepts: Annotated[str, Option("--concepts", "--pool", metavar="FILE", help="The pool: a large concept file.")],
    out: ConceptsOut,
    k: Count = 10,
    prompt: o.Prompt = None,
    label_map: o.LabelMap = None,
    where: o.Where = None,
    column: o.Column = None,
    holdout: Annotated[str, Option(metavar="SHARE", help="Spare this share of the images for `score`.")] = "0",
    encoder: o.Encoder = None,
    json: o.Json = False,
) -> None:
    """Choose from a pool the concepts that best fit each class's images."""
    result = fs.select_concepts(
        fs.Store(store, encoder=encoder),
        name,
        concepts=concepts,
        k=k,
        prompt=prompt,
        label_map=label_map,
        where=where,
        column=column,
        holdout=holdout,
        out=out,
    )
    finish(result, json, show.concepts, out)


@concepts_app.command(
    epilog="Example: featurestore concepts generate classes.txt --endpoint http://localhost:8080/v1 "
    "--llm my-model --out pool.json"
)
def generate(
    classes: Annotated[str, Argument(metavar="CLASSES", help="A file with one class name a line, or a concept file.")],
    endpoint: Annotated[
        str, Option(metavar="URL", help="An OpenAI-compatible API. Put its key in FEATURESTORE_LLM_KEY.")
    ],
    llm: Annotated[str, Option("--llm", "--model", metavar="MODEL", help="The language model's name there.")],
    out: ConceptsOut,
    k: Count = 10,
    domain: Annotated[
        str, Option(metavar="TEXT", help='What the images are, such as "a satellite image".')
    ] = "a photo",
    json: o.Json = False,
) -> None:
    """Ask a language model for each class's concepts."""
    result = fs.generate_concepts(classes, endpoint=endpoint, llm=llm, k=k, domain=domain, out=out)
    finish(result, json, show.concepts, out)
