"""The accuracy of `audit`, `drift` and `compare --check`."""

import csv
import io
import logging
import shutil
import subprocess
import sys

import numpy as np
from PIL import Image, ImageFilter
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, f1_score
from sklearn.model_selection import cross_val_predict

import featurestore as fs
import planting
from workspace import header, row

_CLEANLAB = """
import sys, numpy as np
from cleanlab import filter, rank
given = dict(np.load(sys.argv[1]))
doubt = 1 - rank.get_label_quality_scores(given["labels"], given["chances"])
np.savez(sys.argv[1], doubt=doubt, flags=filter.find_label_issues(given["labels"], given["chances"], n_jobs=1))
"""


def _copied(image, kind, rng):
    width, height = image.size
    if kind == 0:
        scale = rng.uniform(0.5, 0.9)
        image = image.resize((round(width * scale), round(height * scale)))
    elif kind == 2:
        left, top, right, bottom = rng.uniform(0, 0.05, 4)
        image = image.crop((left * width, top * height, (1 - right) * width, (1 - bottom) * height))
    image.save(jpeg := io.BytesIO(), "JPEG", quality=int(rng.integers(40, 70)) if kind == 1 else 90)
    return jpeg.getvalue()


def with_copies(space):
    """`planted`, and a resized, recompressed or slightly cropped copy of every fourth photo."""
    made, folder, rng = planting.planted(space), space.work / "copies", np.random.default_rng(0)
    if not folder.exists():
        folder.mkdir()
        for at, file in enumerate(sorted(space.images("planted").glob("*.jpg"))[::4]):
            (folder / file.name).write_bytes(_copied(Image.open(file), at % 3, rng))
    fs.embed(made.store, space.images("planted"), name="with-copies", append=True)
    fs.embed(made.store, folder, name="with-copies", append=True, id_prefix="copy-")
    return made.store


def _cleanlab(space, vectors, labels):
    """In an environment of its own, on a cross-validated logistic regression."""
    if not (python := space.work / "cleanlab/bin/python").exists():
        subprocess.run([sys.executable, "-m", "venv", python.parents[1]], check=True)
        subprocess.run([python, "-m", "pip", "install", "-q", "cleanlab"], check=True)
    model = LogisticRegression(C=10, max_iter=500)
    np.savez(
        file := space.work / "cleanlab.npz",
        labels=labels,
        chances=cross_val_predict(model, vectors, labels, method="predict_proba"),
    )
    subprocess.run([python, "-c", _CLEANLAB, file], check=True)
    return np.load(file)["doubt"], np.load(file)["flags"]


def audit(space):
    logging.getLogger("featurestore").setLevel(logging.ERROR)
    folder, store = space.data / "cifar10n", space.cifar()
    with (folder / "labels.csv").open() as labels, (folder / "leaks.csv").open() as leaks:
        known, leaked = (
            {one["id"]: one for one in csv.DictReader(labels)},
            {one["test_id"] for one in csv.DictReader(leaks)},
        )
    table = {"id": list(known), "label": [one["label"] for one in known.values()]}
    fs.import_vectors(store, folder / "train.npz", name="noisy", labels=table)
    fs.import_vectors(store, folder / "test.npz", name="leaky")
    header("cifar10n", "Average precision", "F1 of the flags")
    found = fs.audit(store, "noisy").table.sort_by("id").to_pydict()
    wrong = [known[id]["label"] != known[id]["true_label"] for id in found["id"]]
    flagged = ["label" in flags for flags in found["flags"]]
    row(
        "Labels",
        *(f"{v:.3f}" for v in (average_precision_score(wrong, found["label_doubt"]), f1_score(wrong, flagged))),
    )
    rows = fs.read(store, "noisy")
    vectors = rows.vectors[np.argsort(rows.table["id"].to_pylist())]
    doubt, flagged = _cleanlab(space, vectors, np.unique(found["label"], return_inverse=True)[1])
    row("Labels, by cleanlab", *(f"{v:.3f}" for v in (average_precision_score(wrong, doubt), f1_score(wrong, flagged))))
    found = fs.audit(store, "leaky", against="noisy").table.to_pydict()
    truth, flagged = [id in leaked for id in found["id"]], ["leak" in flags for flags in found["flags"]]
    row("Leaks", *(f"{v:.3f}" for v in (average_precision_score(truth, found["copy_score"]), f1_score(truth, flagged))))

    copies = fs.audit(with_copies(space), "with-copies", report=space.work / "audit.html").copies
    right = sum(one.id.removeprefix("copy-") == one.of.removeprefix("copy-") for one in copies)
    header("500 copies among planted", "Recall", "Precision")
    row("", f"{right / 500:.3f}", f"{right / len(copies):.3f}")
    header("Clean labels", "Flagged, %")
    for name, own in (("eurosat", space.eurosat()), ("cifar", store)):
        result = fs.audit(own, name)
        row(name, 100 * len(result.labels) / result.rows)


def blurred_batch(space):
    made, clean = planting.planted(space), [file for file, _, _ in planting.untouched(space)]
    for name, files in (("trusted", clean[::2]), ("batch", clean[1::2])):
        (folder := space.fresh(name)).mkdir()
        for at, file in enumerate(files):
            if name == "batch" and at % 10 == 0:
                Image.open(file).filter(ImageFilter.GaussianBlur(3)).save(folder / file.name, quality=90)
            else:
                shutil.copy(file, folder)
        fs.embed(made.store, folder, name=name)
    header("A tenth blurred", "Before", "After")
    for one in fs.drift(made.store, "trusted", "batch", report=space.work / "drift.html").findings:
        row(one.name, one.before, one.after)


def regressions(space):
    logging.getLogger("featurestore").setLevel(logging.ERROR)
    first, second = (planting.camvid(space, model) for model in ("model-a", "model-b"))
    tables = [made.folder / "predictions.csv" for made in (second, first)]
    result = fs.compare(first.store, first.name, *tables, report=space.work / "compare.html")
    header("CamVid, from B to A", "Images", "Before", "After")
    for one in result.worse:
        row(one.name, one.size, one.before, one.after)
