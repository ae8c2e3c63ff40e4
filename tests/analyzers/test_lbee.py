"""Cases small enough to work out on paper, and k-means against scikit-learn's."""

import numpy as np
import pytest
from sklearn.cluster import KMeans

from fakes import mixture, random_vectors
from featurestore.analyzers import lbee, neighbours
from featurestore.analyzers.prototypes import kmeans, match

# Each sentence's cosine to the hard and to the easy prototype. The differences are 0, .3, .5, .7 and -.4.
SENTENCES = np.array([[0.9, 0.9], [0.8, 0.5], [0.6, 0.1], [0.3, -0.4], [0.2, 0.6]])


@pytest.mark.parametrize(
    ("selector", "expected"), [("tops", [0, 1]), ("pdiff", [3, 2]), ("setdiff", [2]), ("fpdiff", [2, 1])]
)
def test_selectors(selector, expected):
    assert lbee.select(selector, *np.eye(2), SENTENCES, count=2, pool=3) == expected


def test_the_split_leaves_a_margin():
    hard, easy = lbee.split(np.array([0, 0.45, 0.5, 0.55, 1]))
    assert (hard.tolist(), easy.tolist()) == ([0], [4])
    with pytest.raises(lbee.EmptySetError, match="hard set is empty"):
        lbee.split(np.ones(5))


def test_evaluation():
    relevant = [np.array(rows, int) for rows in ([0, 1], [1, 2], [0, 1, 2], [])]
    truth = lbee.failure_sentences(relevant, np.array([0.0, 0, 1, 1]))
    assert truth == {0, 2}
    found = lbee.evaluate([[0, 1], [3], []], [np.array([0, 1]), np.array([2]), np.array([3])], relevant, truth)
    assert found == lbee.Evaluation(0.5, 0.25, 0.25, 0.375, (0.5, 0.0, None), (0.75, 0.0, None))


def test_each_hard_cluster_meets_its_nearest_easy_one():
    images, labels, _ = mixture([40, 40, 40], noise=0.05)
    pairs = lbee.pair_clusters(images, np.arange(0, 120, 2), np.arange(1, 120, 2), clusters=3)
    assert sorted(tuple({*labels[p.hard_rows], *labels[p.easy_rows]}) for p in pairs) == [(0,), (1,), (2,)]


def test_kmeans_is_seeded_and_as_good_as_scikit_learns():
    images = mixture([300, 200, 100, 100, 50, 50], noise=0.3)[0]
    found = kmeans(images, 8, seed=3)
    objective = sum(np.square((own := images[found.members(c)]) - own.mean(axis=0)).sum() for c in range(8))
    assert objective <= 1.01 * KMeans(8, n_init=3, random_state=0).fit(images).inertia_
    np.testing.assert_array_equal(kmeans(images, 8, seed=3).assignment, found.assignment)
    np.testing.assert_allclose(np.linalg.norm(found.prototypes, axis=1), 1, atol=1e-6)


def test_more_clusters_than_distinct_points_gives_fewer():
    found = kmeans(np.repeat(points := random_vectors(3), [5, 9, 2], axis=0), 15)
    np.testing.assert_allclose(found.prototypes, points[[1, 0, 2]], atol=1e-6)
    assert match(points, found.prototypes).assignment.tolist() == [1, 0, 2]


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_inverted_lists_reach_the_recall_that_they_report(dtype):
    vectors = mixture([150] * 40, noise=0.2)[0].astype(dtype)
    queries, lists = vectors[::15], neighbours.make_lists(vectors)
    exact = np.argsort(-(queries.astype(float) @ vectors.astype(float).T), axis=1)[:, :10]
    assert (neighbours.exact_neighbours(queries, vectors, 10)[1] == exact).mean() > 0.999
    probes, recall = neighbours.tune(queries, vectors, *lists)
    index = neighbours.InvertedIndex(vectors, *lists)
    hits = index.search(queries, 10, probes)[1]
    assert probes < index.lists
    assert np.mean([np.isin(a, b) for a, b in zip(hits, exact, strict=True)]) == pytest.approx(recall, abs=0.015)
    assert recall > 0.95
    assert (index.search(queries[:1], 2000, 1)[1] >= 0).all()
