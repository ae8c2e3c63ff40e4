from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import featurestore as fs
from fakes import WideEncoder, mixture, picture, random_vectors, write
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
        assert one.gap == pytest.approx(one.rest - one.performance)
        assert one.low < one.cautious <= one.gap < one.high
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
    assert found(lambda label: 0.2, lambda label, other: (label + 1) % 6) == []


def test_a_confusion_has_the_figures_of_its_class(explain, rng):
    table = classified(
        rng,
        lambda label: np.where(label == 1, 0.6, 0.1),
        lambda label, other: np.where((label == 1) & (other < 5), 2, other),
    )
    is_dog, right = table["label"] == "dog", table["label"] == table["prediction"]
    [one] = explain(**table).findings
    assert (one.kind, one.size, one.where) == ("confusion", is_dog.sum(), ["label=dog"])
    drawn = np.mean(table["prediction"][is_dog & ~right] == "guitar")
    assert (one.performance, one.rest, one.drawn) == pytest.approx((right[is_dog].mean(), right[~is_dog].mean(), drawn))


def test_mistakes_at_random_that_get_one_prediction_are_no_finding(explain, rng):
    table = classified(
        rng, lambda label: 0.2, lambda label, other: np.where((rng.random(ROWS) < 0.8) & (label != 5), 5, other)
    )
    result, right = explain(**table), table["label"] == table["prediction"]
    assert (result.findings, result.sink.prediction) == ([], "ship")
    expected = np.mean(table["prediction"][~right] == "ship"), right[table["label"] == "ship"].mean()
    assert (result.sink.share, result.sink.accuracy) == pytest.approx(expected)


def test_a_set_that_is_only_hard_classes_is_named_by_them(explain, empty, rng):
    label = rng.integers(100, size=ROWS)
    aisle, night = np.where(label < 6, "fruit", "other"), rng.random(ROWS) < 0.2
    correct = rng.random(ROWS) < np.where(label < 6, 0.55, 0.85) - 0.3 * night
    table = {"correct": correct, "label": [f"class{one}" for one in label], "aisle": aisle, "night": night}
    result = explain(**table)
    assert "night = true" in [one.name for one in result.findings]
    of_classes = [one for one in result.findings if one.name != "night = true"]
    assert max(len(one.where) for one in of_classes) > 1
    for one in of_classes:
        assert set(one.where) <= {f"label=class{at}" for at in range(6)}
        selected = fs.score(empty, "set", predictions={"id": IDS, **table}, where=one.where, method="model").table
        assert set(selected["id"].to_pylist()) == members(result, one)


@pytest.mark.parametrize("outlier", [-1e6, 1e6])
@pytest.mark.parametrize("row", [0, 1])
def test_one_outlier_neither_makes_nor_hides_a_finding(explain, rng, outlier, row):
    dock, noise = np.arange(ROWS) % 40 == 0, rng.normal(30, 1, ROWS)
    noise[row] = outlier
    assert explain(performance=noise, dock=dock).findings == []
    result = explain(performance=noise - 6 * dock, dock=dock)
    [one] = result.findings
    assert (one.name, one.low < 6 < one.high) == ("dock = true", True)
    assert any("far beyond all others" in note for note in result.notices)


def test_many_outliers_are_a_finding(explain, rng):
    site = rng.choice(list("abcd"), ROWS)
    loss = np.where((site == "c") & (rng.random(ROWS) < 0.05), 50, rng.exponential(0.01, ROWS))
    [one] = explain({"column": "loss=err"}, err=loss, site=site).findings
    assert (one.name, one.performance) == ("site = c", pytest.approx(loss[site == "c"].mean()))


def test_images_without_an_outcome_are_counted(explain, rng):
    result = explain(performance=np.where(np.arange(ROWS) < 500, np.nan, rng.random(ROWS)))
    assert (result.judged, any("500 of the 2,000 images" in note for note in result.notices)) == (1500, True)


def test_near_copies_count_once(empty, rng):
    """Twelve wrong images would be a finding, but they are two pictures."""
    images, hat = random_vectors(ROWS, 512), np.arange(ROWS) < 12
    table = {"id": IDS, "correct": ~hat & (rng.random(ROWS) < 0.8), "hat": hat}
    store, found = fs.Store("wide", encoder=WideEncoder()), {}
    for name, noise in {"distinct": 1, "copies": 0.01}.items():
        images[:12] = unit(random_vectors(2, 512, seed=1).repeat(6, axis=0) + rng.normal(0, noise, (12, 512)))
        np.savez("v.npz", ids=IDS, vectors=images)
        fs.import_vectors(store, "v.npz", name=name, model="colours/1", precision="exact")
        found[name] = [one.name for one in fs.explain(store, name, predictions=table, method="none").findings]
    assert found == {"distinct": ["hat = true"], "copies": []}


def test_a_psnr_is_no_percentage_and_a_loss_is_worse_where_higher(explain, rng, cli):
    night = np.arange(ROWS) % 10 == 0
    psnr = np.where(night, 20, 40) - rng.random(ROWS)
    [one] = explain(performance=psnr, night=night).findings
    assert one.share == pytest.approx((psnr.max() - psnr[night]).sum() / (psnr.max() - psnr).sum())
    result = explain({"column": {"loss": "lpips"}}, lpips=1 / psnr, night=night)
    [one] = result.findings
    assert (result.outcome, result.lower_is_better, one.name) == ("lpips", True, "night = true")
    assert (one.performance, one.gap) == pytest.approx((np.mean(1 / psnr[night]), one.performance - one.rest))
    assert one.share == pytest.approx((1 / psnr[night]).sum() / (1 / psnr).sum())
    write("model.csv", "id,lpips\n" + "".join(map("{},{}\n".format, IDS, 1 / psnr)))
    for role, words in {"loss": "A lower lpips is better", "performance": "A higher lpips is taken as better"}.items():
        assert (
            words in cli("explain", "store.zarr", "set", "--predictions", "model.csv", "--column", f"{role}=lpips").out
        )


def test_a_measure_that_some_images_lack_selects_nothing(store, photos):
    for file in Path("store.zarr/datasets/photos/measures").iterdir():
        file.unlink()
    write("more/dark.png", picture((9, 9, 9)))
    fs.embed(store, "more", name="photos", append=True)
    with pytest.raises(fs.FeaturestoreError, match="18 of these 19 images of photos have no brightness"):
        fs.search(store, "photos", "red", where="brightness<0.3")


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
    assert result.findings[0].where == ["site=dock", "night=true"]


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
        return namer.fitting(namer.fits_of(images, [np.arange(len(images))[rows]])[0])

    assert fitting(np.r_[[near], centres, vocabulary], 1, group == 0) == [1]
    assert fitting(np.r_[centres[1:], vocabulary], 5, group == 0) == []
    assert fitting(np.r_[centres, vocabulary], 6, np.r_[0:60, 200:230, 400:430, 600:630, 800:830]) == []


def test_odd_values_and_blanks(explain, rng):
    bad = np.arange(ROWS) % 10 == 0
    correct = rng.random(ROWS) < np.where(bad, 0.2, 0.9)
    assert explain(correct=correct, unit=np.where(bad, "007", "7"), site=np.where(bad, np.inf, 1)).findings == []
    assert [one.where for one in explain(correct=correct, gps=np.where(bad, "", "here")).findings] == [["gps="]]
    assert explain(correct=correct, status=np.where(correct, "ok", rng.choice(["miss", "swap"], ROWS))).findings == []
