"""`search`: the images nearest to a text, an image or an id."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from shlex import join

import numpy as np

from featurestore.analyzers import neighbours
from featurestore.analyzers.prototypes import sample
from featurestore.api.why import find_row
from featurestore.encoding import checked, get_encoder, text_vectors
from featurestore.errors import FeaturestoreError, UsageError
from featurestore.files.sources import read_image_bytes
from featurestore.files.text import PathLike, clean_text, existing
from featurestore.notices import with_notices
from featurestore.results import Result
from featurestore.sentences import built_in_sentences
from featurestore.store import indexes
from featurestore.store.backends import NotWritableError
from featurestore.store.datasets import Dataset, Where, load
from featurestore.store.indexes import IndexRecord
from featurestore.store.keys import as_keys, key_of, text_keys
from featurestore.store.references import resolve
from featurestore.store.store import Store, StoreLike, as_store
from featurestore.vectors import Floats, Indices, Vectors

EXACT_UP_TO = 50_000
_TUNING_QUERIES = 400


@dataclass(frozen=True)
class Hit:
    id: str
    score: float


@dataclass(frozen=True)
class Hits(Result):
    hits: list[Hit]
    exact: bool


class Searcher:
    """One version's vectors and index, which stay in memory from query to query."""

    def __init__(self, dataset: Dataset) -> None:
        self.dataset = dataset

    @cached_property
    def _index(self) -> tuple[IndexRecord, neighbours.InvertedIndex | Vectors]:
        store, version, vectors = self.dataset.store, self.dataset.version, self.dataset.vectors()
        lists = None
        if not (record := indexes.read_record(store.records, version)):
            record, lists = self._build(vectors)
            if lists:
                with suppress(NotWritableError, OSError), store.writing(wait=False):
                    indexes.write_index(store.records, version, record, lists)
        if record.kind == "exact":
            return record, vectors
        lists = lists or indexes.read_lists(store.records, version, record, vectors.shape[1])
        return record, neighbours.InvertedIndex(vectors, *lists)

    def _build(self, vectors: Vectors) -> tuple[IndexRecord, tuple[Vectors, Indices] | None]:
        if len(vectors) <= EXACT_UP_TO:
            return IndexRecord("exact", 1.0), None
        lists = neighbours.make_lists(vectors)
        queries = sample(vectors, _TUNING_QUERIES, np.random.default_rng(1))
        probes, recall = neighbours.tune(queries, vectors, *lists, skip=1)
        cache, keys = self.dataset.store.cache("texts"), text_keys(built_in_sentences())
        # With no texts to measure on, a text's search reads every list.
        text_probes, text_recall = len(lists[0]), 1.0
        if not cache.lacks(keys).any():
            text_probes, text_recall = neighbours.tune(cache.read(keys), vectors, *lists)
        return IndexRecord("approximate", recall, probes, text_recall, text_probes), lists

    def nearest(self, query: Vectors, k: int, *, is_text: bool, where: Where = None) -> Hits:
        """A selection of rows is always searched exactly."""
        found: tuple[Floats, Indices]
        dataset, exact = self.dataset.where(where), True
        if where:
            found = neighbours.exact_neighbours(query, dataset.vectors(), k)
        elif isinstance(index := self._index[1], neighbours.InvertedIndex):
            record, exact = self._index[0], False
            found = index.search(query, k, record.text_probes if is_text else record.probes)
        else:
            found = neighbours.exact_neighbours(query, index, k)
        hits = (
            Hit(dataset.ids[row].as_py(), score) for score, row in zip(*(f[0].tolist() for f in found), strict=True)
        )
        return Hits(sorted(hits, key=lambda hit: (-hit.score, hit.id)), exact)

    def vector_of(self, id: str) -> Vectors:
        return self.dataset.take([find_row(self.dataset, id)]).vectors()


def searcher(store: Store, name: str) -> Searcher:
    """The name is resolved on every call, so a warm index is never a stale one."""
    version, warm = resolve(store, name), store.last_searched
    if not warm or warm.dataset.version.reference != version.reference:
        store.last_searched = warm = Searcher(load(store, version.reference))
    return warm


def _image_vector(store: Store, image: PathLike) -> Vectors:
    from featurestore.files import images

    try:
        data = read_image_bytes(str(existing(image)))
        if not store.cache("images").lacks(keys := as_keys([key_of(data)])).any():
            return store.cache("images").read(keys)
        images.decode(data, needed=1)
    except (images.UnreadableError, OSError) as error:
        raise FeaturestoreError(f"{image} can't be read: {error}.") from error
    encoder = get_encoder(store)
    identity = encoder.identity
    pixels = images.prepare(data, identity.preprocessing, identity.precision)[0]
    return checked(encoder.encode_images(pixels[None]), encoder)


@with_notices
def search(
    store: StoreLike,
    name: str,
    text: str | None = None,
    *,
    image: PathLike | None = None,
    id: str | None = None,
    k: int = 10,
    where: Where = None,
) -> Hits:
    """Scores are cosines. Pass an open Store to keep the index in memory between calls."""
    text = clean_text(text or "", "the query")
    if bool(text) + bool(image) + bool(id) != 1 or k < 1:
        raise UsageError(
            "Search needs a store, a dataset's name, exactly one of a text, --image and --id, and a -k of at least 1."
        )
    store = as_store(store)
    index = searcher(store, name)
    if text:
        command = join([store.address, "--text", text])
        query = text_vectors(store, [text], owner=index.dataset.owner, command=command).vectors
    else:
        query = _image_vector(store, image) if image else index.vector_of(str(id))
    return index.nearest(query, k, is_text=bool(text), where=where)
