"""Vectors that are read in blocks give what those in memory give."""

import numpy as np
import pytest

import featurestore as fs
from fakes import CONCEPTS, WIDTH, mixture, text_vector
from featurestore import vectors as arithmetic
from featurestore.store import segments
from featurestore.vectors import LazyVectors, unit
from featurestore.view import neighbours, stored_vectors, view

ROWS = 900


@pytest.fixture
def large(empty, monkeypatch):
    """Its rows lie in another order than they are stored in."""
    monkeypatch.setattr(segments, "CHUNK_ROWS", 32)
    monkeypatch.setattr(stored_vectors, "_PIECE_VALUES", 100 * WIDTH)
    monkeypatch.setattr(arithmetic, "_GATHERED_VALUES", 300 * WIDTH)
    noise, labels, _ = mixture([ROWS // 3] * 3, width=WIDTH, noise=0.5)
    vectors = unit(np.stack([text_vector(colour) for colour in CONCEPTS])[labels] + 1.5 * noise)
    fs.import_vectors(empty, vectors, name="first", model="colours/1", precision="exact")
    order = np.random.default_rng(0).permutation(ROWS)
    fs.import_vectors(
        empty, {"ids": order, "vectors": vectors[order], "label": np.array([*CONCEPTS])[labels[order]]}, name="set"
    )
    return empty


def approximately(value):
    if isinstance(value, dict):
        return {name: approximately(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(approximately, value))
    return pytest.approx(value, abs=1e-4) if isinstance(value, float) else value


TABLE = {
    "id": np.arange(ROWS),
    "confidence": np.arange(ROWS) % 17,
    "correct": (np.arange(ROWS) % 5 > 0) & (np.arange(ROWS) > 250),
}
VERBS = {
    "score": lambda store: fs.score(store, "set", concepts=CONCEPTS),
    "calibrate": lambda store: fs.calibrate(store, "set", concepts=CONCEPTS, risk=0.5),
    "explain": lambda store: fs.explain(store, "set", predictions=TABLE, clusters=2),
    "cluster": lambda store: fs.cluster(store, "set", k=3, where="label!=red"),
    "search": lambda store: fs.search(store, "set", id=["7", "8"]),
    "select": lambda store: fs.select_concepts(store, "set", concepts=CONCEPTS, k=2),
}


@pytest.mark.parametrize("verb", VERBS)
def test_results_do_not_depend_on_how_vectors_are_read(large, verb, monkeypatch):
    expected = VERBS[verb](large).to_dict()
    monkeypatch.setattr(view, "HELD_BYTES", 0)
    assert VERBS[verb](fs.Store(large.address, encoder=large.encoder)).to_dict() == approximately(expected)


def test_a_pass_reads_each_chunk_about_once(large, monkeypatch):
    monkeypatch.setattr(view, "HELD_BYTES", 0)
    reads, read_chunk = [], segments.Segment.read_chunk
    monkeypatch.setattr(segments.Segment, "read_chunk", lambda *arguments: reads.append(1) or read_chunk(*arguments))
    vectors = view.open_view(large, "set").vectors[::2]
    assert (isinstance(vectors, LazyVectors), reads) == (True, [])
    assert sum(len(block) for _, block in arithmetic.blocks(vectors)) == ROWS // 2
    assert len(reads) <= ROWS / 32 + 6


def test_an_export_and_an_index_keep_the_rows_order(large, monkeypatch):
    expected = fs.read(large, "set")
    monkeypatch.setattr(view, "HELD_BYTES", 0)
    monkeypatch.setattr(neighbours, "EXACT_UP_TO", 0)
    fs.export(large, "set", "out.npz")
    np.testing.assert_array_equal(np.load("out.npz")["vectors"], expected.vectors)
    found = fs.search(large, "set", expected.vectors[5], k=1)
    assert (found.hits[0].id, found.exact) == (expected.table["id"][5].as_py(), False)
