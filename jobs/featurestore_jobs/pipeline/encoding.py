"""Gathering sheets into batches, and encoding them in a thread for each device so that decoding never waits."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from contextvars import copy_context
from typing import Any, NamedTuple, cast

import numpy as np

from featurestore.encoders.backends import checked
from featurestore.encoders.identity import Encoder, Pixels
from featurestore.keys import Keys, join
from featurestore.vectors import Floats, Mask, Vectors
from featurestore_jobs.pipeline.sheets import DeviceEncoder, Frames, Sheet

_BATCH_BYTES = 512 << 20
_BATCHES_ALONE = 4


class Encoded(NamedTuple):
    """Vectors, and the measures that were taken on the way."""

    keys: Keys
    vectors: Vectors
    measured: Keys
    measures: Floats


class _Upload(NamedTuple):
    """A sheet whose pixels are on the device."""

    pixels: Any
    frames: Frames
    keys: Keys
    shapes: Floats
    to_encode: Mask
    to_measure: Mask


def _encode_inputs(encoder: Encoder, keys: Keys, pixels: Pixels) -> Encoded:
    return Encoded(keys, checked(encoder.encode_images(pixels), encoder), keys[:0], np.empty(0))


def _encode_uploads(encoder: DeviceEncoder, uploads: list[_Upload]) -> Encoded:
    pixels, *columns = zip(*uploads, strict=True)
    frames, keys, shapes, to_encode, to_measure = map(np.concatenate, columns)
    vectors, measures = encoder.encode_frames(list(pixels), frames, to_encode)
    return Encoded(keys[to_encode], checked(vectors, encoder), keys[to_measure], np.c_[measures, shapes][to_measure])


class Encoding(ExitStack):
    """The devices take batches in turn. Results go to `keep` in order, in the caller's thread."""

    def __init__(self, encoder: Encoder, keep: Callable[[Encoded], None]) -> None:
        super().__init__()
        self._keep, self._batch_size = keep, encoder.batch_size
        self._lanes = deque([self._lane(encoder)])
        self._siblings: Future[list[DeviceEncoder]] | None = None
        self._batches = 0
        self._running: deque[tuple[Future[Encoded], Pixels | None]] = deque()
        self._uploads: list[_Upload] = []
        self._keys: list[Keys] = []
        self._inputs: Pixels | None = None
        self._spare: list[Pixels] = []

    def _lane(self, encoder: Encoder) -> tuple[Encoder, ThreadPoolExecutor]:
        thread = ThreadPoolExecutor(1)
        self.callback(thread.shutdown, wait=False, cancel_futures=True)
        return encoder, thread

    def add_inputs(self, keys: Keys, pixels: Pixels, wanted: Mask) -> None:
        """Pixels that are the model's input already."""
        rows = np.flatnonzero(wanted)
        while len(rows):
            if self._inputs is None:
                shape = (self._batch_size, *pixels.shape[1:])
                self._inputs = self._spare.pop() if self._spare else np.empty(shape, np.uint8)
            room = self._inputs[sum(map(len, self._keys)) :]
            now, rows = rows[: len(room)], rows[len(room) :]
            np.take(pixels, now, axis=0, out=room[: len(now)], mode="clip")  # Any other mode copies twice.
            self._keys.append(keys[now])
            if len(now) == len(room):
                self._submit_inputs()

    def add_frames(self, sheet: Sheet, frames: Frames, to_encode: Mask, to_measure: Mask) -> None:
        encoder = cast(DeviceEncoder, self._lanes[0][0])
        upload = _Upload(encoder.upload(sheet.pixels), frames, sheet.keys, sheet.measures, to_encode, to_measure)
        self._uploads.append(upload)
        images, size = sum(len(one.keys) for one in self._uploads), sum(len(one.pixels) for one in self._uploads)
        if images >= self._batch_size or size >= _BATCH_BYTES:
            self._submit_uploads()

    def _submit_inputs(self) -> None:
        if self._inputs is not None:
            keys, inputs, self._keys, self._inputs = join(self._keys), self._inputs, [], None
            self._submit(_encode_inputs, keys, inputs[: len(keys)], buffer=inputs)

    def _submit_uploads(self) -> None:
        if self._uploads:
            uploads, self._uploads = self._uploads, []
            self._submit(_encode_uploads, uploads)

    def _submit(self, work: Callable[..., Encoded], *arguments: Any, buffer: Pixels | None = None) -> None:
        self._collect(leaving=len(self._lanes))  # So each device finds its next batch waiting.
        encoder, thread = self._lanes[0]
        # In this thread's context, so that the encoder's notices reach the result.
        self._running.append((thread.submit(copy_context().run, work, encoder, *arguments), buffer))
        if not self._uploads:  # Those lie on the device whose turn it is.
            self._batches += 1
            self._lanes.rotate(-1)
            self._recruit(encoder)

    def _recruit(self, encoder: Encoder) -> None:
        """A job that goes on after its first batches gets the other GPUs too. They load while this one works."""
        if self._batches == _BATCHES_ALONE and isinstance(encoder, DeviceEncoder):
            self._siblings = self._lane(encoder)[1].submit(copy_context().run, encoder.siblings)
        if self._siblings and self._siblings.done():
            self._lanes.extend(map(self._lane, self._siblings.result()))
            self._siblings = None

    def _collect(self, *, leaving: int) -> None:
        while len(self._running) > leaving:
            future, buffer = self._running.popleft()
            self._keep(future.result())
            if buffer is not None:
                self._spare.append(buffer)

    def finish(self) -> None:
        self._submit_uploads()
        self._submit_inputs()
        self._collect(leaving=0)
