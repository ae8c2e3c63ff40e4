"""Keeping decoders busy ahead of the encoder, in a fixed amount of memory.

Beside a CPU encoder, a few threads keep up. A GPU needs every core, and so processes. They hand their pixels back
through shared memory: a pipe would carry only a fraction of the rate.
"""

import os
import signal
import sys
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from math import prod
from multiprocessing.heap import Arena
from multiprocessing.reduction import ForkingPickler
from typing import Any

import loky
import numpy as np
from numpy.typing import DTypeLike, NDArray

from featurestore.images.files import SourceFile
from featurestore.keys import KeyIndex, as_keys
from featurestore_jobs.pipeline.decoding import SLOT_BYTES, Decoder, Parcel, Recipe, in_tasks
from featurestore_jobs.pipeline.sheets import Sheet

_THREAD_TASK_IMAGES, _PROCESS_TASK_IMAGES = 16, 64  # A task for a process costs the main one half a millisecond.
_DECODERS_A_READER = 4
_NICENESS = 10  # The threads that feed the GPU must not queue for a core behind the decoders.
_ENVIRONMENT = {
    "LOKY_MAX_MEMORY_LEAK_SIZE": "1e15",  # loky would take the shared memory for a leak, and replace the process.
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
}
_decoder: Decoder
"""That of this process, if it is a decoding one."""


class _Shared:
    """An array that new processes can map. It has no name, and so can't outlive them."""

    def __init__(self, shape: tuple[int, ...], dtype: DTypeLike) -> None:
        self._shape, self._dtype = shape, np.dtype(dtype)
        self._arena = Arena(max(1, prod(shape) * self._dtype.itemsize))

    def __getstate__(self) -> tuple[Any, ...]:
        """Only the standard library's pickler can pass an arena on, and loky has its own."""
        return self._shape, self._dtype, bytes(ForkingPickler.dumps(self._arena))

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._shape, self._dtype, arena = state
        self._arena = ForkingPickler.loads(arena)

    @classmethod
    def copy_of(cls, array: NDArray[Any]) -> "_Shared":
        shared = cls(array.shape, array.dtype)
        shared.array()[:] = array
        return shared

    def array(self) -> NDArray[Any]:
        return np.ndarray(self._shape, self._dtype, self._arena.buffer)


def _start(decoder: Decoder, slots: _Shared, keys: _Shared, tags: _Shared) -> None:
    global _decoder
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if sys.platform != "win32":
        os.nice(_NICENESS)
    _decoder = replace(decoder, slots=slots.array(), settled=KeyIndex(keys.array(), tags.array()))


def _call(method: Callable[..., Any], *arguments: Any) -> Any:
    return method(_decoder, *arguments)


class Decoders(ExitStack):
    """`decoder` is the pattern for them all, and gets its slots here."""

    def __init__(self, decoder: Decoder, files: Sequence[SourceFile], *, workers: int, processes: bool) -> None:
        super().__init__()
        self._files, self._processes = files, processes
        self._task_images = _PROCESS_TASK_IMAGES if processes else _THREAD_TASK_IMAGES
        readers = min(len(files), -(-workers // _DECODERS_A_READER)) if files and files[0].shard else 0
        shape = (2 * workers + readers + 1, SLOT_BYTES)
        if processes:
            slots, settled = _Shared(shape, np.uint8), decoder.settled
            self.slots = slots.array()
            pattern = replace(decoder, settled=KeyIndex(as_keys([])))
            self._start = (pattern, slots, _Shared.copy_of(settled.keys), _Shared.copy_of(settled.tags))
        else:
            self.slots = np.empty(shape, np.uint8)
        self._decoder = replace(decoder, slots=self.slots)
        self._free = list(range(len(self.slots)))
        self._pool = self._executor(workers)
        self._readers = [self._executor(1) for _ in range(readers)]

    def _executor(self, workers: int) -> Executor:
        if not self._processes:
            threads = ThreadPoolExecutor(workers)
            self.callback(threads.shutdown, wait=False, cancel_futures=True)
            return threads
        children = loky.ProcessPoolExecutor(workers, initializer=_start, initargs=self._start, env=_ENVIRONMENT)
        self.callback(children.shutdown, kill_workers=True)
        children.submit(int)  # They start now, while the model loads.
        return children

    def _submit(self, executor: Executor, method: Callable[..., Any], *arguments: Any) -> Future[Any]:
        if self._processes:
            return executor.submit(_call, method, *arguments)
        return executor.submit(method, self._decoder, *arguments)

    def _loose_tasks(self) -> Iterator[tuple[Callable[..., Any], object, int]]:
        for files in in_tasks(self._files, lambda file: (len(file.boxes) or 1, file.size), self._task_images):
            yield Decoder.decode_files, files, self._free.pop()

    def _shard_tasks(self) -> Iterator[tuple[Callable[..., Any], object, int]]:
        """A shard can only be read in order. So each has one reader, whose pictures go to all the decoders."""

        def unpack(reader: int) -> tuple[int, int, Future[Parcel | None]]:
            slot = self._free.pop()
            return reader, slot, self._submit(self._readers[reader], Decoder.unpack, reader, slot)

        count = len(self._readers)
        for reader, executor in enumerate(self._readers):
            self._submit(executor, Decoder.open_shards, reader, self._files[reader::count], self._task_images)
        reading = deque(map(unpack, range(count)))
        while reading:
            reader, slot, future = reading.popleft()
            parcel = future.result()
            if parcel is None:
                self._free.append(slot)
            else:
                reading.append(unpack(reader))
                yield Decoder.decode_parcel, parcel, slot

    def sheets(self, recipe: Callable[[], Recipe]) -> Generator[Sheet, None, None]:
        """`recipe` is asked for each task, since it changes once the encoder is loaded."""
        running: deque[tuple[int, Future[tuple[Sheet, int]]]] = deque()

        def oldest() -> Iterator[Sheet]:
            slot, future = running.popleft()
            sheet, used = future.result()
            in_slot = self.slots[slot, :used]
            sheet.pixels = np.concatenate([in_slot, sheet.pixels]) if len(sheet.pixels) else in_slot
            yield sheet
            self._free.append(slot)

        for method, task, slot in self._shard_tasks() if self._readers else self._loose_tasks():
            running.append((slot, self._submit(self._pool, method, task, recipe(), slot)))
            if not self._free:
                yield from oldest()
        while running:
            yield from oldest()
