"""The pipeline: read, hash, decode, encode and store, skipping whatever the cache has."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from contextvars import copy_context
from dataclasses import dataclass, field

import loky
import numpy as np

from featurestore.encoders.identity import Encoder, Pixels, Profile
from featurestore.images.decoding import PLAIN
from featurestore.images.failures import Failure
from featurestore.images.files import SourceFile
from featurestore.images.measures import MEASURES
from featurestore.images.scaling import Reading
from featurestore.images.seen import Row
from featurestore.images.sources import Patterns
from featurestore.keys import Keys, join
from featurestore.store.encoder_choice import get_encoder, profile_of
from featurestore.store.measures import add_measures
from featurestore.store.stock import Stock
from featurestore.store.store import Store
from featurestore.store.thumbnails import add_thumbnails
from featurestore.vectors import Floats, Mask, Vectors
from featurestore_jobs.pipeline.decoders import Decoders
from featurestore_jobs.pipeline.decoding import Decoder, Recipe
from featurestore_jobs.pipeline.encoding import Encoded, Encoding
from featurestore_jobs.pipeline.sheets import DeviceEncoder, Sheet

FLUSH_SECONDS = 20.0
_FLUSH_ROWS = 32_768
_FLUSH_THUMBNAILS = 2048
_MOST_THREADS, _MOST_PROCESSES = 4, 64
_FILES_FOR_PROCESSES, _BYTES_FOR_PROCESSES = 1000, 100 << 20  # Threads finish less before processes have started.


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


@dataclass
class _Unsaved:
    vectors: list[tuple[Keys, Vectors]] = field(default_factory=list)
    measures: list[tuple[Keys, Floats]] = field(default_factory=list)
    thumbnails: dict[bytes, bytes] = field(default_factory=dict)
    rows: int = 0


class _Saver:
    """Publishes what is finished from time to time, in a thread of its own."""

    def __init__(self, store: Store, dataset: str) -> None:
        self._store, self._dataset = store, dataset
        self.unsaved, self.saved_at = _Unsaved(), time.monotonic()
        self.encoder: Encoder | None = None
        self._writing: Future[None] | None = None
        self._writer = ThreadPoolExecutor(1)

    def save_if_due(self) -> None:
        is_full = self.unsaved.rows >= _FLUSH_ROWS or len(self.unsaved.thumbnails) >= _FLUSH_THUMBNAILS
        if is_full or time.monotonic() - self.saved_at >= FLUSH_SECONDS:
            self._save()

    def _save(self) -> Future[None]:
        if self._writing:
            self._writing.result()
        self._writing = self._writer.submit(copy_context().run, self._write, self.unsaved)
        self.unsaved, self.saved_at = _Unsaved(), time.monotonic()
        return self._writing

    def _write(self, unsaved: _Unsaved) -> None:
        if unsaved.vectors and self.encoder:
            keys, vectors = zip(*unsaved.vectors, strict=True)
            self._store.cache("images").add(join(keys), np.concatenate(vectors), runtime=self.encoder.runtime)
        if unsaved.thumbnails:
            add_thumbnails(self._store.records, self._dataset, unsaved.thumbnails)
        if unsaved.measures:
            keys, measures = zip(*unsaved.measures, strict=True)
            columns = dict(zip(MEASURES, np.concatenate(measures).T, strict=True))
            add_measures(self._store.records, self._dataset, join(keys), columns)

    def close(self) -> None:
        """Keeps what is already encoded, after an error or Ctrl-C too."""
        with self._writer:
            self._save().result()


class _Run(ExitStack):
    """Takes from each sheet what the store lacks. The model is loaded only when something needs it."""

    def __init__(self, store: Store, job: Job, stock: Stock, slots: Pixels, on_progress: Callable[[int], object]):
        super().__init__()
        self._store, self._job, self._stock, self._slots, self._on_progress = store, job, stock, slots, on_progress
        self._saver = self.enter_context(closing(_Saver(store, job.dataset)))
        self._encoding: Encoding | None = None
        self._met: set[bytes] = set()
        self.result = Extracted()
        self.framed = False
        known = store.identity() if store.declaration() else None
        self.identity = known or self._load().identity

    def _load(self) -> Encoder:
        if not self._saver.encoder:
            self._saver.encoder = encoder = get_encoder(self._store, self._job.choice)
            if isinstance(encoder, DeviceEncoder) and encoder.resizes:
                self.enter_context(encoder.pin(self._slots))
                self.framed = True
            self._saver.saved_at = time.monotonic()
        return self._saver.encoder

    def _started(self) -> Encoding:
        if not self._encoding:
            encoder = self._load()
            self._store.bind(profile_of(encoder), encoder.model)
            self._encoding = self.enter_context(Encoding(encoder, self._keep))
        return self._encoding

    def _keep(self, encoded: Encoded) -> None:
        unsaved = self._saver.unsaved
        if len(encoded.keys):
            unsaved.vectors.append((encoded.keys, encoded.vectors))
            unsaved.rows += len(encoded.keys)
        if len(encoded.measured):
            unsaved.measures.append((encoded.measured, encoded.measures))
        self.result.encoded.update(encoded.keys.tolist())
        self._on_progress(len(encoded.keys))
        self._saver.save_if_due()

    def _first_met(self, keys: Keys) -> Mask:
        is_first = np.zeros(len(keys), bool)
        for at, key in enumerate(keys.tolist()):
            is_first[at] = key not in self._met
            self._met.add(key)
        return is_first

    def take(self, sheet: Sheet) -> None:
        self.result.rows += sheet.rows
        self.result.failed += sheet.failed
        lacks, is_first = self._stock.lacks(sheet.keys), self._first_met(sheet.keys)
        to_encode, to_measure = lacks.vector & is_first, lacks.measures & is_first
        self._on_progress(sheet.passed + int((~to_encode).sum()))
        if sheet.frames is not None and (to_encode | to_measure).any():
            self._started().add_frames(sheet, sheet.frames, to_encode, to_measure)
        if sheet.frames is None and to_encode.any():
            inputs = sheet.pixels.reshape(-1, *self.identity.preprocessing.size, 3)
            self._started().add_inputs(sheet.keys, inputs, to_encode)
        if sheet.frames is None and to_measure.any():
            self._saver.unsaved.measures.append((sheet.keys[to_measure], sheet.measures[to_measure]))
        for key, thumbnail, first in zip(sheet.keys.tolist(), sheet.thumbnails, is_first, strict=False):
            if first and key not in self._stock.pictured:
                self._saver.unsaved.thumbnails[key] = thumbnail
        self._saver.save_if_due()

    def finish(self) -> Extracted:
        if self._encoding:
            self._encoding.finish()
        return self.result


def _needs_processes(store: Store, files: Sequence[SourceFile], cores: int) -> bool:
    """Threads use only a few cores. That is enough where there are no more, unless a GPU is known to be waiting."""
    on_gpu = getattr(store.encoder, "runtime", {}).get("device") == "cuda"
    is_large = len(files) >= _FILES_FOR_PROCESSES or sum(file.size for file in files) >= _BYTES_FOR_PROCESSES
    return is_large and (on_gpu or cores > _MOST_THREADS)


def extract(
    store: Store,
    files: Sequence[SourceFile],
    job: Job,
    *,
    on_progress: Callable[[int], object] = lambda images: None,
    cores: int | None = None,
    processes: bool | None = None,
) -> Extracted:
    """Bring the files' images into the cache."""
    cores = cores or loky.cpu_count()
    processes = _needs_processes(store, files, cores) if processes is None else processes
    stock = Stock(store, job.dataset, thumbnails=job.thumbnails)
    decoder = Decoder(np.empty(0, np.uint8), stock.settled(), job.reading, job.patterns, job.thumbnails)
    workers = min(cores, _MOST_PROCESSES if processes else _MOST_THREADS)
    with (
        Decoders(decoder, files, workers=workers, processes=processes) as decoders,
        _Run(store, job, stock, decoders.slots, on_progress) as run,
    ):
        quick = run.identity.precision == "fast" and not processes
        for sheet in decoders.sheets(lambda: Recipe(run.identity.preprocessing, run.framed, quick)):
            run.take(sheet)
        return run.finish()
