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

from featurestore.encoders.identity import Pixels, Preprocessing
from featurestore.images import decoding

TASK_IMAGES = 16
_TASK_BYTES = 8 << 20


class Decoded(NamedTuple):
    """`pixels` is only valid until the next image is asked for."""

    key: bytes
    pixels: Pixels | None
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


def _decode_task(
    recipe: Recipe, files: list[bytes], slots: Pixels | tuple[str, tuple[int, ...]], slot: int
) -> list[tuple[bytes | None, str]]:
    pixels = (_mapped(*slots) if isinstance(slots, tuple) else slots)[slot]
    outcomes: list[tuple[bytes | None, str]] = []
    for at, data in enumerate(files):
        try:
            pixels[at], image = decoding.prepare(data, recipe.preprocessing, recipe.precision)
        except decoding.UnreadableError as error:
            outcomes.append((None, str(error)))
            continue
        outcomes.append((decoding.thumbnail(image) if recipe.thumbnails else None, ""))
        del image
    return outcomes


def _tasks(files: Iterable[tuple[bytes, bytes]]) -> Iterator[tuple[list[bytes], list[bytes]]]:
    keys, task, size = [], [], 0
    for key, data in files:
        keys.append(key)
        task.append(data)
        size += len(data)
        if len(task) == TASK_IMAGES or size > _TASK_BYTES:
            yield keys, task
            keys, task, size = [], [], 0
    if task:
        yield keys, task


def decode_ahead(
    files: Iterable[tuple[bytes, bytes]], recipe: Recipe, *, workers: int, ahead: int, processes: bool
) -> Generator[Decoded, None, None]:
    """Decode (key, bytes) pairs in order, about `ahead` images before they are asked for."""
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
        running: deque[tuple[list[bytes], int, Future[list[tuple[bytes | None, str]]]]] = deque()

        def oldest() -> Iterator[Decoded]:
            keys, slot, future = running.popleft()
            for at, (thumbnail, reason) in enumerate(future.result()):
                yield Decoded(keys[at], None if reason else slots[slot, at], thumbnail, reason)

        for number, (keys, task) in enumerate(_tasks(files)):
            if len(running) == len(slots):
                yield from oldest()
            slot = number % len(slots)
            running.append((keys, slot, pool.submit(_decode_task, recipe, task, shared, slot)))
        while running:
            yield from oldest()
