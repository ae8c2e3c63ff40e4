"""The rows of a view that are nearest to some vectors: by a scan, or through the version's index."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from featurestore.analyzers import neighbours
from featurestore.analyzers.neighbours import InvertedIndex
from featurestore.analyzers.prototypes import sample
from featurestore.keys import text_keys
from featurestore.plumbing.objects import NotWritableError
from featurestore.sentences import built_in_sentences
from featurestore.store import indexes
from featurestore.store.indexes import IndexRecord
from featurestore.store.references import resolve
from featurestore.store.store import Store
from featurestore.vectors import Floats, Indices, Vectors, VectorsLike
from featurestore.view.view import View, open_view

EXACT_UP_TO = 50_000
_FIRST_QUERY_BYTES = 1 << 28
"""An index holds all the vectors. Over this size, one is loaded only once a second query shows that it will pay."""
_INDEX_BYTES = 8 << 30
_TUNING_QUERIES = 400


@dataclass(frozen=True)
class Nearest:
    """Rows, nearest first, with each one's cosine to the query that it is nearest to."""

    rows: Indices
    cosines: Floats
    queries: Indices
    exact: bool


def scan(view: View, queries: Vectors, k: int) -> Nearest:
    return Nearest(*neighbours.nearest_to_any(queries, view.vectors, k), exact=True)


class Neighbours:
    """A whole version, whose index stays in memory from query to query."""

    def __init__(self, view: View) -> None:
        self.view = view
        self._queries = 0
        self._index: tuple[IndexRecord, InvertedIndex] | None = None

    def nearest(self, query: Vectors, k: int, *, is_text: bool) -> Nearest:
        """`query` has the shape (1, width)."""
        self._queries += 1
        if not self._index and self._pays():
            self._index = self._load()
        if not self._index:
            return scan(self.view, query, k)
        record, index = self._index
        cosines, rows = index.search(query, k, record.text_probes if is_text else record.probes)
        return Nearest(rows[0], cosines[0], np.zeros(rows.shape[1], int), exact=False)

    def _pays(self) -> bool:
        size = self.view.vectors.nbytes
        if len(self.view) <= EXACT_UP_TO or size > _INDEX_BYTES:
            return False
        return self._queries > 1 or (size <= _FIRST_QUERY_BYTES and (bool(self._stored()) or self._can_be_kept()))

    def _stored(self) -> IndexRecord | None:
        record = indexes.read_record(self.view.store.records, self.view.version)
        return record if record and record.kind == "approximate" else None

    def _can_be_kept(self) -> bool:
        """An HDF5 file would have to be written anew."""
        store = self.view.store
        return not store.objects.one_writer and not store.refusal_to_write()

    def _load(self) -> tuple[IndexRecord, InvertedIndex]:
        store, version, vectors = self.view.store, self.view.version, self.view.vectors
        if record := self._stored():
            lists = indexes.read_lists(store.records, version, record, vectors.shape[1])
            return record, InvertedIndex(vectors, *lists)
        lists = neighbours.make_lists(vectors)
        record = self._tuned(vectors, lists)
        if self._can_be_kept():
            with suppress(NotWritableError, OSError), store.writing():
                indexes.write_index(store.records, version, record, lists)
        return record, InvertedIndex(vectors, *lists)

    def _tuned(self, vectors: VectorsLike, lists: tuple[Vectors, Indices]) -> IndexRecord:
        queries = sample(vectors, _TUNING_QUERIES, np.random.default_rng(1))
        probes, recall = neighbours.tune(queries, vectors, *lists, skip=1)
        cache, keys = self.view.store.cache("texts"), text_keys(built_in_sentences())
        # With no texts to measure on, a text's search reads every list.
        text_probes, text_recall = len(lists[0]), 1.0
        if not cache.lacks(keys).any():
            text_probes, text_recall = neighbours.tune(cache.read(keys), vectors, *lists)
        return IndexRecord("approximate", recall, probes, text_recall, text_probes)


def warm_neighbours(store: Store, name: str) -> Neighbours:
    """The name is resolved on every call, so a warm index is never a stale one."""
    version, warm = resolve(store, name), store.last_searched
    if not isinstance(warm, Neighbours) or warm.view.version.reference != version.reference:
        warm = Neighbours(open_view(store, version.reference))
        store.last_searched = warm
    return warm
