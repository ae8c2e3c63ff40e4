"""compare --check, drift, audit and adapted."""

from pathlib import Path

import numpy as np
import pytest

import featurestore as fs
from fakes import mixture, picture, write
from featurestore.analyzers import copies
from featurestore.analyzers.adapted import adapted
from featurestore.analyzers.two_samples import p_value
from featurestore.tables.outputs import write_table
from featurestore.tables.reader import read_table
from featurestore.vectors import unit


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def add(empty):
    def add(name, vectors, **columns):
        ids = [f"{name}{at}" for at in range(len(vectors))]
        np.savez("v.npz", ids=ids, vectors=vectors, **columns)
        fs.import_vectors(empty, "v.npz", name=name, model="colours/1", precision="exact")
        fs.embed_text(empty, name)
        return ids

    return add


def blobs(sizes, seed=0):
    vectors, labels, _ = mixture([2000] * 4, width=24)
    rng = np.random.default_rng(seed)
    rows = np.concatenate([rng.choice(np.flatnonzero(labels == at), size, False) for at, size in enumerate(sizes)])
    return vectors[rows], np.array(list("abcd"))[labels[rows]]


def test_a_regression_that_the_mean_hides_fails_the_check(add, cli, rng):
    site = rng.choice(["dock", "yard", "gate", "hall", "roof"], 1000)
    ids, before = add("set", blobs([250] * 4)[0], site=site), 0.6 + 0.1 * rng.random(1000)

    def compared(change):
        for name, values in {"a": before, "b": before + change + rng.normal(0, 0.03, 1000)}.items():
            write(f"{name}.csv", "id,performance\n" + "".join(map("{},{}\n".format, ids, values)))
        status = cli("compare", "store.zarr", "set", "a.csv", "b.csv", "--check", "--report", "r.html").status
        return status, cli("compare", "store.zarr", "set", "a.csv", "b.csv", "--by", "site", "--json").json

    status, result = compared(np.where(site == "dock", -0.1, 0.05))
    assert (status, [one["name"] for one in result["worse"]]) == (3, ["site = dock"])
    assert result["performance"]["low"] > 0 > result["by"]["dock"]["high"]
    assert result["worse"][0]["low"] < 0.1 < result["worse"][0]["high"]
    status, result = compared(np.where(site == "dock", 0, 0.1))
    assert (status, result["worse"]) == (0, [])
    assert [one["name"] for one in compared(np.where(site == "roof", 0.1, 0))[1]["better"]] == ["site = roof"]
    assert (compared(-0.02)[0], compared(0)[0]) == (3, 0)


def test_drift_says_what_there_is_more_and_less_of(add, empty, cli):
    for seed, (name, sizes) in enumerate({"old": [200] * 4, "like": [100] * 4, "new": [100, 100, 300, 5]}.items()):
        vectors, labels = blobs(sizes, seed)
        add(name, vectors, label=labels, split=[name] * len(labels))
    assert cli("drift", "store.zarr", "old", "like", "--check").status == 0
    assert not fs.drift(empty, "old", "old").drifted
    assert cli("drift", "store.zarr", "old", "new", "--check", "--out", "d.csv", "--report", "d.html").status == 3
    found = [(one.name, one.before, one.after) for one in fs.drift(empty, "old", "new").findings]
    assert found == [("label = c", 0.25, 300 / 505), ("label = d", 0.25, 5 / 505)]
    assert read_table("d.csv").texts("finding").null_count == 200


def test_the_test_of_two_samples_holds_its_level_with_units(rng):
    frames = np.repeat(blobs([10] * 4)[0], 10, axis=0) + rng.normal(0, 0.01, (400, 24)).astype(np.float32)
    video = np.arange(400) // 10
    sides = [(rng.permutation(40) < 15)[video] for _ in range(40)]
    assert sum(p_value(frames, side, video) <= 0.05 for side in sides) <= 5
    assert p_value(frames, sides[0], np.arange(400)) < 0.01
    assert p_value(frames, video < 10, video) < 0.01


def test_a_threshold_accepts_nothing_of_a_batch_that_has_drifted(add, empty):
    tables = {}
    for seed, (name, sizes) in enumerate({"old": [200] * 4, "like": [50] * 4, "new": [10, 10, 170, 10]}.items()):
        ids = add(name, blobs(sizes, seed)[0])
        tables[name] = {"id": ids, "confidence": [0.9] * len(ids), "correct": [True] * len(ids)}
    setup = fs.calibrate(empty, "old", predictions=tables["old"]).setup

    def scored(name, **options):
        return fs.score(empty, name, predictions=tables[name], setup=setup, **options)

    assert scored("like").review.accept > 170
    assert (scored("new").review.accept, scored("new").review.drifted) == (0, True)
    assert "--despite-drift" in scored("new").notices[-1]
    assert scored("new", despite_drift=True).review.accept > 170


@pytest.mark.parametrize("pairs", [10**8, 1])
def test_copies_are_found_exactly_and_through_lists(monkeypatch, rng, pairs):
    monkeypatch.setattr(copies, "_EXACT_PAIRS", pairs)
    monkeypatch.setattr(copies, "_LIST_ROWS", 200)
    images = mixture([500] * 6, width=256, noise=0.05)[0]
    near = unit(images[::30] + rng.normal(0, 0.015, (100, 256)))
    found = copies.find_matches(np.r_[images, near])
    flagged = np.flatnonzero(found.scores.max(axis=1) > copies.IS_COPY)
    assert flagged.tolist() == [*range(0, 3000, 30), *range(3000, 3100)]
    assert copies.find_matches(near, images).rows[:, 0].tolist() == list(range(0, 3000, 30))


def test_the_same_bytes_are_copies_and_leaks(store, photos, cli):
    write(photos / "red/again.png", (photos / "red/0.png").read_bytes())
    write("test/new.png", picture((200, 200, 30)))
    write("test/seen.png", (photos / "blue/2.png").read_bytes())
    fs.embed(store, photos, name="photos")
    fs.embed(store, "test", name="test")
    assert fs.audit(store, "photos").copies[0].__dict__ == {"id": "red/again.png", "of": "red/0.png", "score": 1}
    assert cli("audit", "store.zarr", "test", "--against", "photos", "--check", "--report", "a.html").status == 3
    assert fs.audit(store, "test", against="photos").table.to_pylist()[0]["nearest"] == "blue/2.png"
    assert Path("a.html").read_text().count("data:image/jpeg") >= 2


def test_doubtful_labels_go_back_in_through_annotate(add, empty):
    vectors, truth = blobs([150] * 4)
    labels = np.where(np.arange(600) % 20 == 0, np.roll(truth, 150), truth)
    ids = add("set", vectors, label=labels)
    result = fs.audit(empty, "set", out="audit.csv")
    assert {(one.id, one.suggested) for one in result.labels} == set(zip(ids[::20], truth[::20], strict=True))
    table = result.table
    mended = [row["suggested"] if "label" in row["flags"] else row["label"] for row in table.to_pylist()]
    write_table("audit.csv", table.set_column(1, "label", [mended]))
    with pytest.raises(fs.FeaturestoreError, match="has labels that the dataset lacks"):
        fs.audit(empty, "set", out="audit.csv")
    fs.annotate(empty, "set", "audit.csv")
    assert fs.read(empty, "set").table["label"].to_pylist() == truth.tolist()
    assert fs.audit(empty, "set", out="audit.csv").labels == []


def test_labels_that_the_vectors_know_nothing_of_are_judged_only_by_predictions(add, empty, rng):
    truth = rng.choice(["ok", "cracked", "bent"], 600, p=[0.7, 0.2, 0.1])
    labels = np.where(np.arange(600) % 30 == 0, np.where(truth == "ok", "bent", "ok"), truth)
    ids = add("set", blobs([150] * 4)[0], label=labels)
    assert fs.audit(empty, "set").labels == []
    table = {"id": ids, "prediction": truth, "confidence": rng.random(600)}
    assert len({one.id for one in fs.audit(empty, "set", predictions=table).labels} ^ set(ids[::30])) <= 3


@pytest.mark.parametrize("sizes", [[200] * 6, [600, 600, 0, 0, 0, 0], [900, 200, 60, 20, 10, 10]])
def test_adapted_gains_on_poor_texts_and_loses_nothing_to_absent_classes(sizes, rng):
    images, labels, centres = mixture(sizes, width=64, noise=0.25, seed=1)
    texts = 0.1 * unit(centres + 0.2 * rng.normal(size=centres.shape))[:, None]
    plain = np.mean((images @ texts[:, 0].T).argmax(axis=1) == labels)
    assert np.mean(adapted(images, texts).prediction == labels) > plain + 0.05 * (min(sizes) == 200) - 0.01


@pytest.mark.parametrize(("name", "text"), [("c.txt", "red\ngreen\nblue\n"), ("c.json", '["red", "green", "blue"]')])
def test_adapted_works_from_class_names(store, name, text):
    scored = fs.score(store, "photos", concepts=write(name, text), method="adapted", report="r.html")
    assert scored.methods["adapted"].accuracy == pytest.approx(15 / 18)
