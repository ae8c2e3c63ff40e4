"""Each disaster under every mix of circumstances. None may pass."""

from itertools import product

import numpy as np
import pytest

import featurestore as fs
from cases import GROUPS, LABELS, ORDER, POOL, POOL_CLASSES, ROWS, table
from fakes import random_vectors
from featurestore.vectors import unit

GROUPINGS = [None, *GROUPS]
ROW = np.arange(ROWS)
DISASTERS = {
    "collapse": lambda old: 0 * old,
    "class": lambda old: np.where(LABELS == "class0", 0, old),
    "blanks": lambda old: np.where(ROW % 200 == 0, old, np.nan),
    "camera": lambda old: np.where(ROW % 4 == 1, 0, old),
}


@pytest.mark.parametrize("group", GROUPINGS)
@pytest.mark.parametrize("disaster", DISASTERS)
def test_compare(stores, disaster, group):
    rng = np.random.default_rng(0)
    outcomes = {"right": 1.0 * (rng.random(ROWS) < 0.85), "iou": rng.beta(8, 2, ROWS), "psnr": rng.normal(30, 2, ROWS)}
    parts = {"whole": (ROW, ROW), "new": (ROW, ROW[::2]), "old": (ROW[:1200], ROW)}
    mixes = list(product(outcomes, [None, 1e6, -1e6], parts, [stores.offline]))
    for outcome, outlier, part, store in [*mixes, ("right", None, "whole", stores.online)]:
        old = outcomes[outcome]
        new = DISASTERS[disaster](old)
        new[2] = new[2] if outlier is None else outlier
        result = fs.compare(store, "set", table(old, parts[part][0]), table(new, parts[part][1]), group=group)
        assert (result.verdict != "pass", result.regressed) == (True, True), (outcome, outlier, part)
        if group in (None, "many"):
            assert result.verdict == "fail", (outcome, outlier, part)


def stuck(rng, picture, noise):
    frames = unit(picture + rng.normal(0, noise, (600, 512)))
    return np.r_[frames, POOL[ROWS : ROWS + 200]]


@pytest.mark.parametrize("cameras", [None, 2, 40])
@pytest.mark.parametrize("disaster", ["black", "frozen", "noisy", "other"])
def test_drift(stores, disaster, cameras):
    rng = np.random.default_rng(0)
    new = {
        "black": stuck(rng, random_vectors(1, 512), 0),
        "frozen": stuck(rng, POOL[-1], 0),
        "noisy": stuck(rng, POOL[-1], 0.002),
        "other": random_vectors(800, 512),
    }[disaster]
    count = cameras or 1
    stores.add("trusted", POOL[:800], camera=np.arange(800) % count)
    stores.add("batch", new, camera=np.where(np.arange(800) < 600, 0, np.arange(800) % count))
    verdicts = {fs.drift(one, "trusted", "batch", group=cameras and "camera").verdict for one in vars(stores).values()}
    assert verdicts == {"fail"} or (cameras and verdicts == {"unsure"} and disaster in ("noisy", "other"))


@pytest.mark.parametrize("share", [1, 0.5, 0.15])
@pytest.mark.parametrize("rows", [40, 300, ROWS])
def test_audit_of_shuffled_labels(stores, share, rows):
    rng, labels = np.random.default_rng(0), POOL_CLASSES[:rows] % 5
    shuffled = np.where(rng.random(rows) < share, rng.permutation(labels), labels)
    stores.add("shuffled", POOL[:rows], label=shuffled)
    verdicts = {fs.audit(one, "shuffled").verdict for one in vars(stores).values()}
    assert verdicts in ({"fail"}, {"unsure"})


@pytest.mark.parametrize("copies", [1, 5, 40, 300])
@pytest.mark.parametrize("noise", [0, 0.012])
def test_audit_of_leaks(stores, copies, noise):
    leaked = unit(POOL[-1] + np.random.default_rng(0).normal(0, noise, (copies, 512)))
    stores.add("train", np.r_[POOL[:ROWS], leaked])
    stores.add("test", POOL[-300:])
    result = fs.audit(stores.offline, "test", against="train")
    assert (result.verdict, [one.id for one in result.leaks]) == ("fail", ["00299"])


@pytest.mark.parametrize("seed", range(12))
def test_a_worse_new_side_never_gets_a_better_verdict(stores, seed):
    rng = np.random.default_rng(seed)
    rows, group = ROW[: rng.choice([30, 200, ROWS])], rng.choice([None, None, *GROUPS])
    graded = seed % 3 > 0
    old = [1.0 * (rng.random(ROWS) < 0.8), rng.beta(5, 2, ROWS), rng.normal(30, 3, ROWS)][seed % 3]
    scale, new, ranks = old.mean(), old.copy(), []
    options = {"group": group, "watch": ["camera"] * (seed % 4 == 0), "tolerance": [None, 0.02][seed % 2]}
    for step in range(14):
        ranks.append(
            ORDER.index(fs.compare(stores.offline, "set", table(old, rows), table(new, rows), **options).verdict)
        )
        harmed = rng.random(ROWS) < 0.002 * 1.6**step
        harmed |= (LABELS == "class3") & (rng.random(ROWS) < 0.1)
        new = np.where(harmed, new - scale * rng.exponential(0.3, ROWS) if graded else 0 * new, new)
        if step == 9:
            new[rng.choice(rows)] -= 1e6 * graded
        if step == 11:
            new[rng.choice(rows, 3)] = np.nan
    assert ranks == sorted(ranks, reverse=True)
    assert ranks[-1] < 2
