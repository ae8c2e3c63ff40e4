"""Nearest neighbours with FAISS: exact, or through inverted lists whose recall is measured."""

from typing import Any

import numpy as np

from featurestore.analyzers.faiss_loader import load_faiss
from featurestore.analyzers.prototypes import lloyd, sample
from featurestore.vectors import Floats, Indices, Vectors, blocks, unit, widen

RECALL_GOAL = 0.975


def exact_neighbours(queries: Vectors, vectors: Vectors, k: int) -> tuple[Floats, Indices]:
    """Cosines and rows of each query's min(k, len(vectors)) nearest vectors, nearest first."""
    faiss = load_faiss()
    queries, k = widen(queries), min(k, len(vectors))
    heap = faiss.ResultHeap(len(queries), k, keep_max=True)
    step = max(16_384, k)
    for start in range(0, len(vectors), step):
        block = widen(vectors[start : start + step])
        cosines, rows = faiss.knn(queries, block, min(k, len(block)), metric=faiss.METRIC_INNER_PRODUCT)
        heap.add_result(cosines, rows + start)
    heap.finalize()
    return heap.D, heap.I


def make_lists(vectors: Vectors, *, seed: int = 0) -> tuple[Vectors, Indices]:
    """Centres, and the one that each vector belongs to."""
    rng = np.random.default_rng(seed)
    count = min(1024 if len(vectors) < 4_000_000 else 4096, max(1, len(vectors) // 48))
    points = sample(vectors, 40 * count, rng)
    centres = unit(lloyd(points, sample(points, count, rng), rounds=8)[0])
    return centres, np.concatenate([(block @ centres.T).argmax(axis=1) for _, block in blocks(vectors)])


class InvertedIndex:
    def __init__(self, vectors: Vectors, centres: Vectors, assignment: Indices) -> None:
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
        # A list's codes are the stored numbers themselves, so nothing is converted or searched to fill it.
        order = np.argsort(assignment, kind="stable").astype(np.int64)
        for number, rows in enumerate(np.split(order, np.cumsum(np.bincount(assignment))[:-1])):
            if len(rows):
                codes = np.ascontiguousarray(vectors[rows]).view(np.uint8)
                self._index.invlists.add_entries(number, len(rows), faiss.swig_ptr(rows), faiss.swig_ptr(codes))
        self._index.ntotal = len(vectors)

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
    queries: Vectors, vectors: Vectors, centres: Vectors, assignment: Indices, *, skip: int = 0
) -> tuple[int, float]:
    """The fewest lists to probe for the recall goal at 10, and the recall that they give on other queries.

    `skip` leaves out the nearest hits, for queries that are themselves among the vectors.
    """
    nearest = exact_neighbours(queries, vectors, 10 + skip)[1][:, skip:]
    turn = np.argsort(np.argsort(-(widen(queries) @ centres.T), axis=1), axis=1)
    needed = np.take_along_axis(turn, assignment[nearest].astype(np.int64), axis=1) + 1
    probes = max(4, int(np.quantile(needed[::2], RECALL_GOAL, method="higher")))
    return probes, float((needed[1::2] <= probes).mean())
