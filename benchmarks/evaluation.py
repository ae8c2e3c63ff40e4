"""The speed of `evaluate`, of the measures, and of `audit` on many rows."""

import json
import sys

import numpy as np

import featurestore as fs
from analysis import like_real
from featurestore.encoders.identity import Preprocessing
from featurestore.images.measures import measure
from featurestore.images.preparing import prepare
from workspace import best_seconds, featurestore, header, process, row

_DECODE = """
import sys, pathlib, numpy, PIL.Image
for folder in sys.argv[1:]:
    for file in pathlib.Path(folder).rglob("*.png"):
        numpy.asarray(PIL.Image.open(file))
"""
_COCO = """
import sys
from pycocotools import coco, cocoeval
truth = coco.COCO(sys.argv[1])
run = cocoeval.COCOeval(truth, truth.loadRes(sys.argv[2]), "bbox")
run.evaluate(), run.accumulate()
"""


def _repeated_masks(space, times):
    folders = [space.fresh(f"masks-{name}") for name in ("truth", "model-a")]
    for folder in folders:
        folder.mkdir()
        for file in (space.images("camvid") / folder.name.removeprefix("masks-")).iterdir():
            for at in range(times):
                (folder / f"{at}-{file.name}").hardlink_to(file)
    return folders


def _repeated_boxes(space, times):
    truth, found = (json.loads((space.data / f"voc/{name}.json").read_text()) for name in ("instances", "detections"))
    shifts = [10**6 * at for at in range(times)]
    truth["images"] = [
        one | {"id": one["id"] + by, "file_name": f"{by}/{one['file_name']}"}
        for by in shifts
        for one in truth["images"]
    ]
    truth["annotations"] = [
        one | {"id": one["id"] + by, "image_id": one["image_id"] + by} for by in shifts for one in truth["annotations"]
    ]
    found = [one | {"image_id": one["image_id"] + by} for by in shifts for one in found]
    for name, content in (("truth", truth), ("found", found)):
        (space.work / f"{name}.json").write_text(json.dumps(content))
    return space.work / "truth.json", space.work / "found.json"


def evaluate(space):
    header("evaluate", "Times the data", "Seconds", "Decoding alone, or pycocotools", "Ratio")
    for kind, inputs, peer in (("masks", _repeated_masks, _DECODE), ("boxes", _repeated_boxes, _COCO)):
        for times in (1, 10):
            given, out = inputs(space, times), space.work / f"evaluated-{kind}.csv"
            ours = min(featurestore("evaluate", kind, *given, "--out", out).seconds for _ in range(2))
            theirs = process(sys.executable, "-c", peer, *given).seconds
            row(kind, times, ours, theirs, ours / theirs)


def measures(space):
    files = sorted(space.images("planted").glob("*.jpg"))
    recipe = Preprocessing((224, 224), "crop", "bicubic", (), ())
    pixels = [prepare(file.read_bytes(), recipe) for file in files[:200]]
    seconds = best_seconds(lambda: [measure(one, 1, 1) for one in pixels]) * len(files) / len(pixels)
    whole = featurestore("embed", space.fresh("speed.zarr"), space.images("planted"), "--name", "set").seconds
    print(f"\nThe measures take {seconds:.2f} s of one core: {seconds / whole:.1%} of embed's {whole:.0f} s.")


def large_audit(space):
    header("audit", "Seconds", "GB")
    store, real = space.fresh("audited.zarr"), fs.read(space.cifar(), "cifar")
    for count in (10**5, 10**6):
        vectors, parents = like_real(real.vectors, count, 0)
        labels = {"id": np.arange(count).astype(str), "label": real.table["label"].take(parents)}
        fs.import_vectors(store, vectors, name=f"set-{count}", labels=labels, model="ViT-B-32/openai")
        del vectors
        run = featurestore("audit", store, f"set-{count}")
        row(f"{count:,} rows", run.seconds, run.gigabytes)
    space.fresh("audited.zarr")
