"""Detections against true boxes. pycocotools does the matching, so the figures are COCO's."""

import io
from contextlib import redirect_stdout
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from featurestore.errors import FeaturestoreError, listing
from featurestore.notices import notice
from featurestore.plumbing.progress import progress_bar
from featurestore.results import Result
from featurestore.tables.boxes import Boxes
from featurestore.tables.ids import places_of
from featurestore.vectors import Floats, Indices, Mask

COLUMNS = {
    "image": ("id", "performance", "f1", "found", "missed", "false", "objects"),
    "object": ("id", "performance", "found", "matched_score"),
}
_HARDLY_ANY = 0.02
_AP_IOU, _AP_DETECTIONS = 0.5, 100


@dataclass(frozen=True, kw_only=True)
class EvaluatedBoxes(Result):
    """The counts, `recall` and `precision` are at the given IoU and score. `ap50` is over all detections."""

    rows: int
    recall: float
    precision: float | None
    ap50: float
    found: int
    missed: int
    false: int
    table: pa.Table = field(repr=False)


def _image_places(truth: Boxes, detected: Boxes) -> Indices:
    """COCO's ids where the detections have no file names, and else the names."""
    by_id = {id: at for at, id in enumerate(truth.image_ids)} if detected.images == detected.image_ids else {}
    stems = {}
    if by_id or not truth.in_pixels:
        stems = {Path(name).stem.lstrip("0"): at for at, name in enumerate(truth.images)}
    named = [id.lstrip("0") for id in detected.images]
    ids_fit = by_id.keys() >= set(detected.images)
    stems_fit = len(stems) == len(truth.images) and stems.keys() >= set(named)
    if stems_fit and not ids_fit:
        return np.array([stems[id] for id in named], np.int64)  # Ultralytics writes a file's number as its id.
    if by_id.keys() & set(detected.images):
        return np.array([by_id.get(id, -1) for id in detected.images], np.int64)
    return places_of(detected.images, truth.images, detected.name)


def _class_places(truth: Boxes, detected: Boxes) -> Indices:
    """By name where both sides have names. Else by number: YOLO's are places among COCO's categories."""
    theirs, ours = detected.class_ids, truth.class_ids
    if detected.classes != theirs and not set(truth.classes).isdisjoint(detected.classes):
        theirs, ours = detected.classes, truth.classes
    elif truth.in_pixels and not detected.in_pixels:
        ours = list(map(str, range(len(ours))))
    places = {name: at for at, name in enumerate(ours)}
    return np.array([places.get(name, -1) for name in theirs], np.int64)


def _aligned(truth: Boxes, detected: Boxes) -> tuple[Boxes, Boxes]:
    """Both in the same units, and with the same numbers for images and classes."""
    if np.isnan(detected.score).any():
        raise FeaturestoreError(f"Some boxes in {detected.name} have no score. Save the detections with their scores.")
    images = _image_places(truth, detected) if detected.images else np.zeros(0, np.int64)
    unknown = [name for name, place in zip(detected.images, images, strict=True) if place < 0]
    if unknown and truth.in_pixels:
        notice(f"{truth.name} lacks {len(unknown):,} images with detections, which are left out: {listing(unknown)}.")
    elif unknown:
        notice(f"{len(unknown):,} images have no file in {truth.name}, so no objects: {listing(unknown)}.")
        images[images < 0] = len(truth.images) + np.arange(len(unknown))
        truth = replace(truth, images=truth.images + unknown)
    classes = _class_places(truth, detected)
    strange = np.intersect1d(np.flatnonzero(classes < 0), detected.label)
    if len(strange):
        names = listing(detected.classes[at] for at in strange)
        if len(strange) == len(np.unique(detected.label)):
            raise FeaturestoreError(f"No class in {detected.name} ({names}) is one of {truth.name}. Number them alike.")
        notice(f"{truth.name} has no class {names}, so those detections count as false.")
    if truth.in_pixels != detected.in_pixels:
        truth, detected = replace(truth, xywh=truth.shares()), replace(detected, xywh=detected.shares())
    return truth, replace(detected, image=images[detected.image], label=classes[detected.label])


def _as_coco(boxes: Boxes, rows: Indices, images: list[int]) -> COCO:
    """One class. An id is the row plus 1, since pycocotools takes 0 for no match."""
    fields = (rows + 1, boxes.image[rows], boxes.xywh[rows], boxes.crowd[rows], boxes.score[rows])
    annotations = [
        {"id": id, "image_id": image, "category_id": 0, "bbox": box, "area": 1, "iscrowd": int(crowd), "score": score}
        for id, image, box, crowd, score in zip(*(values.tolist() for values in fields), strict=True)
    ]
    coco: Any = COCO()
    coco.dataset = {"images": [{"id": id} for id in images], "categories": [{"id": 0}], "annotations": annotations}
    coco.createIndex()
    return coco


@dataclass(frozen=True)
class _Matching:
    """The score of each true box's detection, or NaN; which detections match nothing; and each class's AP50."""

    score: Floats
    unmatched: Mask
    precisions: list[float]


def _match_class(truth: Boxes, detected: Boxes, label: int, iou: float, into: _Matching) -> None:
    true_rows = np.flatnonzero(truth.label == label)
    rows = np.flatnonzero((detected.label == label) & (detected.image >= 0))
    images = np.union1d(truth.image[true_rows], detected.image[rows]).tolist()
    run: Any = COCOeval(_as_coco(truth, true_rows, images), _as_coco(detected, rows, images), "bbox")
    run.params.iouThrs = np.array(list(dict.fromkeys([iou, _AP_IOU])))
    run.params.areaRng, run.params.areaRngLbl = [[0, 2]], ["all"]
    run.params.maxDets = [_AP_DETECTIONS, _AP_DETECTIONS + len(rows)]
    run.evaluate()
    for image in filter(None, run.evalImgs):
        matches = image["gtMatches"][0].astype(int)
        into.score[np.array(image["gtIds"], int)[matches > 0] - 1] = detected.score[matches[matches > 0] - 1]
        into.unmatched[np.array(image["dtIds"], int)[image["dtMatches"][0] > 0] - 1] = False
    if not truth.crowd[true_rows].all():
        run.accumulate()
        into.precisions.append(float(run.eval["precision"][-1, :, 0, 0, 0].mean()))


def _match(truth: Boxes, detected: Boxes, iou: float) -> _Matching:
    matching = _Matching(np.full(len(truth.ids), np.nan), detected.image >= 0, [])
    labels = np.unique(truth.label).tolist()
    with progress_bar(len(labels), "classes") as bar, redirect_stdout(io.StringIO()):
        for label in labels:
            _match_class(truth, detected, label, iou, matching)
            bar.update()
    return matching


def evaluate_boxes(truth: Boxes, detected: Boxes, *, per: str, iou: float, min_score: float) -> EvaluatedBoxes:
    """An image with neither objects nor detections has an F1 of 1."""
    truth, detected = _aligned(truth, detected)
    matching = _match(truth, detected, iou)
    if len(detected.ids) and np.mean(~np.isnan(matching.score)) < _HARDLY_ANY:
        notice(
            "Hardly any detection meets a true box. Check that both sides number the classes alike, that COCO's boxes "
            "are left, top, width and height in pixels, and that YOLO's score comes last."
        )
    is_found = matching.score >= min_score
    is_false = matching.unmatched & (detected.score >= min_score)
    found = np.bincount(truth.image[is_found & ~truth.crowd], minlength=len(truth.images))
    missed = np.bincount(truth.image[~is_found & ~truth.crowd], minlength=len(truth.images))
    false = np.bincount(detected.image[is_false], minlength=len(truth.images))
    if per == "image":
        everything = 2 * found + missed + false
        f1 = np.where(everything > 0, 2 * found / np.maximum(everything, 1), 1.0)
        table = pa.table([truth.images, f1, f1, found, missed, false, found + missed], names=COLUMNS[per])
    else:
        hit = is_found.astype(int)
        columns = [truth.object_ids(), hit, hit, pa.array(matching.score, from_pandas=True)]
        table = pa.table(columns, names=COLUMNS[per]).filter(~truth.crowd)
    hits, misses, alarms = int(found.sum()), int(missed.sum()), int(false.sum())
    return EvaluatedBoxes(
        rows=len(table),
        recall=hits / (hits + misses),
        precision=hits / (hits + alarms) if hits + alarms else None,
        ap50=float(np.mean(matching.precisions)),
        found=hits,
        missed=misses,
        false=alarms,
        table=table,
    )
