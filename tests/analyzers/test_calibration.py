import numpy as np

from fakes import mixture
from featurestore.analyzers.calibration import calibrate, remoteness


def draws(count, rows, seed=0):
    """An image with confidence c is wrong with chance (1 − c) / 2, so a threshold t has the error (1 − t) / 4."""
    rng = np.random.default_rng(seed)
    for _ in range(count):
        confidence = rng.random(rows)
        yield confidence, rng.random(rows) > (1 - confidence) / 2


def test_the_bound_holds_and_coverage_is_near_the_best():
    thresholds = np.array([calibrate(*draw, risk=0.1).threshold for draw in draws(300, 4000)])
    assert np.mean((1 - thresholds) / 4 > 0.1) <= 0.05
    assert np.mean(1 - thresholds) >= 0.8 * 0.4


def test_copies_of_a_frame_add_no_certainty():
    exceeded = {"grouped": 0, "not": 0}
    for draw in draws(150, 200):
        for name, units in (("grouped", np.arange(4000) // 20), ("not", None)):
            found = calibrate(*(np.repeat(values, 20) for values in draw), risk=0.1, units=units)
            exceeded[name] += bool(found and (1 - found.threshold) / 4 > 0.1)
    assert exceeded["grouped"] <= 0.05 * 150 < exceeded["not"]


def test_too_few_images_or_too_many_errors_give_no_threshold():
    assert calibrate(np.arange(20.0), np.ones(20, bool), risk=0.05) is None
    assert calibrate(np.arange(2000.0), np.arange(2000) % 2 == 0, risk=0.2) is None
    assert calibrate(np.arange(200.0), np.ones(200, bool), risk=0.05).coverage == 1


def test_images_of_an_unknown_class_are_remote():
    images, labels, _ = mixture([200, 200, 50], noise=0.1)
    reference = images[:400:2]
    assert remoteness(images[labels == 2], reference).min() > remoteness(images[1:400:2], reference).max()
