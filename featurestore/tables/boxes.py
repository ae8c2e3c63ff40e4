"""Boxes on images, from COCO's JSON or from a folder of YOLO's text files."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from featurestore import limits
from featurestore.errors import FeaturestoreError
from featurestore.notices import notice
from featurestore.plumbing.text import PathLike, existing, files_by_stem, read_text
from featurestore.tables.table import heading
from featurestore.tables.two_columns import read_class_names
from featurestore.vectors import Floats, Indices, Mask

_NOT_YOLO_LABELS = ("classes", "labels", "readme", "readme.dataset", "readme.roboflow", "train", "val", "test")
_SLACK = 0.5


@dataclass(frozen=True, kw_only=True)
class Boxes:
    """`xywh` is left, top, width and height: in pixels from COCO, and from YOLO in shares of the image.

    `image` and `label` are places in `images` and `classes`. `crowd` marks regions in which detections don't count.
    """

    name: str
    images: list[str]
    classes: list[str]
    ids: list[str]
    image: Indices
    label: Indices
    xywh: Floats
    crowd: Mask
    score: Floats
    in_pixels: bool
    sizes: Floats
    """Each image's width and height, or NaN."""
    image_ids: list[str] = field(default_factory=list)
    class_ids: list[str] = field(default_factory=list)
    attributes: Mapping[str, list[str | None]] = field(default_factory=dict)

    def object_ids(self) -> list[str]:
        """Each box's image, `#`, and its own id."""
        return [f"{self.images[at]}#{id}" for at, id in zip(self.image.tolist(), self.ids, strict=True)]

    def shares(self) -> Floats:
        if not self.in_pixels:
            return self.xywh
        sizes = self.sizes[self.image]
        known = (sizes > 0).all(axis=1)
        if not known.all():
            lacking = self.images[self.image[known.argmin()]]
            raise FeaturestoreError(
                f"{self.name} gives no width and height for {lacking}. Give both sides in one form."
            )
        return self.xywh / np.tile(sizes, 2)


class _Image(msgspec.Struct):
    id: int | str
    file_name: str = ""
    width: float | None = None
    height: float | None = None
    coco_url: str = ""


class _Category(msgspec.Struct):
    id: int | str
    name: str
    supercategory: str | None = None


class _Annotation(msgspec.Struct, gc=False):
    image_id: int | str
    category_id: int | str
    bbox: list[float] = []
    id: int | str | None = None
    iscrowd: int | bool | None = 0
    score: float | None = None
    attributes: Any = None


class _Coco(msgspec.Struct):
    annotations: list[_Annotation]
    images: list[_Image] = []
    categories: list[_Category] = []


def _check_distinct(path: PathLike, what: str, values: list[Any]) -> None:
    if len(set(values)) < len(values):
        raise FeaturestoreError(f"{path} has the {what} {Counter(values).most_common(1)[0][0]} twice. Keep one.")


def _attributes(annotations: list[_Annotation]) -> dict[str, list[str | None]]:
    columns: dict[str, list[str | None]] = {}
    for row, one in enumerate(annotations):
        if not isinstance(one.attributes, dict):
            continue
        for name, value in one.attributes.items():
            if isinstance(value, str | int | float):
                if heading(name) not in columns:
                    limits.check(len(columns) + 1, limits.TABLE_COLUMNS, "The boxes' file", "or more attributes")
                    columns[heading(name)] = [None] * len(annotations)
                columns[heading(name)][row] = str(value).lower() if isinstance(value, bool) else str(value)
    return columns


def _is_sound(box: _Annotation) -> bool:
    return len(box.bbox) == 4 and min(box.bbox[2:]) >= 0


def _true_categories(categories: list[_Category], boxes: list[_Annotation]) -> list[_Category]:
    """Roboflow lists the dataset itself as category 0, above the others, which would shift YOLO's numbers."""
    if any(str(box.category_id) == "0" for box in boxes):
        return categories
    above = {one.supercategory for one in categories if one.supercategory != one.name}
    return [one for one in categories if str(one.id) != "0" or one.name not in above]


def _from_coco(path: PathLike) -> Boxes:
    """A bare list of detections knows its images and classes only by their ids, which then stand for their names."""
    try:
        read = msgspec.json.decode(
            read_text(path, most=limits.TABLE_BYTES), type=_Coco | list[_Annotation], strict=False
        )
    except (msgspec.DecodeError, RecursionError) as error:
        raise FeaturestoreError(f"{path} is not in COCO's form: {error}.") from error
    coco = read if isinstance(read, _Coco) else _Coco(read)
    boxes = [box for box in coco.annotations if _is_sound(box)]
    if len(boxes) < len(coco.annotations):
        odd = next(box for box in coco.annotations if not _is_sound(box))
        notice(
            f"{len(coco.annotations) - len(boxes):,} boxes in {path} are left out, such as {odd.bbox} on image "
            f"{odd.image_id}. A bbox is left, top, width and height."
        )
    for one in coco.images:
        one.file_name = one.file_name or one.coco_url.rpartition("/")[2] or str(one.id)
    coco.categories = _true_categories(coco.categories, boxes)
    images = coco.images or [_Image(id, id) for id in dict.fromkeys(str(box.image_id) for box in boxes)]
    classes = coco.categories or [_Category(id, id) for id in dict.fromkeys(str(box.category_id) for box in boxes)]
    classes.sort(key=lambda one: (len(str(one.id)), str(one.id)))
    image_ids, class_ids = [str(one.id) for one in images], [str(one.id) for one in classes]
    _check_distinct(path, "image id", image_ids)
    _check_distinct(path, "category id", class_ids)
    _check_distinct(path, "file_name", [one.file_name for one in images])
    image_at, class_at = ({id: at for at, id in enumerate(ids)} for ids in (image_ids, class_ids))
    try:
        image = np.array([image_at[str(box.image_id)] for box in boxes], np.int64)
        label = np.array([class_at[str(box.category_id)] for box in boxes], np.int64)
    except KeyError as error:
        raise FeaturestoreError(f"A box in {path} has the image or category {error}, which it doesn't list.") from None
    xywh = np.array([box.bbox for box in boxes], float).reshape(-1, 4)
    return Boxes(
        name=str(path),
        images=[one.file_name for one in images],
        classes=[one.name.strip() or str(one.id) for one in classes],
        ids=[str(at if box.id is None else box.id) for at, box in enumerate(boxes, 1)],
        image=image,
        label=label,
        xywh=xywh,
        crowd=np.array([bool(box.iscrowd) for box in boxes], bool),
        score=np.array([box.score for box in boxes], float),
        in_pixels=True,
        sizes=np.array([(one.width, one.height) for one in images], float).reshape(-1, 2),
        image_ids=image_ids,
        class_ids=class_ids,
        attributes=_attributes(boxes),
    )


def _yolo_box(line: str, where: str) -> list[float]:
    """The class, left, top, width, height and score. An outline gives the box around it."""
    try:
        label, *numbers = map(float, line.replace(",", ".").split())
    except ValueError:
        label, numbers = -1.0, []
    if len(numbers) < 4 or label < 0 or not label.is_integer():
        raise FeaturestoreError(f"{where}: it needs a class number, centre x and y, width, height, and maybe a score.")
    if len(numbers) % 3 == 1 and len(numbers) > 4 and all(seen in (0, 1, 2) for seen in numbers[6::3]):
        numbers = numbers[:4]  # Key points follow the box.
    score = numbers.pop() if len(numbers) % 2 else np.nan
    if not all(-_SLACK <= number <= 1 + _SLACK for number in numbers) or min(numbers[2:4]) < 0:
        raise FeaturestoreError(f"{where}: YOLO's numbers are shares of the image, from 0 to 1, and these are not.")
    if len(numbers) == 4:
        x, y, width, height = numbers
        return [label, x - width / 2, y - height / 2, width, height, score]
    xs, ys = numbers[::2], numbers[1::2]
    return [label, min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys), score]


def _yolo_class_names(folder: Path) -> dict[int, str]:
    near = [folder / "classes.txt", *(above / "data.yaml" for above in [folder, *folder.absolute().parents[:2]])]
    return next((read_class_names(file) for file in near if file.is_file()), {})


def _from_yolo(folder: Path, names: Mapping[int, str] | None) -> Boxes:
    files = {
        stem: file
        for stem, file in files_by_stem(folder, (".txt",)).items()
        if stem.rpartition("/")[2].lower() not in _NOT_YOLO_LABELS
    }
    rows, image, ids = [], [], list[str]()
    for at, file in enumerate(files.values()):
        lines = [(place, line) for place, line in enumerate(read_text(file).split("\n"), 1) if line.strip()]
        rows += [_yolo_box(line, f"{file}, line {place}") for place, line in lines]
        image += [at] * len(lines)
        ids += map(str, range(1, len(lines) + 1))
    values = np.array(rows, float).reshape(-1, 6)
    names = _yolo_class_names(folder) if names is None else names
    numbers = sorted({*names, *map(int, values[:, 0])})
    return Boxes(
        name=str(folder),
        images=list(files),
        classes=[names.get(number, str(number)) for number in numbers],
        ids=ids,
        image=np.array(image, np.int64),
        label=np.searchsorted(np.array(numbers, float), values[:, 0]),
        xywh=values[:, 1:5],
        crowd=np.zeros(len(values), bool),
        score=values[:, 5],
        in_pixels=False,
        sizes=np.full((len(files), 2), np.nan),
        class_ids=list(map(str, numbers)),
    )


def read_boxes(path: PathLike, *, classes: PathLike | None = None) -> Boxes:
    """`classes` names YOLO's class numbers. Without it, a classes.txt or data.yaml that lies near does."""
    found = existing(path)
    if found.is_dir():
        return _from_yolo(found, None if classes is None else read_class_names(classes))
    return _from_coco(path)


def read_true_boxes(path: PathLike, *, classes: PathLike | None = None) -> Boxes:
    boxes = read_boxes(path, classes=classes)
    if boxes.crowd.all():
        raise FeaturestoreError(f"{path} holds no boxes. Name a COCO file, or a folder of YOLO's .txt files.")
    if boxes.in_pixels and boxes.images == boxes.image_ids and np.isnan(boxes.sizes).all():
        raise FeaturestoreError(f"{path} lists no images, so it is not the truth. Name the annotations' file first.")
    _check_distinct(path, "annotation", boxes.object_ids())
    return boxes
