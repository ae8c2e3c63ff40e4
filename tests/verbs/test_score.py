import json

import numpy as np
import pytest

import featurestore as fs
from fakes import CONCEPTS, picture, write
from featurestore.analyses import calibrate
from featurestore.errors import FeaturestoreError
from featurestore.scoring.methods import PAPER_METHODS

IDS = [f"{colour}/{at}.png" for colour in CONCEPTS for at in range(6)]
MISTAKES = {f"{colour}/5.png" for colour in CONCEPTS}


def model_table(**columns):
    """A model that is wrong, and unsure, on the last image of each colour."""
    predictions = ["grey" if id in MISTAKES else id.split("/")[0] for id in IDS]
    confidence = [0.3 if id in MISTAKES else 0.6 + at / 100 for at, id in enumerate(IDS)]
    return {"id": IDS, "prediction": predictions, "confidence": confidence} | columns


def test_one_run_gives_every_method(store):
    result = fs.score(store, "photos", concepts=CONCEPTS)
    assert list(result.methods) == [*(method.name for method in PAPER_METHODS), "consensus"]
    assert {(round(own.accuracy * 18), own.auroc) for own in result.methods.values()} == {(15, 1)}
    assert set(result.table["id"].to_pylist()[:3]) == MISTAKES
    assert [(one.concept, one.wrong) for one in result.wrong_concepts[:1]] == [("red paint", 1)]


def test_a_sweep_names_each_k(store):
    swept = fs.score(store, "photos", concepts=CONCEPTS, k="1,3", method="orca-r,zeroshot-msp").methods
    assert list(swept) == ["orca-r@1", "orca-r@3", "zeroshot-msp"]
    assert swept["orca-r@1"] == fs.score(store, "photos", concepts=CONCEPTS, k=1).methods["orca-r"] != swept["orca-r@3"]


def test_only_new_texts_are_encoded(store):
    store.encoder.texts.clear()
    fs.score(store, "photos", concepts=CONCEPTS | {"red": ["red paint", "red rust", "red light"]})
    assert store.encoder.texts == ["a photo of a red, red rust"]


def test_a_long_text_is_reported_each_time(store, caplog):
    for _ in range(2):
        caplog.clear()
        fs.score(store, "photos", concepts=CONCEPTS | {"red": ["very " * 30]})
        assert "were cut" in caplog.text


@pytest.mark.parametrize("out", ["queue.csv", "queue.parquet"])
def test_the_review_queue_reads_back_as_predictions(store, out):
    first = fs.score(store, "photos", concepts=CONCEPTS, review="15%", out=out)
    assert first.table.column_names == ["id", "prediction", "confidence", "label", "review"]
    assert set(first.table.filter(first.table["review"])["id"].to_pylist()) == MISTAKES
    assert fs.score(store, "photos", predictions=out).methods["model"] == first.methods["orca-r"]


def test_without_labels_there_are_scores_but_no_metrics(store, photos):
    fs.embed(store, photos, name="bare", no_labels=True)
    result = fs.score(store, "bare", concepts=CONCEPTS, threshold=0.99, out="queue.csv")
    assert (result.methods["orca-r"].accuracy, result.review.review) == (None, 3)
    assert result.table.column_names == ["id", "prediction", "confidence", "review"]


def test_an_unmatched_label_is_an_error_until_it_is_mapped(store):
    concepts = {"Red!": CONCEPTS["red"], "green": CONCEPTS["green"], "blue sky": CONCEPTS["blue"]}
    with pytest.raises(FeaturestoreError, match=r'match no class.*\{"blue": "blue sky"\}'):
        fs.score(store, "photos", concepts=concepts)
    either = {"blue": ["blue sky", "red"]}
    assert fs.score(store, "photos", concepts=concepts, label_map=either).methods["descclip-msp"].accuracy == 16 / 18


def test_predictions_are_joined_by_id_and_the_overlap_is_counted(store):
    table = {name: cells[::-1][:-2] for name, cells in model_table().items()}
    table["id"][1] = "unknown.png"
    result = fs.score(store, "photos", predictions=table)
    assert (result.rows, result.uncovered, result.unknown_rows) == (15, 3, 1)
    assert (result.methods["model"].accuracy, result.methods["model"].auroc) == (12 / 15, 1)
    assert fs.score(store, "photos", predictions=table, where="label=red").rows == 4


def test_a_tables_own_labels_win_and_disagreements_are_counted(store):
    labels = ["grey" if id == "red/5.png" else id.split("/")[0] for id in IDS]
    result = fs.score(store, "photos", predictions=model_table(label=labels))
    assert (result.methods["model"].accuracy, result.label_disagreements) == (16 / 18, 1)


def test_class_numbers_against_names_is_an_error(store):
    with pytest.raises(FeaturestoreError, match=r"labels are class numbers.*names"):
        fs.score(store, "photos", predictions=model_table(label=[at // 6 for at in range(18)]))


def test_why_shows_the_vote_behind_a_score(store):
    why = fs.why(store, "photos", "red/5", concepts=CONCEPTS)
    [row] = [r for r in fs.score(store, "photos", concepts=CONCEPTS).table.to_pylist() if r["id"] == why.id]
    assert (why.prediction, why.confidence, why.label) == ("green", row["confidence"], "red")
    assert sum(vote.weight for vote in why.concepts if vote.name == "green") == pytest.approx(why.confidence)


def test_compare_lists_the_flips(store):
    after = model_table()
    after["prediction"][0], after["prediction"][5], after["prediction"][11] = "blue", "red", "green"
    result = fs.compare(store, "photos", model_table(), after)
    assert [(flip["id"], flip["outcome"]) for flip in result.flips] == [
        ("red/0.png", "broken"),
        ("green/5.png", "fixed"),
        ("red/5.png", "fixed"),
    ]
    accuracy = result.metrics["accuracy"]
    assert accuracy.low < 0 < accuracy.change == pytest.approx(1 / 18)
    assert (result.classes[0].label, result.classes[0].after) == ("green", 1)
    assert fs.compare(store, "photos", "concepts.json", CONCEPTS).metrics["auroc"].change == 0


@pytest.fixture
def calibrated(store):
    for colour in CONCEPTS:
        for at in range(60):
            write(f"photos/{colour}/more-{at}.png", picture(colour, 3000 + at))
    fs.embed(store, "photos", name="photos")
    return fs.calibrate(store, "photos", concepts=CONCEPTS, risk=0.05, method="descclip-msp")


def test_a_calibrated_setup_sends_strange_images_to_review(store, calibrated):
    for at, colour in enumerate(list(CONCEPTS) * 4):
        write(f"new/usual-{at}.png", picture(colour, 4000 + at))
    write("new/strange.png", picture((255, 0, 130)))
    fs.embed(store, "new", name="new")
    result = fs.score(store, "new", setup=calibrated.setup)
    assert (result.method, result.review.threshold) == ("descclip-msp", calibrated.threshold)
    assert "strange.png" in result.table.filter(result.table["review"])["id"].to_pylist()
    assert 1 <= result.review.far == result.review.review <= 3


def test_a_threshold_is_refused_under_another_setup(store, calibrated):
    with pytest.raises(FeaturestoreError, match="differs in k"):
        fs.score(store, "photos", setup=calibrated.setup, k=2)
    with pytest.raises(FeaturestoreError, match="differs in k"):
        fs.score(store, "photos", concepts=CONCEPTS, k=2, method="descclip-msp", threshold=calibrated.threshold)
    with pytest.raises(FeaturestoreError, match="consensus can't be calibrated"):
        fs.calibrate(store, "photos", concepts=CONCEPTS, method="consensus")


def test_calibrate_says_plainly_when_there_is_no_threshold(store, cli):
    assert "There is no threshold" in cli("calibrate", "store.zarr", "photos", "--concepts", "concepts.json").out


def test_images_that_chose_the_concepts_are_left_out_of_the_metrics(store, tmp_path):
    pool = {name: ["blue green red", *own] for name, own in CONCEPTS.items()}
    chosen = fs.select_concepts(store, "photos", concepts=pool, k=2, holdout=0.4, out="chosen.json")
    assert sorted(json.loads((tmp_path / "chosen.json").read_text())["red"]) == ["red cloth", "red paint"]
    result = fs.score(store, "photos", concepts="chosen.json")
    assert 0 < result.labelled == 18 - chosen.chosen_by < 18
    assert fs.score(store, "photos", concepts="chosen.json", allow_seen=True).labelled == 18


def test_fast_precision_stores_float16(photos, encoder):
    fs.embed(fs.Store("fast", encoder=type(encoder)(precision="fast")), photos, name="photos")
    vectors = fs.read("fast", "photos").vectors
    np.testing.assert_array_equal(vectors, vectors.astype(np.float16))


def test_a_placeholder_label_is_never_a_counted_mistake(store):
    table = model_table(label=["unknown" if id.endswith("0.png") else id.split("/")[0] for id in IDS])
    with pytest.raises(FeaturestoreError, match="never predicts unknown, the labels of 3 images"):
        fs.score(store, "photos", predictions=table)
    result = fs.score(store, "photos", predictions=table, label_map={"unknown": None})
    assert (result.rows, result.labelled, result.methods["model"].accuracy) == (18, 15, 12 / 15)


def test_tied_confidences_are_not_reviewed_in_the_order_of_their_ids(store):
    table = fs.score(store, "photos", concepts=CONCEPTS, k=1, method="orca-r", review="15%").table
    assert set(table["confidence"].to_pylist()) == {1}
    assert set(table["id"].to_pylist()[:3]) == set(table.filter(table["review"])["id"].to_pylist()) == MISTAKES


def test_a_misnamed_column_is_pointed_out(store, caplog):
    table = model_table()
    fs.score(store, "photos", predictions={"predicted": table.pop("prediction")} | table)
    assert "no column prediction, correct or performance. It has predicted" in caplog.text


def test_a_threshold_on_entropy_must_be_negative(store):
    table = {"id": IDS, "entropy": np.arange(18) / 10}
    with pytest.raises(FeaturestoreError, match="minus the entropy"):
        fs.score(store, "photos", predictions=table, threshold=1.45)
    assert fs.score(store, "photos", predictions=table, threshold=-1.45).review.review == 3


def test_a_threshold_keeps_the_k_that_it_was_found_for(store):
    found = fs.calibrate(store, "photos", concepts=CONCEPTS, k="2,3", method="descclip-msp@3", risk=0.5)
    expected = fs.score(store, "photos", concepts=CONCEPTS, k=3, method="descclip-msp", threshold=found.threshold)
    assert fs.score(store, "photos", setup=found.setup).table["confidence"] == expected.table["confidence"]


def test_compare_refuses_an_unknown_method(store):
    with pytest.raises(FeaturestoreError, match="no method called nonsense"):
        fs.compare(store, "photos", model_table(), model_table(), method="nonsense")


def test_calibrating_on_a_sample_of_distances_keeps_the_risk(store, monkeypatch):
    rng, ids = np.random.default_rng(0), np.arange(6000).astype(str)
    fs.import_vectors(store, rng.normal(size=(6000, store.declared.width)), name="set")
    confidence = rng.random(6000)
    table = {"id": ids, "confidence": confidence, "correct": rng.random(6000) < confidence}
    whole = fs.calibrate(store, "set", predictions=table, risk=0.2)
    monkeypatch.setattr(calibrate, "_MEASURED_IMAGES", 2000)
    sampled = fs.calibrate(store, "set", predictions=table, risk=0.2)
    assert 0.6 <= sampled.threshold < whole.threshold + 0.08  # The true error above a threshold t is (1 − t) / 2.
    assert sampled.far == pytest.approx(0.05, abs=0.005)
