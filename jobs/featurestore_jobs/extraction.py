"""The pipeline: read, hash, decode, encode and store, skipping whatever the cache has."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from contextvars import copy_context
from dataclasses import dataclass, field
from itertools import chain, islice

import loky
import numpy as np

from featurestore.encoders.backends import checked
from featurestore.encoders.identity import Encoder, Pixels, Profile
from featurestore.images.decoding import PLAIN, reading_of
from featurestore.images.failures import Failure, UnreadableError
from featurestore.images.files import SourceFile
from featurestore.images.measures import MEASURES, Measures
from featurestore.images.scaling import Reading
from featurestore.images.seen import Row
from featurestore.images.shards import Picture, read_pictures
from featurestore.images.sources import Patterns
from featurestore.keys import as_keys, key_of
from featurestore.store.encoder_choice import get_encoder, profile_of
from featurestore.store.measures import add_measures
from featurestore.store.stock import Stock
from featurestore.store.store import Store
from featurestore.store.thumbnails import add_thumbnails
from featurestore.vectors import Vectors
from featurestore_jobs.decoding import Decoded, Recipe, Wanted, decode_ahead

FLUSH_SECONDS = 20.0
_FLUSH_ROWS = 32_768
_FLUSH_THUMBNAILS = 2048
_LOOKUP_ROWS, _LOOKUP_BYTES = 64, 32 << 20


@dataclass(frozen=True)
class Job:
    dataset: str
    choice: Profile
    patterns: Patterns
    thumbnails: bool = False
    reading: Reading = PLAIN


@dataclass
class Extracted:
    rows: list[Row] = field(default_factory=list)
    failed: list[tuple[str, Failure]] = field(default_factory=list)
    """Each with the name of the source file that it came from."""
    encoded: set[bytes] = field(default_factory=set)


def _read(files: Sequence[SourceFile], patterns: Patterns) -> Iterator[tuple[SourceFile, Picture]]:
    """Objects in a bucket are fetched by several threads, to hide each request's latency."""
    if files and not files[0].shard and files[0].location.startswith("s3://"):
        with ThreadPoolExecutor(32) as pool:
            fetches = ((file, pool.submit(next, read_pictures(file))) for file in files)
            running = deque(islice(fetches, 64))
            while running:
                running.extend(islice(fetches, 1))
                file, fetch = running.popleft()
                yield file, fetch.result()
        return
    for file in files:
        for picture in read_pictures(file):
            if picture.id == file.name or patterns.allow(picture.id):
                yield file, picture


class _Sink:
    """Encodes full batches and publishes segments, each in a thread of its own so that decoding never waits."""

    def __init__(self, store: Store, job: Job, on_encoded: Callable[[int], object]) -> None:
        self.store, self.job, self.on_encoded = store, job, on_encoded
        self.encoder: Encoder | None = None
        self.encoded: set[bytes] = set()
        self.thumbnails: dict[bytes, bytes] = {}
        self.measures: dict[bytes, Measures] = {}
        self._batches: list[Pixels] = []
        self._batch_keys: list[bytes] = []
        self._done: list[tuple[list[bytes], Vectors]] = []
        self._flushed = time.monotonic()
        self._encoding: tuple[list[bytes], Future[Vectors]] | None = None
        self._writing: Future[None] | None = None
        self._encoders, self._writers = ThreadPoolExecutor(1), ThreadPoolExecutor(1)

    def load(self) -> Encoder:
        if not self.encoder:
            self.encoder = get_encoder(self.store, self.job.choice)
            self._flushed = time.monotonic()
        return self.encoder

    def add(self, key: bytes, pixels: Pixels) -> None:
        if not self._batches:
            encoder = self.load()
            self.store.bind(profile_of(encoder), encoder.model)
            self._batches = [np.empty((encoder.batch_size, *pixels.shape), np.uint8) for _ in range(2)]
        self._batches[0][len(self._batch_keys)] = pixels
        self._batch_keys.append(key)
        if len(self._batch_keys) == len(self._batches[0]):
            self._submit()

    def _submit(self) -> None:
        self._collect()
        if keys := self._batch_keys:
            pixels = self._batches[0][: len(keys)]
            # In this thread's context, so that the encoder's notices reach the result.
            self._encoding = (keys, self._encoders.submit(copy_context().run, self.load().encode_images, pixels))
            self._batches.reverse()
            self._batch_keys = []

    def _collect(self) -> None:
        if self._encoding:
            (keys, future), self._encoding = self._encoding, None
            self._done.append((keys, checked(future.result(), self.load())))
            self.encoded.update(keys)
            self.on_encoded(len(keys))
        self.flush_if_due()

    def flush_if_due(self) -> None:
        full = len(self._done) * self.encoder.batch_size >= _FLUSH_ROWS if self.encoder else False
        full = full or len(self.thumbnails) >= _FLUSH_THUMBNAILS
        if full or time.monotonic() - self._flushed >= FLUSH_SECONDS:
            self._flush()

    def _flush(self) -> None:
        if self._writing:
            self._writing.result()
        self._writing = self._writers.submit(
            copy_context().run, self._write, self._done, self.thumbnails, self.measures
        )
        self._done, self.thumbnails, self.measures, self._flushed = [], {}, {}, time.monotonic()

    def _write(
        self, done: list[tuple[list[bytes], Vectors]], thumbnails: dict[bytes, bytes], measures: dict[bytes, Measures]
    ) -> None:
        if done:
            keys = as_keys(key for keys, _ in done for key in keys)
            vectors = np.concatenate([vectors for _, vectors in done])
            self.store.cache("images").add(keys, vectors, runtime=self.load().runtime)
        if thumbnails:
            add_thumbnails(self.store.records, self.job.dataset, thumbnails)
        if measures:
            columns = dict(zip(MEASURES, np.array(list(measures.values())).T, strict=True))
            add_measures(self.store.records, self.job.dataset, as_keys(measures), columns)

    def finish(self) -> None:
        self._submit()
        self._collect()

    def close(self) -> None:
        """Keeps what is already encoded, after an error or Ctrl-C too."""
        self._encoders.shutdown(wait=False, cancel_futures=True)
        with self._writers:
            self._flush()
            assert self._writing
            self._writing.result()


class _Plan:
    """Reads and hashes the files, and says which must be decoded: for a vector, a thumbnail or their measures."""

    def __init__(self, store: Store, job: Job, on_progress: Callable[[int], object]) -> None:
        self.job, self.on_progress = job, on_progress
        self.stock = Stock(store, job.dataset, thumbnails=job.thumbnails)
        self.rows: list[tuple[Row, list[bytes]]] = []
        self.failed: list[tuple[str, Failure]] = []
        self.to_encode: set[bytes] = set()
        self.to_measure: set[bytes] = set()
        self._handled: set[bytes] = set()

    def _hashed(self, file: SourceFile, picture: Picture) -> Wanted | None:
        try:
            if isinstance(picture.data, str):
                raise UnreadableError(picture.data)
            reading = reading_of(picture.data, self.job.reading)
        except UnreadableError as error:
            self.failed.append((file.name, Failure(picture.id, str(error))))
            self.on_progress(len(file.boxes) or 1)
            return None
        row = Row(file.name, picture.id, key_of(picture.data), picture.columns, str(reading))
        keys = row.vector_keys(file.boxes)
        self.rows.append((row, keys))
        return Wanted(picture.data, reading, keys, list(file.boxes), file.aspect)

    def _lacking(self, group: list[Wanted]) -> Iterator[Wanted]:
        keys = as_keys(key for file in group for key in file.keys)
        lacks = self.stock.lacks(keys)
        self.to_encode.update(keys[lacks.vector].tolist())
        self.to_measure.update(keys[lacks.measures].tolist())
        needed = set(keys[lacks.anything].tolist())
        for file in group:
            new = {key: at for at, key in enumerate(file.keys) if key in needed and key not in self._handled}
            self._handled.update(new)
            self.on_progress(len(file.keys) - len(new))
            if new:
                yield file._replace(keys=list(new), boxes=[file.boxes[at] for at in new.values() if file.boxes])

    def wanted(self, files: Sequence[SourceFile], between_groups: Callable[[], None]) -> Iterator[Wanted]:
        group, size = [], 0
        for file, picture in _read(files, self.job.patterns):
            if one := self._hashed(file, picture):
                group.append(one)
                size += len(one.data)
            if len(group) >= _LOOKUP_ROWS or size >= _LOOKUP_BYTES:
                yield from self._lacking(group)
                between_groups()
                group, size = [], 0
        yield from self._lacking(group)

    def outcome(self, unreadable: dict[bytes, str], encoded: set[bytes]) -> Extracted:
        result = Extracted(failed=self.failed, encoded=encoded)
        for row, keys in self.rows:
            if reason := next((unreadable[key] for key in keys if key in unreadable), None):
                result.failed.append((row.file, Failure(row.id, reason)))
            else:
                result.rows.append(row)
        return result


def _keep(image: Decoded, plan: _Plan, sink: _Sink) -> None:
    assert image.pixels is not None
    assert image.measures
    if image.key in plan.to_encode:
        sink.add(image.key, image.pixels)
    else:
        plan.on_progress(1)
    if image.thumbnail and image.key not in plan.stock.pictured:
        sink.thumbnails[image.key] = image.thumbnail
    if image.key in plan.to_measure:
        sink.measures[image.key] = image.measures


def extract(
    store: Store,
    files: Sequence[SourceFile],
    job: Job,
    *,
    on_progress: Callable[[int], object] = lambda images: None,
    workers: int | None = None,
    processes: bool | None = None,
) -> Extracted:
    """Bring the files' images into the cache. No model is loaded until one of them needs it."""
    plan, sink = _Plan(store, job, on_progress), _Sink(store, job, on_progress)
    unreadable: dict[bytes, str] = {}
    pending = plan.wanted(files, sink.flush_if_due)
    with closing(sink):
        if first := next(pending, None):
            # With only a few files to encode, which may all be unreadable, the model can wait.
            few = list(islice(pending, _LOOKUP_ROWS))
            identity = store.identity() if store.declaration() and len(plan.to_encode) <= _LOOKUP_ROWS else None
            identity = identity or sink.load().identity
            on_gpu = bool(sink.encoder and sink.encoder.runtime.get("device") == "cuda")
            decoded = decode_ahead(
                chain([first], few, pending),
                Recipe(identity.preprocessing, identity.precision, job.thumbnails),
                workers=workers or min(loky.cpu_count(), 64 if on_gpu else 4),
                ahead=2 * sink.encoder.batch_size if sink.encoder else 0,
                processes=on_gpu if processes is None else processes,
            )
            with closing(decoded):
                for image in decoded:
                    if image.reason:
                        unreadable[image.key] = image.reason
                        on_progress(1)
                    else:
                        _keep(image, plan, sink)
            sink.finish()
    return plan.outcome(unreadable, sink.encoded)
