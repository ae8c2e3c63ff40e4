"""Decoding ahead of the encoder, in a fixed amount of memory.

Beside a CPU encoder, a few threads keep up. A GPU needs every core, and so processes, which hand their pixels
back through a shared file: a pipe would carry only a fraction of the rate.
"""

import signal
import tempfile
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import loky
import numpy as np
from PIL import Image

from featurestore.encoders.identity import Pixels, Preprocessing
from featurestore.images import crops
from featurestore.images.decoding import decode
from featurestore.images.failures import UnreadableError
from featurestore.images.measures import Measures
from featurestore.images.preparing import Prepared, prepare, prepare_boxes, thumbnail
from featurestore.images.scaling import Reading
from featurestore_jobs.resizing import quick_resize

TASK_IMAGES = 16
_TASK_BYTES = 8 << 20


class Wanted(NamedTuple):
    """A file, and the keys of what is needed of it: of each box, or else of the whole."""

    data: bytes
    reading: Reading
    keys: list[bytes]
    boxes: list[str]
    aspect: float | None = None


class Decoded(NamedTuple):
    """`pixels` is only valid until the next image is asked for. Without `measures`, there is a `reason`."""

    key: bytes
    pixels: Pixels | None = None
    measures: Measures | None = None
    thumbnail: bytes | None = None
    reason: str = ""


@dataclass(frozen=True)
class Recipe:
    preprocessing: Preprocessing
    precision: str
    thumbnails: bool = False


@lru_cache(1)
def _mapped(file: str, shape: tuple[int, ...]) -> Pixels:
    return np.memmap(file, np.uint8, "r+", shape=shape)


def _prepared(file: Wanted, recipe: Recipe) -> Iterable[Prepared]:
    if not file.boxes:
        resize = quick_resize if recipe.precision == "fast" else Image.Image.resize
        return [prepare(file.data, recipe.preprocessing, resize=resize, reading=file.reading)]
    photo = decode(file.data, file.reading)
    crops.check_shape(photo, file.aspect)
    return prepare_boxes(photo, file.boxes, recipe.preprocessing)


def _decode_file(file: Wanted, recipe: Recipe) -> list[Decoded]:
    try:
        return [
            Decoded(key, one.pixels, one.measures, thumbnail(one.picture, box) if recipe.thumbnails else None)
            for key, box, one in zip(file.keys, file.boxes or [""], _prepared(file, recipe), strict=True)
        ]
    except UnreadableError as error:
        return [Decoded(key, reason=str(error)) for key in file.keys]


def _decode_task(
    recipe: Recipe, files: list[Wanted], slots: Pixels | tuple[str, tuple[int, ...]], slot: int
) -> list[Decoded]:
    """Pixels go into the slot. Those of a crowded photo that it has no room for are sent back as they are."""
    pixels = (_mapped(*slots) if isinstance(slots, tuple) else slots)[slot]
    decoded = [one for file in files for one in _decode_file(file, recipe)]
    for at, one in enumerate(decoded[:TASK_IMAGES]):
        if one.pixels is not None:
            pixels[at], decoded[at] = one.pixels, one._replace(pixels=None)
    return decoded


def _tasks(files: Iterable[Wanted]) -> Iterator[tuple[list[Wanted], int]]:
    """Some files at a time, and how many images they give."""
    task, images, size = [], 0, 0
    for file in files:
        task.append(file)
        images, size = images + len(file.keys), size + len(file.data)
        if images >= TASK_IMAGES or size > _TASK_BYTES:
            yield task, images
            task, images, size = [], 0, 0
    if task:
        yield task, images


def decode_ahead(
    files: Iterable[Wanted], recipe: Recipe, *, workers: int, ahead: int, processes: bool
) -> Generator[Decoded, None, None]:
    """Decode files in order, about `ahead` images before they are asked for."""
    shape = (max(2 * workers, ahead // TASK_IMAGES) + 1, TASK_IMAGES, *recipe.preprocessing.size, 3)
    with ExitStack() as stack:
        pool: Executor
        shared: Pixels | tuple[str, tuple[int, ...]]
        if processes:
            file = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)), "pixels")
            slots: Pixels = np.asarray(np.memmap(file, np.uint8, "w+", shape=shape))
            shared = (str(file), shape)
            pool = children = loky.ProcessPoolExecutor(
                workers, initializer=signal.signal, initargs=(signal.SIGINT, signal.SIG_IGN)
            )
            stack.callback(children.shutdown, kill_workers=True)
        else:
            shared = slots = np.empty(shape, np.uint8)
            pool = ThreadPoolExecutor(workers)
            stack.callback(pool.shutdown, wait=False, cancel_futures=True)
        running: deque[tuple[int, int, Future[list[Decoded]]]] = deque()

        def oldest() -> Iterator[Decoded]:
            _, slot, future = running.popleft()
            for at, one in enumerate(future.result()):
                yield one._replace(pixels=slots[slot, at]) if at < TASK_IMAGES and one.measures else one

        for number, (task, images) in enumerate(_tasks(files)):
            while len(running) == len(slots) or sum(count for count, _, _ in running) > 2 * TASK_IMAGES * len(slots):
                yield from oldest()
            slot = number % len(slots)
            running.append((images, slot, pool.submit(_decode_task, recipe, task, shared, slot)))
        while running:
            yield from oldest()
