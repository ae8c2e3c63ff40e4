import math

import numpy as np
import pytest

from fakes import random_vectors
from featurestore.analyzers import orca
from featurestore.store.setups import Setup

WEIGHTS = {
    "uniform": lambda r: 1,
    "logarithmic": lambda r: math.log(1 + r),
    "linear": lambda r: r,
    "polynomial": lambda r: r * r,
    "exponential": math.exp,
}


def plain_orca(image, concepts, weight):
    k = concepts.shape[1]
    ranked = sorted(((-float(image @ text), name) for name, own in enumerate(concepts) for text in own))[:k]
    shares = [0.0] * len(concepts)
    for rank, (_, name) in zip(range(k, 0, -1), ranked, strict=True):
        shares[name] += weight(rank) / sum(map(weight, range(1, k + 1)))
    return next(name for name, share in enumerate(shares) if share > max(shares) - 1e-12), max(shares)


@pytest.mark.parametrize("weighting", WEIGHTS)
@pytest.mark.parametrize(("classes", "k"), [(2, 1), (4, 6), (40, 5)])
def test_orca_equals_the_plain_version(weighting, classes, k):
    images, concepts = random_vectors(60), random_vectors(classes * k, seed=1).reshape(classes, k, -1)
    scored = orca.orca(images, concepts, weighting=weighting)
    predictions, confidences = zip(*(plain_orca(image, concepts, WEIGHTS[weighting]) for image in images), strict=True)
    np.testing.assert_array_equal(scored.prediction, predictions)
    np.testing.assert_allclose(scored.confidence, confidences)


def test_a_tie_goes_to_the_class_listed_first():
    scored = orca.vote(np.array([[5, 4, 0, 1]]), 2, "uniform")
    assert (scored.prediction[0], scored.confidence[0]) == (0, 0.5)


def test_short_lists_repeat_and_an_empty_one_is_the_prompt():
    setup = Setup({"cat": ["fur", "paws", "tail"], "dog": ["nose", "ears"], "eel": []})
    texts = [setup.concept_text(*pair) for pair in setup.first_concepts(*setup.sweep)]
    assert texts[3:] == [*(f"a photo of a dog, {part}" for part in ("nose", "ears", "nose")), *["a photo of a eel"] * 3]
    assert Setup({"cat": list("x" * 40), "dog": []}).sweep == (25,)


def test_wrong_votes_are_counted_by_concept():
    wrong, votes = orca.wrong_votes(np.array([[0, 2], [2, 3], [2, 1]]), np.eye(2, dtype=bool), np.array([0, 1, 0]))
    assert (wrong.tolist(), votes.tolist()) == ([0, 0, 2, 0], [1, 1, 3, 1])
