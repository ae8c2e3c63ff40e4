"""Whether `explain`'s findings are true, and how often it finds anything where there is nothing."""

import csv
import json
import logging
from dataclasses import replace

import numpy as np

import featurestore as fs
import planting
from featurestore.analyses.findings import FindingMaker
from featurestore.findings.tested import tested_rows
from featurestore.findings.evidence import DOUBT
from featurestore.findings.verified import verified
from featurestore.scoring.methods import choose_one_run
from featurestore.scoring.options import ScoringOptions
from featurestore.scoring.subject import make_subject
from featurestore.view.sentences import sentence_vectors, with_vocabulary
from featurestore.view.view import open_view
from workspace import header, row

_RUNS = 200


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


def unchecked_names(space):
    """What `verified` says without the vocabulary, as it did in release 0.1.0."""
    logging.getLogger("featurestore").setLevel(logging.ERROR)
    header("Case", "Sentence", "Images", "The truth that holds most of them", "Precision")
    for title, store, name, options, truths in cases(space):
        group = options.pop("group", None)
        subject = make_subject(open_view(store, name), ScoringOptions(**options))
        view, values = subject.view, choose_one_run(subject, None).verdict(subject).outcome.values
        texts, vectors = sentence_vectors(view, None)
        for one in verified(view.vectors, vectors, values, units=view.units(group).of_row):
            own = set(view.ids_at(one.rows))
            best = max(truths, key=lambda truth: (len(truths[truth] & own), -len(truths[truth])))
            row(title, texts[one.sentence], len(own), best, len(truths[best] & own) / len(own))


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


def shuffled_findings(space):
    """The groups don't depend on the outcome, so they are found once."""
    logging.getLogger("featurestore").setLevel(logging.ERROR)
    made, rng = planting.planted(space), np.random.default_rng(0)
    table = _without_labels(made)
    correct, size = np.array(table["correct"].to_pylist(), float), len(table)
    columns = {
        f"c{at}": rng.integers(2 + at % 9, size=size).astype(str) if at % 2 else rng.normal(size=size)
        for at in range(50)
    }
    header("Shuffled outcome", f"Runs of {_RUNS} with any finding")
    for case, (values, more) in {
        "planted": (correct, {}),
        "with 50 columns": (correct, columns),
        "with 50 columns and 2% mistakes": (1.0 * (np.arange(size) % 50 > 0), columns),
        "with 50 columns and a skewed number": (1 - rng.random(size) ** 8, columns),
    }.items():
        given = {"id": table["id"], "performance": values, **more}
        subject = make_subject(open_view(made.store, made.name), ScoringOptions(predictions=given))
        view, rows = subject.view, np.arange(size)
        texts = with_vocabulary(view, *sentence_vectors(view, None), given=False)
        tested = tested_rows(view, rows, values, view.units(), texts)
        groups, found = tested.groups(subject.labels), 0
        maker = FindingMaker(
            view=view,
            verdict=subject.model.verdict,
            labels=subject.labels,
            values=values,
            units=view.units(),
            spared=[],
        )
        for _ in range(_RUNS):
            drawn = rng.permutation(values)
            found += bool(replace(maker, values=drawn).find(replace(tested, values=drawn), groups, DOUBT))
        row(case, found)
