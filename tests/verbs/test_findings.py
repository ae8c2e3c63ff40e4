import numpy as np
import pytest
from PIL import Image

import featurestore as fs
from fakes import mixture, random_vectors, write
from featurestore.findings.naming import Namer
from featurestore.vectors import unit

ROWS = 2000
IDS = [str(at) for at in range(ROWS)]
CLASSES = np.array(["cat", "dog", "guitar", "horse", "piano", "ship"])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def explain(empty):
    np.savez("v.npz", ids=IDS, vectors=random_vectors(ROWS))
    fs.import_vectors(empty, "v.npz", name="set", model="colours/1", precision="exact")

    def explain(options=None, **columns):
        return fs.explain(empty, "set", predictions={"id": IDS, **columns}, method="verified", **options or {})

    return explain


def members(result, finding):
    return {row["id"] for row in result.table.to_pylist() if row["finding"] == finding.name}


def test_values_ranges_and_pairs_are_found_once_and_selected_by_where(explain, empty, rng):
    site, lens = rng.choice(["dock", "Dock", "yard", "gate", "hall"], ROWS), rng.choice(list("abcd"), ROWS)
    light, area = rng.choice(["day", "night"], ROWS), rng.lognormal(8, 1, ROWS)
    planted = [np.char.lower(site) == "dock", area < 1000, (lens == "b") & (light == "night")]
    correct = rng.random(ROWS) < np.where(np.any(planted, axis=0), 0.4, 0.95)
    table = {"correct": correct, "site": site, "lens": lens, "light": light, "area": area, "side": area**0.5}
    result = explain(**table)
    assert [one.kind for one in result.findings] == ["column"] * 3
    for truth in (set(np.array(IDS)[rows]) for rows in planted):
        assert max(len(truth & members(result, f)) / len(truth | members(result, f)) for f in result.findings) > 0.85
    for one in result.findings:
        selected = fs.score(empty, "set", predictions={"id": IDS, **table}, where=one.where, method="model").table
        assert set(selected["id"].to_pylist()) == members(result, one)
        inside = np.isin(IDS, list(members(result, one)))
        assert (one.performance, one.rest) == pytest.approx((correct[inside].mean(), correct[~inside].mean()))
        assert one.share == pytest.approx((~correct[inside]).sum() / (~correct).sum())
        assert one.low < one.rest - one.performance < one.high
    costs = [one.size * one.gap for one in result.findings]
    assert costs == sorted(costs, reverse=True)


def test_the_outcome_under_other_names_is_no_finding(explain, rng):
    value = rng.random(ROWS)
    derived = {"iou_sky": value + rng.random(ROWS), "quality": 100 * value**2, "n_missed": (3 - 3 * value).round()}
    result = explain(performance=value, confidence=value + rng.random(ROWS), **derived)
    assert result.findings == []
    assert any("iou_sky, quality, n_missed" in note for note in result.notices)
    assert explain(correct=value > 0.3, status=np.where(value > 0.3, "fine", "bad")).findings == []


def classified(rng, errors, taken_for):
    label = rng.integers(6, size=ROWS)
    other = (label + rng.integers(1, 6, ROWS)) % 6
    said = np.where(rng.random(ROWS) < errors(label), taken_for(label, other), label)
    return {"label": CLASSES[label], "prediction": CLASSES[said], "confidence": rng.random(ROWS)}


def test_a_bad_class_a_confusion_and_a_prediction_that_draws_mistakes(explain, rng):
    def found(errors, taken_for):
        return [(one.kind, one.name) for one in explain(**classified(rng, errors, taken_for)).findings]

    def dogs(label):
        return np.where(label == 1, 0.7, 0.1)

    assert found(dogs, lambda label, other: other) == [("column", "label = dog")]
    assert found(dogs, lambda label, other: np.where(label == 1, 2, other)) == [("confusion", "dog taken for guitar")]
    drawn = found(lambda label: 0.2, lambda label, other: np.where((rng.random(ROWS) < 0.8) & (label != 5), 5, other))
    assert drawn == [("confusion", "others taken for ship")]
    assert found(lambda label: 0.2, lambda label, other: (label + 1) % 6) == []


def test_a_slice_inside_another_needs_to_be_worse(explain, rng):
    site, night = rng.choice(["dock", "yard", "gate"], ROWS), rng.random(ROWS) < 0.3
    chance = np.where(site == "dock", 0.5, 0.95)
    result = explain(correct=rng.random(ROWS) < chance, site=site, night=night)
    assert [one.name for one in result.findings] == ["site = dock"]
    result = explain(correct=rng.random(ROWS) < np.where(night & (site == "dock"), 0.1, chance), site=site, night=night)
    assert [one.inside for one in result.findings] == [None, "site = dock"]


def test_nothing_is_found_by_chance_or_from_one_video(explain, rng):
    columns = {f"c{at}": rng.integers(2 + at, size=ROWS) for at in range(20)}
    assert sum(bool(explain(correct=rng.random(ROWS) < 0.8, **columns).findings) for _ in range(20)) <= 2
    video = np.arange(ROWS) // 50
    table = {"performance": rng.random(40)[video], "video": video.astype(str), "camera": (video % 8).astype(str)}
    assert explain(**table).findings != []
    assert explain({"group": "video"}, **table).findings == []


def test_by_finds_within_each_value(explain, rng):
    site, night = rng.choice(["dock", "yard"], ROWS), rng.random(ROWS) < 0.3
    correct = rng.random(ROWS) < np.where(night & (site == "dock"), 0.3, 0.9)
    result = explain({"by": "site"}, correct=correct, site=site, night=night)
    assert set(result.table["finding"].to_pylist()) == {"[dock] night = true"}


def test_dark_images_are_found_and_an_older_store_gets_its_measures_without_encoding(empty, encoder, rng, cli):
    dark = np.arange(120) % 5 == 0
    for at in range(120):
        pixels = rng.integers(0, 40 if dark[at] else 256, (8, 8, 3)).astype(np.uint8)
        Image.fromarray(pixels).save(write(f"in/{at}.png", b""))
    fs.embed(empty, "in", name="set")
    table = write("model.csv", "id,correct\n" + "".join(f"{at},{not dark[at]}\n" for at in range(120)))
    for file in table.parent.glob("store.zarr/datasets/set/measures/*"):
        file.unlink()
    assert any("no measures" in note for note in fs.explain(empty, "set", predictions=table).notices)
    assert (fs.embed(empty, "in", name="set").encoded, encoder.images) == (0, 120)
    shown = cli("explain", "store.zarr", "set", "--predictions", table, "--out", "found.csv", "--report", "found.html")
    assert "dark: brightness < " in shown.out
    assert "LBEE" not in shown.out
    assert fs.annotate(empty, "set", "found.csv").changed == 24
    assert len(fs.search(empty, "set", "red", k=99, where="brightness<0.2").hits) == 24


def test_a_name_must_fit_against_the_whole_vocabulary(rng):
    images, group, centres = mixture([200] * 6, width=256, noise=0.03)
    vocabulary = random_vectors(1500, 256, seed=1)
    near = unit(centres[0] + 2.5 * vocabulary[0])

    def fitting(texts, given, rows):
        marks = np.arange(len(texts)) < given
        namer = Namer(texts=texts, sentences=given, broad=marks & False, given=marks, centre=images.mean(axis=0))
        return namer.fitting(namer.fit(images[rows]))

    assert fitting(np.r_[[near], centres, vocabulary], 1, group == 0) == [1]
    assert fitting(np.r_[centres[1:], vocabulary], 5, group == 0) == []
    assert fitting(np.r_[centres, vocabulary], 6, np.r_[0:60, 200:230, 400:430, 600:630, 800:830]) == []


def test_odd_values_and_blanks(explain, rng):
    bad = np.arange(ROWS) % 10 == 0
    correct = rng.random(ROWS) < np.where(bad, 0.2, 0.9)
    assert explain(correct=correct, unit=np.where(bad, "007", "7"), site=np.where(bad, np.inf, 1)).findings == []
    assert [one.where for one in explain(correct=correct, gps=np.where(bad, "", "here")).findings] == [["gps="]]
    assert explain(correct=correct, status=np.where(correct, "ok", rng.choice(["miss", "swap"], ROWS))).findings == []
