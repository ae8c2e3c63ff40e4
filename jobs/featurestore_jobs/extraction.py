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
from featurestore.images.failures import Failure
from featurestore.images.files import SourceFile
from featurestore.images.seen import Row
from featurestore.images.shards import Picture, read_pictures
from featurestore.images.sources import Patterns
from featurestore.keys import as_keys, key_of
from featurestore.store.encoder_choice import get_encoder, profile_of
from featurestore.store.store import Store
from featurestore.store.thumbnails import add_thumbnails, thumbnail_keys
from featurestore.vectors import Vectors
from featurestore_jobs.decoding import Recipe, decode_ahead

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
        if full or len(self.thumbnails) >= _FLUSH_THUMBNAILS or time.monotonic() - self._flushed >= FLUSH_SECONDS:
            self._flush()

    def _flush(self) -> None:
        if self._writing:
            self._writing.result()
        self._writing = self._writers.submit(self._write, self._done, self.thumbnails)
        self._done, self.thumbnails, self._flushed = [], {}, time.monotonic()

    def _write(self, done: list[tuple[list[bytes], Vectors]], thumbnails: dict[bytes, bytes]) -> None:
        if done:
            keys = as_keys(key for keys, _ in done for key in keys)
            vectors = np.concatenate([vectors for _, vectors in done])
            self.store.cache("images").add(keys, vectors, runtime=self.load().runtime)
        if thumbnails:
            add_thumbnails(self.store.records, self.job.dataset, thumbnails)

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
    result, sink = Extracted(), _Sink(store, job, on_progress)
    have_thumbnails = thumbnail_keys(store.records, job.dataset) if job.thumbnails else set()
    handled: set[bytes] = set()
    only_thumbnail: set[bytes] = set()
    unreadable: dict[bytes, str] = {}

    def wanted(group: list[tuple[bytes, bytes]]) -> Iterator[tuple[bytes, bytes]]:
        keys = as_keys(key for key, _ in group)
        cached = store.cache("images").has(keys).tolist() if existed else [False] * len(group)
        for (key, data), has_vector in zip(group, cached, strict=True):
            if key in handled or (has_vector and (not job.thumbnails or key in have_thumbnails)):
                on_progress(1)
                continue
            handled.add(key)
            if has_vector:
                only_thumbnail.add(key)
            yield key, data

    def to_decode() -> Iterator[tuple[bytes, bytes]]:
        group, size = [], 0
        for file, picture in _read(files, job.patterns):
            if isinstance(picture.data, str):
                result.failed.append((file.name, Failure(picture.id, picture.data)))
                on_progress(1)
                continue
            key = key_of(picture.data)
            result.rows.append(Row(file.name, picture.id, key, picture.columns))
            group.append((key, picture.data))
            size += len(picture.data)
            if len(group) >= _LOOKUP_ROWS or size >= _LOOKUP_BYTES:
                yield from wanted(group)
                sink.flush_if_due()
                group, size = [], 0
        yield from wanted(group)

    if existed := bool(store.declaration()):
        store.cache("images").refresh()
    pending = to_decode()
    with closing(sink):
        if first := next(pending, None):
            # With only a few files to try, which may all be unreadable, the model can wait.
            few = list(islice(pending, _LOOKUP_ROWS))
            identity = store.identity() if existed and len(few) < _LOOKUP_ROWS else None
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
                    if image.thumbnail and image.key not in have_thumbnails:
                        sink.thumbnails[image.key] = image.thumbnail
                    if image.pixels is None:
                        unreadable[image.key] = image.reason
                    if image.pixels is None or image.key in only_thumbnail:
                        on_progress(1)
                    else:
                        sink.add(image.key, image.pixels)
            sink.finish()
    result.failed += [(row.file, Failure(row.id, unreadable[row.key])) for row in result.rows if row.key in unreadable]
    result.rows = [row for row in result.rows if row.key not in unreadable]
    result.encoded = sink.encoded
    return result
