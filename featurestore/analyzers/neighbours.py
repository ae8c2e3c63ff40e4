"""Nearest neighbours with FAISS: exact, or through inverted lists whose recall is measured."""

from typing import Any

import numpy as np

from featurestore.analyzers.faiss_loader import load_faiss
from featurestore.analyzers.prototypes import lloyd, match, sample
from featurestore.vectors import Floats, Indices, Vectors, VectorsLike, as_indices, blocks, held, top, unit, widen

RECALL_GOAL = 0.975
_SCANNED_ROWS = 16_384
_FILLED_VALUES = 1 << 27
_LISTS, _MORE_LISTS, _MORE_LISTS_FROM = 1024, 4096, 4_000_000
_FEWEST_A_LIST, _LEARNERS_A_LIST = 48, 40
_RECALL_AT, _FEWEST_PROBES = 10, 4


def exact_neighbours(queries: Vectors, vectors: VectorsLike, k: int) -> tuple[Floats, Indices]:
    """Cosines and rows of each query's min(k, len(vectors)) nearest vectors, nearest first."""
    faiss = load_faiss()
    queries, k = widen(queries), min(k, len(vectors))
    heap = faiss.ResultHeap(len(queries), k, keep_max=True)
    for rows, block in blocks(vectors, most=_SCANNED_ROWS):
        cosines, places = faiss.knn(queries, block, min(k, len(block)), metric=faiss.METRIC_INNER_PRODUCT)
        heap.add_result(cosines, as_indices(rows)[places].astype(np.int64))
    heap.finalize()
    return heap.D, heap.I


def nearest_to_any(queries: Vectors, vectors: VectorsLike, k: int) -> tuple[Indices, Floats, Indices]:
    """The k rows that are nearest to any query, each one's cosine, and which query that is."""
    matched = match(vectors, widen(queries))
    found = top(matched.similarity, k)
    return found, matched.similarity[found], matched.assignment[found]


def make_lists(vectors: VectorsLike, *, seed: int = 0) -> tuple[Vectors, Indices]:
    """Centres, and the one that each vector belongs to."""
    rng = np.random.default_rng(seed)
    most = _LISTS if len(vectors) < _MORE_LISTS_FROM else _MORE_LISTS
    count = min(most, max(1, len(vectors) // _FEWEST_A_LIST))
    points = sample(vectors, _LEARNERS_A_LIST * count, rng)
    centres = unit(lloyd(points, sample(points, count, rng), rounds=8)[0])
    return centres, match(vectors, centres).assignment


class InvertedIndex:
    def __init__(self, vectors: VectorsLike, centres: Vectors, assignment: Indices) -> None:
        faiss = load_faiss()
        width, metric = vectors.shape[1], faiss.METRIC_INNER_PRODUCT
        self._centres = faiss.IndexFlatIP(width)
        self._centres.add(centres)
        self.lists = len(centres)
        self._index: Any
        if vectors.dtype == np.float16:
            kind = faiss.ScalarQuantizer.QT_fp16
            self._index = faiss.IndexIVFScalarQuantizer(self._centres, width, self.lists, kind, metric, False)
        else:
            self._index = faiss.IndexIVFFlat(self._centres, width, self.lists, metric)
        self._index.is_trained = True
        self._index.parallel_mode = 1  # Queries come one at a time, so the threads share out the lists.
        # Each list gets its full room at once, since growing would double it.
        for number, size in enumerate(np.bincount(assignment).tolist()):
            self._index.invlists.resize(number, size)
            self._index.invlists.resize(number, 0)
        step = _FILLED_VALUES // width
        for start in range(0, len(vectors), step):
            self._fill(start, held(vectors[start : start + step]), assignment[start : start + step])
        self._index.ntotal = len(vectors)

    def _fill(self, start: int, vectors: Vectors, assignment: Indices) -> None:
        """A list's codes are the stored numbers themselves, so nothing is converted or searched to fill it."""
        faiss = load_faiss()
        order = np.argsort(assignment, kind="stable").astype(np.int64)
        for number, rows in enumerate(np.split(order, np.cumsum(np.bincount(assignment))[:-1])):
            if len(rows):
                codes, ids = np.ascontiguousarray(vectors[rows]).view(np.uint8), rows + start
                self._index.invlists.add_entries(number, len(rows), faiss.swig_ptr(ids), faiss.swig_ptr(codes))

    def search(self, queries: Vectors, k: int, probes: int) -> tuple[Floats, Indices]:
        """Probes more lists until there are k hits, since FAISS pads short results with -1."""
        faiss = load_faiss()
        k = min(k, self._index.ntotal)
        while True:
            params = faiss.SearchParametersIVF(nprobe=min(probes, self.lists))
            cosines, rows = self._index.search(widen(queries), k, params=params)
            if (rows >= 0).all() or probes >= self.lists:
                return cosines, rows
            probes *= 4


def tune(
    queries: Vectors, vectors: VectorsLike, centres: Vectors, assignment: Indices, *, skip: int = 0
) -> tuple[int, float]:
    """The fewest lists to probe for the recall goal at 10, and the recall that they give on other queries.

    `skip` leaves out the nearest hits, for queries that are themselves among the vectors.
    """
    nearest = exact_neighbours(queries, vectors, _RECALL_AT + skip)[1][:, skip:]
    turn = np.argsort(np.argsort(-(widen(queries) @ centres.T), axis=1), axis=1)
    needed = np.take_along_axis(turn, assignment[nearest].astype(np.int64), axis=1) + 1
    probes = max(_FEWEST_PROBES, int(np.quantile(needed[::2], RECALL_GOAL, method="higher")))
    return probes, float((needed[1::2] <= probes).mean())
