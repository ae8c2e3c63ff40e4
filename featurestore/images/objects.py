"""A source's photos with their true boxes, so that each object becomes a row."""

from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace

import numpy as np

from featurestore.errors import FeaturestoreError, listing
from featurestore.images.crops import box_text, in_pixels
from featurestore.images.decoding import upright_size
from featurestore.images.failures import Failure, UnreadableError
from featurestore.images.files import SourceFile, open_stream
from featurestore.images.sources import Source
from featurestore.notices import notice
from featurestore.tables.boxes import Boxes
from featurestore.tables.ids import places_of

_OWN_COLUMNS = ("id", "key", "", "label", "area", "area_share", "aspect")


@dataclass(frozen=True)
class Object:
    """`id` follows its photo's id and `#`."""

    id: str
    box: str
    columns: dict[str, str]


def _size(file: SourceFile, given: Sequence[float]) -> tuple[float, float] | None:
    if given[0] > 0 and given[1] > 0:
        return given[0], given[1]
    with suppress(OSError, UnreadableError), closing(open_stream(file.location)) as stream:
        return upright_size(stream)
    return None


def _object(boxes: Boxes, row: int, size: tuple[float, float] | None) -> Object | None:
    """None for a box that covers nothing of the photo."""
    x, y, width, height = boxes.xywh[row] / (np.tile(size or (1, 1), 2) if boxes.in_pixels else 1)
    box = box_text(x, y, x + width, y + height)
    left, top, right, bottom = in_pixels(box, size or (1, 1))
    area = (right - left) * (bottom - top)
    if area <= 0:
        return None
    attributes = {name: cells[row] for name, cells in boxes.attributes.items() if name not in _OWN_COLUMNS}
    columns = {name: cell for name, cell in attributes.items() if cell}
    columns["label"] = boxes.classes[boxes.label[row]]
    if size:
        columns["area"] = f"{area:.0f}"
        columns["area_share"] = f"{area / size[0] / size[1]:.4g}"
        columns["aspect"] = f"{(right - left) / (bottom - top):.3g}"
    return Object(boxes.ids[row], box, columns)


def with_objects(source: Source, boxes: Boxes) -> tuple[Source, dict[str, list[Object]]]:
    """The source with only the photos that have objects, and those objects by the photo's id. A crowd is none."""
    if not source.files or source.files[0].shard:
        raise FeaturestoreError("--boxes needs image files: a folder, a prefix or a table of paths. Unpack the shards.")
    places = places_of(boxes.images, [file.name for file in source.files], boxes.name, sources=[source.location])
    rows_of: dict[int, list[int]] = {}
    for row in np.flatnonzero(~boxes.crowd).tolist():
        rows_of.setdefault(int(boxes.image[row]), []).append(row)
    if absent := [boxes.images[image] for image in rows_of if places[image] < 0]:
        notice(f"The source lacks {len(absent):,} of the images that have boxes: {listing(absent, 3)}.")
    files, objects, failed = [], {}, list(source.failed)
    for image, rows in rows_of.items():
        if places[image] < 0:
            continue
        file, given = source.files[places[image]], boxes.sizes[image].tolist()
        size = _size(file, given)
        made = {row: _object(boxes, row, size) for row in rows}
        failed += [
            Failure(f"{file.name}#{boxes.ids[row]}", "its box is empty, or outside the photo")
            for row in rows
            if not made[row]
        ]
        if own := list(filter(None, made.values())):
            objects[file.name] = own
            aspect = given[0] / given[1] if min(given) > 0 else None
            files.append(file._replace(boxes=tuple(one.box for one in own), aspect=aspect))
    return replace(source, files=sorted(files), failed=failed), objects
