"""A decoder's work: reading, hashing and decoding some files into a slot of shared memory."""

import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

import numpy as np
from PIL import Image

from featurestore.encoders.identity import Pixels, Preprocessing
from featurestore.images import crops, preparing
from featurestore.images.decoding import decode, reading_of
from featurestore.images.failures import Failure, UnreadableError
from featurestore.images.files import SourceFile
from featurestore.images.measures import measure, measure_shape
from featurestore.images.scaling import Reading
from featurestore.images.seen import Row
from featurestore.images.shards import Picture, read_pictures
from featurestore.images.sources import Patterns
from featurestore.keys import KeyIndex, as_keys, key_of
from featurestore_jobs.pipeline.resizing import quick_resize
from featurestore_jobs.pipeline.sheets import Sheet, Span, needed_part

T = TypeVar("T")
SLOT_BYTES = 32 << 20
_TASK_BYTES = SLOT_BYTES // 12  # A JPEG grows about that much when it is decoded.
_FETCHES = 16
Read = list[tuple[SourceFile, Picture]]
Parcel = Read | int
"""Pictures out of a shard, or the length of their pickle in the slot."""


class Recipe(NamedTuple):
    """With `framed`, the encoder resizes. `quick` allows torch's code for large pictures."""

    preprocessing: Preprocessing
    framed: bool
    quick: bool


def in_tasks(items: Iterable[T], weigh: Callable[[T], tuple[int, int]], most: int) -> Iterator[list[T]]:
    """As many at a time as give `most` images, or fill a slot. `weigh` tells an item's images and bytes."""
    task: list[T] = []
    images = size = 0
    for item in items:
        own_images, own_size = weigh(item)
        if task and (images + own_images > most or size + own_size > _TASK_BYTES):
            yield task
            task, images, size = [], 0, 0
        task.append(item)
        images, size = images + own_images, size + own_size
    if task:
        yield task


def _read_loose(files: Sequence[SourceFile]) -> Iterable[tuple[SourceFile, Picture]]:
    """Objects in a bucket are fetched by several threads, to hide each request's latency."""
    pictures = [read_pictures(file) for file in files]
    if not files[0].location.startswith("s3://"):
        return zip(files, map(next, pictures), strict=True)
    with ThreadPoolExecutor(_FETCHES) as pool:
        return list(zip(files, pool.map(next, pictures), strict=True))


class _Image(NamedTuple):
    """A whole picture or a box, ready for the sheet."""

    key: bytes
    pixels: Pixels
    spans: tuple[Span, Span]
    measures: Sequence[float]
    thumbnail: bytes | None


def _for_the_encoder(shown: Image.Image, recipe: Recipe, room: int) -> tuple[Pixels, tuple[Span, Span]]:
    """The part of the picture that the encoder resizes, if that can and there is room. Else the model's input."""
    preprocessing = recipe.preprocessing
    height, width = preprocessing.size
    if recipe.framed and not preparing.is_strip(shown.size, preprocessing):
        resized, left, top = preparing.window(shown.size, preprocessing)
        columns, across = needed_part(shown.width, resized[0], left, width)
        rows, down = needed_part(shown.height, resized[1], top, height)
        if 3 * across.length * down.length <= room and not preparing.is_resized_down_first(shown.size, resized):
            return np.asarray(shown)[rows, columns], (across, down)
    pixels = preparing.fit(shown, preprocessing, quick_resize if recipe.quick else preparing.with_pillow)
    return pixels, (Span(width, 1, 0), Span(height, 1, 0))


def _cut_out(photo: Image.Image, box: str) -> tuple[Image.Image, tuple[float, float]]:
    """What the model is shown, and the width and height of the thing itself."""
    if not box:
        return photo, photo.size
    left, top, right, bottom = crops.in_pixels(box, photo.size)
    return crops.crop(photo, box), (right - left, bottom - top)


@dataclass
class Decoder:
    """`settled` has the keys of which the store lacks nothing."""

    slots: Pixels
    settled: KeyIndex
    reading: Reading
    patterns: Patterns
    thumbnails: bool
    _parcels: dict[int, Iterator[Read]] = field(default_factory=dict)

    def open_shards(self, reader: int, shards: Sequence[SourceFile], task_images: int) -> None:
        read = (
            (file, picture)
            for file in shards
            for picture in read_pictures(file)
            if picture.id == file.name or self.patterns.allow(picture.id)
        )
        self._parcels[reader] = in_tasks(read, lambda one: (1, len(one[1].data)), task_images)

    def unpack(self, reader: int, slot: int) -> Parcel | None:
        """The next pictures of this reader's shards. They go through the slot, and so not through the main process."""
        read = next(self._parcels[reader], None)
        if read is None or sum(len(picture.data) for _, picture in read) > SLOT_BYTES:
            return read
        packed = pickle.dumps(read)
        if len(packed) > self.slots.shape[1]:
            return read
        self.slots[slot, : len(packed)] = np.frombuffer(packed, np.uint8)
        return len(packed)

    def decode_parcel(self, parcel: Parcel, recipe: Recipe, slot: int) -> tuple[Sheet, int]:
        read = pickle.loads(self.slots[slot, :parcel].data) if isinstance(parcel, int) else parcel
        return self._decode(read, len(read), recipe, slot)

    def decode_files(self, files: Sequence[SourceFile], recipe: Recipe, slot: int) -> tuple[Sheet, int]:
        return self._decode(_read_loose(files), sum(len(file.boxes) or 1 for file in files), recipe, slot)

    def _images(self, file: SourceFile, picture: Picture, recipe: Recipe, room: int) -> tuple[Row, list[_Image]]:
        if isinstance(picture.data, str):
            raise UnreadableError(picture.data)
        reading = reading_of(picture.data, self.reading)
        row = Row(file.name, picture.id, key_of(picture.data), picture.columns, str(reading))
        boxes = dict(zip(row.vector_keys(file.boxes), file.boxes or [""], strict=True))
        lacking = [key for key in boxes if key not in self.settled]
        if not lacking:
            return row, []
        photo, images = decode(picture.data, reading), []
        if file.boxes:
            crops.check_shape(photo, file.aspect)
        for key in lacking:
            shown, size = _cut_out(photo, boxes[key])
            pixels, spans = _for_the_encoder(shown, recipe, room)
            room -= pixels.size
            measures: Sequence[float] = measure_shape(*size)
            if not recipe.framed:
                measures = measure(preparing.without_padding(pixels, shown.size, recipe.preprocessing), *size)
            thumbnail = preparing.thumbnail(photo, boxes[key]) if self.thumbnails else None
            images.append(_Image(key, pixels, spans, measures, thumbnail))
        return row, images

    def _decode(
        self, read: Iterable[tuple[SourceFile, Picture]], count: int, recipe: Recipe, slot: int
    ) -> tuple[Sheet, int]:
        """Also gives the bytes used of the slot. The sheet's own pixels are those that didn't fit in after them."""
        sheet, memory = Sheet(passed=count), self.slots[slot]
        input_bytes = 3 * recipe.preprocessing.size[0] * recipe.preprocessing.size[1]
        images: list[_Image] = []
        spilled: list[Pixels] = []
        used = 0
        for file, picture in read:
            room = len(memory) - used - input_bytes * (count - len(images))
            try:
                row, own = self._images(file, picture, recipe, room)
            except UnreadableError as error:
                sheet.failed.append((file.name, Failure(picture.id, str(error))))
                continue
            sheet.rows.append(row)
            for image in own:
                if spilled or used + image.pixels.size > len(memory):
                    spilled.append(image.pixels.ravel())
                else:
                    memory[used : used + image.pixels.size].reshape(image.pixels.shape)[:] = image.pixels
                    used += image.pixels.size
                images.append(image._replace(pixels=sheet.pixels))
        sheet.passed -= len(images)
        sheet.keys = as_keys(image.key for image in images)
        sheet.measures = np.array([image.measures for image in images])
        sheet.thumbnails = [image.thumbnail for image in images if image.thumbnail]
        sheet.frames = np.array([image.spans for image in images], np.float64) if recipe.framed else None
        sheet.pixels = np.concatenate([sheet.pixels, *spilled])
        return sheet, used
