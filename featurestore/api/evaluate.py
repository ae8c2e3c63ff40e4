"""`evaluate`: from a segmenter's or detector's raw output to a predictions table."""

import math

from featurestore.errors import UsageError, check_choice
from featurestore.evaluation import boxes, masks
from featurestore.notices import with_notices
from featurestore.plumbing.text import PathLike
from featurestore.tables.boxes import read_boxes, read_true_boxes
from featurestore.tables.outputs import TABLE_SUFFIXES, check_table_output, replaced_file, write_table
from featurestore.tables.two_columns import read_class_names


@with_notices
def evaluate_masks(
    truth: PathLike,
    predicted: PathLike,
    *,
    classes: PathLike | None = None,
    ignore: int | None = None,
    logits: PathLike | None = None,
    out: PathLike | None = None,
) -> masks.EvaluatedMasks:
    """Each image's mIoU, from two folders of masks. `logits` is a folder of .npy files, which give an entropy."""
    # A wrong name is refused before the work. The columns that `out` may have are known only after it.
    replaced_file(out, TABLE_SUFFIXES, [classes])
    names = None if classes is None else read_class_names(classes)
    result = masks.evaluate_masks(truth, predicted, names=names, ignore=ignore, logits=logits)
    if out:
        check_table_output(out, [], always=("id", "miou"), sometimes=result.table.column_names, prefix="iou_")
        write_table(out, result.table)
    return result


@with_notices
def evaluate_boxes(
    truth: PathLike,
    detections: PathLike,
    *,
    classes: PathLike | None = None,
    per: str = "image",
    iou: float = 0.5,
    min_score: float = 0.5,
    out: PathLike | None = None,
) -> boxes.EvaluatedBoxes:
    """Each image's F1, or whether each object was found, from COCO files or folders of YOLO files."""
    check_choice("--per", per, list(boxes.COLUMNS))
    if not 0 < iou <= 1 or math.isnan(min_score):
        raise UsageError("--iou must be above 0 and at most 1, and --min-score a number.")
    known = [name for names in boxes.COLUMNS.values() for name in names]
    check_table_output(out, [truth, detections], always=("id", "performance", "found"), sometimes=known)
    result = boxes.evaluate_boxes(
        read_true_boxes(truth, classes=classes),
        read_boxes(detections, classes=classes),
        per=per,
        iou=iou,
        min_score=min_score,
    )
    if out:
        write_table(out, result.table)
    return result
