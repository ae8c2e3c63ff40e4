"""Whether `explain`'s findings are true, and how often it finds anything where there is nothing."""

import csv
import json
import logging

import featurestore as fs
import planting
from workspace import header, row


def _truths(made):
    """For each sentence of a planted benchmark, the ids that it is true of."""
    truths = {}
    if (made.folder / "relevance.csv").exists():
        with (made.folder / "relevance.csv").open(newline="") as stream:
            for entry in csv.DictReader(stream):
                truths.setdefault(entry["sentence"], set()).add(entry["id"])
    return truths


def _by_label(store, name):
    truths = {}
    for entry in fs.read(store, name).table.to_pylist():
        truths.setdefault(entry["label"], set()).add(entry["id"])
    return truths


def _show(title, result, truths):
    header(title, "Kind", "Images", "Gap", "The truth that holds most of them", "Precision", "Recall")
    members = {}
    for entry in result.table.to_pylist():
        members.setdefault(entry["finding"], set()).add(entry["id"])
    for one in result.findings:
        own = members[one.name]
        best = max(truths, key=lambda truth: (len(truths[truth] & own), -len(truths[truth])))
        shared = len(truths[best] & own)
        row(one.name, one.kind, one.size, one.gap, best, shared / len(own), shared / len(truths[best]))
    return [one.kind for one in result.findings]


def _without_labels(made):
    table = fs.score(made.store, made.name, predictions=made.folder / "predictions.csv", method="model").table
    return table.select(["id", "confidence", "correct"])


def cases(space):
    """Each case's name, store, dataset, options and truths."""
    made = planting.camvid(space)
    dusk = {id for id in fs.read(made.store, made.name).table["id"].to_pylist() if id.startswith("0001TP")}
    yield "camvid", made.store, made.name, {"predictions": made.folder / "predictions.csv"}, {"dusk": dusk}
    made = planting.voc_objects(space)
    yield (
        made.name,
        made.store,
        made.name,
        {"predictions": made.folder / "predictions.csv"},
        _by_label(made.store, made.name),
    )
    made, coco, holding = planting.voc_images(space), json.loads((space.data / "voc/instances.json").read_text()), {}
    files, classes = (
        {one["id"]: one["file_name"] for one in coco["images"]},
        {one["id"]: one["name"] for one in coco["categories"]},
    )
    for box in coco["annotations"]:
        holding.setdefault(classes[box["category_id"]], set()).add(files[box["image_id"]])
    yield made.name, made.store, made.name, {"predictions": made.folder / "predictions.csv"}, holding
    for make in planting.BENCHMARKS:
        made = make(space)
        table = _without_labels(made) if make is planting.planted else made.folder / "predictions.csv"
        yield make.__name__, made.store, made.name, {"predictions": table, "group": made.group}, _truths(made)
    for name in ("elpv", "grocery"):
        store = space.cifar()
        fs.import_vectors(store, space.data / name / "vectors.npz", name=name)
        yield name, store, name, {"predictions": space.data / name / "predictions.csv"}, _by_label(store, name)
    yield "EuroSAT", space.eurosat(), "eurosat", space.eurosat_options, _by_label(space.eurosat(), "eurosat")
    yield "CIFAR-100", space.cifar(), "cifar", space.cifar_options, _by_label(space.cifar(), "cifar")


def findings(space):
    """Each case's report goes to the work folder, so that the names that labels can't judge can be looked at."""
    logging.getLogger("featurestore").setLevel(logging.ERROR)
    kinds = []
    for title, store, name, options, truths in cases(space):
        result = fs.explain(store, name, **options, method="verified", report=space.work / f"findings-{title}.html")
        kinds += _show(title, result, truths)
    header("Findings", *sorted(set(kinds)))
    row(len(kinds), *map(kinds.count, sorted(set(kinds))))


def decoys(space):
    logging.getLogger("featurestore").setLevel(logging.ERROR)
    header("Only decoys as --sentences", "Decoys", "Reported")
    for make in planting.BENCHMARKS:
        made = make(space)
        given = set((made.folder / "sentences.txt").read_text().splitlines()) - set(_truths(made))
        if given:
            result = made.explain(sentences=sorted(given), relevance=None, method="verified")
            said = [name for one in result.findings for name in (one.name, *one.also)]
            said += [name for mode in result.methods["verified"].modes for name in (*mode.sentences, *mode.similar)]
            row(make.__name__, len(given), "; ".join(sorted(given.intersection(said))) or "none")
