"""Commands that turn a model's raw output into a predictions table."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

import featurestore as fs
from featurestore_cli import options as o
from featurestore_cli.terminal import finish, say, say_some, table

if TYPE_CHECKING:
    from featurestore.evaluation.boxes import EvaluatedBoxes
    from featurestore.evaluation.masks import EvaluatedMasks

app = Typer()
evaluate = Typer(
    help="Turn masks or boxes into a predictions table.", epilog="Example: featurestore evaluate masks --help"
)
app.add_typer(evaluate, name="evaluate")
_BOXES = "a COCO file, or a folder of YOLO's .txt files."
_CLASSES_SHOWN = 30


def _show_masks(result: "EvaluatedMasks") -> None:
    say(f"{result.rows:,} images: mIoU {result.miou:.4f} over all pixels, and {result.mean:.4f} as the images' mean.")
    worst_first = sorted((iou, name) for name, iou in result.classes.items() if iou is not None)
    table(["class", "IoU"], ([name, f"{iou:.4f}"] for iou, name in worst_first[:_CLASSES_SHOWN]))
    if result.skipped:
        say(f"{len(result.skipped):,} were left out:")
        say_some([f"{one.id}: {one.reason}" for one in result.skipped])


def _show_boxes(result: "EvaluatedBoxes") -> None:
    precision = "undefined" if result.precision is None else f"{result.precision:.4f}"
    say(f"{result.found:,} objects were found and {result.missed:,} missed, with {result.false:,} false detections.")
    say(f"Recall {result.recall:.4f}, precision {precision}, AP50 {result.ap50:.4f}.")


@evaluate.command(epilog="Example: featurestore evaluate masks truth predicted --classes classes.txt --out model.csv")
def masks(
    truth: Annotated[str, Argument(metavar="TRUTH", help="A folder of index or palette PNGs.")],
    predicted: Annotated[str, Argument(metavar="PREDICTED", help="The model's, under the same names.")],
    classes: o.Classes = None,
    ignore: Annotated[
        int | None, Option(metavar="N", help="Pixels with this truth don't count. The default is 255.")
    ] = None,
    logits: Annotated[str | None, Option(metavar="DIR", help="An .npy file for each mask, to add an entropy.")] = None,
    out: o.Out = None,
    json: o.Json = False,
) -> None:
    """Give each image its mIoU, and its IoU for each class."""
    result = fs.evaluate_masks(truth, predicted, classes=classes, ignore=ignore, logits=logits, out=out)
    finish(result, json, _show_masks, out)


@evaluate.command(epilog="Example: featurestore evaluate boxes instances.json detections.json --out model.csv")
def boxes(
    truth: Annotated[str, Argument(metavar="TRUTH", help=f"The true boxes: {_BOXES}")],
    detections: Annotated[str, Argument(metavar="DETECTIONS", help=f"The model's, with scores: {_BOXES}")],
    classes: o.Classes = None,
    per: Annotated[str, Option(metavar="image|object", help="What a row stands for.")] = "image",
    iou: Annotated[float, Option(metavar="X", help="The overlap that a match needs.")] = 0.5,
    min_score: Annotated[float, Option(metavar="X", help="Detections with a lower score don't count.")] = 0.5,
    out: o.Out = None,
    json: o.Json = False,
) -> None:
    """Give each image its F1, or say of each object whether it was found."""
    result = fs.evaluate_boxes(truth, detections, classes=classes, per=per, iou=iou, min_score=min_score, out=out)
    finish(result, json, _show_boxes, out)
