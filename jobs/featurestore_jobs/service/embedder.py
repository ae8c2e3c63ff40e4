"""Vectors for concurrent requests: from memory, from the store, or from one thread that encodes in batches."""

import logging
import queue
import threading
import time
from collections import OrderedDict
from collections.abc import Mapping
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from featurestore import limits
from featurestore.encoders.backends import checked
from featurestore.errors import FeaturestoreError
from featurestore.keys import Kind, as_keys
from featurestore.plumbing.objects import NotWritableError, OccupiedError
from featurestore.store import compaction
from featurestore.store.binding import ReplacedError
from featurestore.store.cache import SERVICE_OWNER
from featurestore.store.encoder_choice import get_encoder, get_text_encoder, profile_of
from featurestore.store.store import Store
from featurestore.vectors import Vectors, widen

log = logging.getLogger("featurestore.service")
_REMEMBERED = 20_000
_BATCH_INPUTS = 256
_TEXTS_AN_IMAGE = 32  # The room that it takes in the queue.
_WRITE_SECONDS = 2.0
_WRITE_ROWS = 32
_WRITES_A_MERGE = 64
_MOST_UNWRITTEN = 50_000


class BusyError(FeaturestoreError):
    """The queue is full."""


class Answer(NamedTuple):
    vector: Vectors
    cut: bool


Answers = dict[bytes, Answer]


class _Request(NamedTuple):
    kind: Kind
    inputs: Mapping[bytes, Any]
    future: Future[Answers]


class Embedder:
    """An answer is written before it is sent, unless writes come so fast that they are better gathered."""

    def __init__(self, store: Store, *, read_only: bool) -> None:
        self.store, self._read_only = store, read_only
        self._memory: OrderedDict[tuple[Kind, bytes], Answer] = OrderedDict()
        self._unwritten: dict[Kind, Answers] = {"texts": {}, "images": {}}
        self._queue: queue.SimpleQueue[_Request | None] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._queued = self._writes = 0
        self._written = 0.0
        self._trouble: type | None = None
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._queue.put(None)
        self._thread.join()

    def remembered(self, kind: Kind, keys: list[bytes]) -> Answers:
        with self._lock:
            found = {key: self._memory[kind, key] for key in keys if (kind, key) in self._memory}
            for key in found:
                self._memory.move_to_end((kind, key))
        return found

    def _remember(self, kind: Kind, answers: Answers) -> Answers:
        with self._lock:
            self._memory.update(((kind, key), answer) for key, answer in answers.items())
            while len(self._memory) > _REMEMBERED:
                self._memory.popitem(last=False)
        return answers

    def cached(self, kind: Kind, keys: list[bytes]) -> Answers:
        self.store.records.binding.check_unchanged()
        found, cache = self.remembered(kind, keys), self.store.cache(kind)
        rest = as_keys(key for key in dict.fromkeys(keys) if key not in found)
        rest = rest[cache.has(rest)]
        if len(rest):
            stored = zip(rest.tolist(), widen(cache.read(rest)), cache.was_cut(rest).tolist(), strict=True)
            found |= self._remember(kind, {key: Answer(vector.copy(), cut) for key, vector, cut in stored})
        return found

    def submit(self, kind: Kind, inputs: Mapping[bytes, Any]) -> Future[Answers]:
        """Queue texts or pixels by key."""
        request = _Request(kind, inputs, Future())
        with self._lock:
            if self._queued + _room(request) > limits.QUEUED_INPUTS:
                raise BusyError("The encoder's queue is full. Try again shortly.")
            if sum(map(len, self._unwritten.values())) > _MOST_UNWRITTEN:
                raise BusyError("New vectors can't be stored just now, and many are waiting. Try again later.")
            self._queued += _room(request)
        request.future.set_running_or_notify_cancel()
        self._queue.put(request)
        return request.future

    def _next_batch(self) -> tuple[list[_Request], bool]:
        """The requests that are waiting, after a while for the first, and whether the service is still running."""
        batch: list[_Request] = []
        with suppress(queue.Empty):
            while sum(map(_room, batch)) < _BATCH_INPUTS:
                request = self._queue.get(block=not batch, timeout=_WRITE_SECONDS)
                if request is None:
                    return batch, False
                batch.append(request)
        return batch, True

    def _work(self) -> None:
        running = True
        while running:
            batch, running = self._next_batch()
            try:
                answers = {kind: self._answer(kind, batch) for kind in {request.kind for request in batch}}
                self._write(now=not running)
                for request in batch:
                    request.future.set_result({key: answers[request.kind][key] for key in request.inputs})
            except Exception as error:  # The thread must outlive any one batch; its callers get the error.
                for request in batch:
                    request.future.set_exception(error)
            with self._lock:
                self._queued -= sum(map(_room, batch))

    def _answer(self, kind: Kind, batch: list[_Request]) -> Answers:
        inputs = {key: value for request in batch if request.kind == kind for key, value in request.inputs.items()}
        cache = self.store.cache(kind)
        self.store.records.binding.check_unchanged()
        cache.refresh()
        answers = self.cached(kind, list(inputs))
        if new := {key: value for key, value in inputs.items() if key not in answers}:
            if kind == "texts":
                encoder = get_text_encoder(self.store)
                vectors, cut = encoder.encode_texts(list(new.values()))
            else:
                encoder = get_encoder(self.store)
                vectors, cut = encoder.encode_images(np.stack(list(new.values()))), np.zeros(len(new), bool)
            # Rounded as the store will round them, so that an answer never changes.
            vectors = widen(checked(vectors, encoder).astype(cache.dtype))
            fresh = {key: Answer(v.copy(), c) for key, v, c in zip(new, vectors, cut.tolist(), strict=True)}
            answers |= self._remember(kind, fresh)
            if not self._read_only:
                self._unwritten[kind] |= fresh
        return answers

    def _write(self, *, now: bool) -> None:
        """What can't be written just now is tried again, unless the store takes no writes at all."""
        rows = sum(map(len, self._unwritten.values()))
        due = time.monotonic() - self._written >= _WRITE_SECONDS or (rows >= _WRITE_ROWS and not self._trouble)
        if not rows or not (now or due):
            return
        try:
            with self.store.writing(wait=now):
                self._store_unwritten()
            self._trouble, kept = None, False
        except (FeaturestoreError, OSError) as error:
            final = isinstance(error, NotWritableError | ReplacedError) and not isinstance(error, OccupiedError)
            kept = not (final or now)
            if self._trouble is not type(error) or now:
                log.warning("New vectors are served, but %s. %s", "stored later" if kept else "not stored", error)
            self._trouble = type(error)
        self._written = time.monotonic()
        if not kept:
            self._unwritten = {"texts": {}, "images": {}}

    def _store_unwritten(self) -> None:
        encoder = get_text_encoder(self.store)
        self.store.bind(profile_of(encoder), encoder.model)
        self._writes += 1
        for kind, answers in self._unwritten.items():
            cache, owner = self.store.cache(kind), SERVICE_OWNER if kind == "texts" else None
            if answers:
                vectors, cut = (np.array(column) for column in zip(*answers.values(), strict=True))
                cache.add(as_keys(answers), vectors, cut=cut, runtime=encoder.runtime, owner=owner)
            if self._writes % _WRITES_A_MERGE == 0:
                compaction.merge(cache)


def _room(request: _Request) -> int:
    return len(request.inputs) * (_TEXTS_AN_IMAGE if request.kind == "images" else 1)
