"""The verdicts of `drift` and `audit`, and of a threshold's tests of its images."""

import json
import pickle
from itertools import count

import numpy as np
import pytest

import featurestore as fs
from cases import IDS, LABELS, POOL, POOL_CLASSES, ROWS, predicting
from fakes import random_vectors, write
from featurestore.vectors import unit

ROW, NUMBERS = np.arange(ROWS), count()


@pytest.fixture
def drift(stores):
    """A new version keeps the columns of the one before, so each call has datasets of its own."""

    def drift(new=POOL[800:1200], old_columns=None, new_columns=None, **options):
        names = [f"drift-{next(NUMBERS)}" for _ in range(2)]
        stores.add(names[0], POOL[:800], **old_columns or {})
        stores.add(names[1], new, **new_columns or {})
        return fs.drift(stores.offline, *names, **options)

    return drift


def test_a_like_batch_passes_unless_it_is_too_small_to_tell(drift, stores, cli):
    assert (drift().verdict, drift().ruled_out < 0.05) == ("pass", True)
    result = drift(POOL[800:810])
    assert (result.verdict, result.drifted) == ("unsure", False)
    assert cli("drift", stores.offline.address, result.old, result.new, "--check").status == 4


def test_a_temperature_is_named_and_a_counter_is_not(drift):
    rng = np.random.default_rng(0)
    temperatures = [
        (rng.normal(20, 2, 800), rng.normal(60, 2, 400)),
        ([20] * 800, [60] * 400),
        (rng.integers(15, 26, 800), rng.integers(26, 60, 400)),
        (rng.normal(20, 2, 800), ["ERR", *map(str, rng.normal(60, 2, 399))]),
    ]
    for old, new in temperatures:
        result = drift(old_columns={"temperature": old}, new_columns={"temperature": new})
        assert (result.verdict, result.findings[0].name.split()[0]) == ("fail", "temperature")
    counters = [
        (ROW[:800], ROW[800:1200]),
        (ROW[:800], ROW[500:900]),
        (rng.permutation(800), 900 + rng.permutation(400)),
        (np.cumsum(rng.exponential(9, 800)), 9000 + np.cumsum(rng.exponential(9, 400))),
    ]
    for old, new in counters:
        result = drift(old_columns={"n": old}, new_columns={"n": new})
        assert (result.verdict, "(n) are not compared" in result.notices[0]) == ("pass", True)


def test_unrelated_images_come_first_by_novelty(drift):
    result = drift(np.r_[POOL[800:948], random_vectors(12, 512)])
    rows = pickle.loads(pickle.dumps(result)).table.to_pylist()
    assert (result.verdict, len(rows)) == ("fail", 160)
    assert {row["id"] for row in rows[:12]} == set(IDS[148:160])
    assert all(row["finding"] for row in rows[:12])


def test_the_tolerance_of_drift_is_a_share_of_the_images(drift):
    more = POOL[4000:][POOL_CLASSES[4000:] == 0][:100]
    batch = np.r_[POOL[800:1700], more]
    assert [drift(batch, tolerance=own).verdict for own in (None, 0.01, 0.2)] == ["fail", "fail", "pass"]


def test_clean_labels_pass_and_confirmed_ones_are_not_doubted(stores):
    labels = np.where(ROW % 50 == 0, np.roll(LABELS, 1), LABELS)
    stores.add("some", POOL[:ROWS], label=labels)
    result = fs.audit(stores.offline, "some")
    assert (result.verdict, len(result.labels)) == ("pass", (labels != LABELS).sum())
    assert fs.audit(stores.offline, "some", tolerance=0).verdict == "fail"
    fs.annotate(stores.offline, "some", {"id": IDS[::50], "reviewed": ["true"] * 40})
    result = fs.audit(stores.offline, "some", tolerance=0)
    assert (result.verdict, result.labels) == ("pass", [])


def test_an_empty_name_to_audit_against_is_a_mistake(stores, cli):
    assert cli("audit", stores.offline.address, "set", "--against", "", "--check").status == 2


def test_other_objects_of_the_same_photos_are_leaks(store, photos):
    images = [{"id": at, "file_name": f"red/{at}.png", "width": 8, "height": 8} for at in range(4)]
    for name, corner, some in (("train", 0, images[:3]), ("test", 4, images[2:])):
        boxes = [{"id": one["id"], "image_id": one["id"], "category_id": 1, "bbox": [corner, 0, 3, 3]} for one in some]
        coco = {"images": some, "annotations": boxes, "categories": [{"id": 1, "name": "thing"}]}
        fs.embed(store, photos, name=name, boxes=write(f"{name}.json", json.dumps(coco)))
    result = fs.audit(store, "test", against="train")
    assert result.verdict == "fail"
    assert [(one.id, one.of) for one in result.leaks if one.score == 1] == [("red/2.png#2", "red/2.png#2")]
    assert [one.score for one in fs.audit(store, "test", against="photos").leaks] == [1, 1]


def test_a_threshold_that_was_calibrated_by_video_accepts_other_videos(stores):
    rng, video = np.random.default_rng(0), ROW // 10
    for name, scenes in {"old": POOL[:200], "like": POOL[200:400], "other": random_vectors(200, 512)}.items():
        stores.add(name, unit(scenes[video] + rng.normal(0, 0.005, (ROWS, 512))), video=video)
    table = {"id": IDS, "confidence": np.full(ROWS, 0.9), "correct": ROW >= 0}
    setup = fs.calibrate(stores.offline, "old", predictions=table, group="video").setup
    like, other = (fs.score(stores.offline, name, predictions=table, setup=setup).review for name in ("like", "other"))
    assert (like.drifted, like.accept > 0.8 * ROWS, other.drifted, other.accept) == (False, True, True, 0)


def test_a_threshold_accepts_no_stuck_camera_and_no_other_scale(stores):
    stores.add("stuck", np.r_[POOL[ROWS : 2 * ROWS - 400], POOL[-1:].repeat(400, axis=0)])
    table = {"id": IDS, "confidence": np.linspace(0.3, 1, ROWS), "correct": ROW >= 0}
    setup = fs.calibrate(stores.offline, "set", predictions=table).setup
    assert fs.score(stores.offline, "stuck", predictions=table, setup=setup).review.accept == 0
    with pytest.raises(fs.FeaturestoreError, match="same scale"):
        fs.score(stores.offline, "set", predictions=table | {"confidence": 100 * table["confidence"]}, setup=setup)


def test_a_loss_is_calibrated_as_one_minus_it_would_be(stores):
    confidence = np.linspace(0, 1, ROWS)
    given = {"id": IDS, "confidence": confidence, "err": 0.15 * (1 - confidence), "iou": 1 - 0.15 * (1 - confidence)}
    first, second = (
        fs.calibrate(stores.offline, "set", predictions=given, column=column)
        for column in ("loss=err", "performance=iou")
    )
    assert 0 < first.threshold == second.threshold
    with pytest.raises(fs.FeaturestoreError, match=r"to 1\.01"):
        fs.calibrate(stores.offline, "set", predictions=given | {"performance": np.r_[1.01, given["iou"][1:]]})


def test_a_stuck_camera_with_noise_gives_copies(stores):
    stores.add("noisy", np.r_[POOL[:400], unit(POOL[-1] + np.random.default_rng(0).normal(0, 0.003, (150, 512)))])
    result = fs.audit(stores.offline, "noisy")
    assert (result.verdict, len(result.copies) >= 140) == ("fail", True)


def test_labels_on_a_review_queue_give_no_accuracy_and_no_guarantee(stores):
    rng = np.random.default_rng(0)
    stores.add("unlabelled", POOL[:ROWS])
    table = predicting(ROW >= 0) | {"confidence": rng.random(ROWS)}

    def judged(labelled):
        given = table | {"label": np.where(labelled, LABELS, "")}
        scores = fs.score(stores.offline, "unlabelled", predictions=given, method="model")
        found = fs.calibrate(stores.offline, "unlabelled", predictions=given)
        return scores.representative, scores.methods["model"].accuracy, found.threshold is not None

    assert judged(table["confidence"] < 0.1) == (False, None, False)
    assert judged(rng.random(ROWS) < 0.1) == (True, 1, True)


def test_class_names_alone_get_a_confidence_that_ranks(store):
    names = {"red": [], "green": [], "blue": []}
    result = fs.score(store, "photos", concepts=names)
    assert (result.method, result.methods[result.method].auroc > 0.9) == ("descclip-msp", True)
    assert fs.explain(store, "photos", concepts=names, method="none").model == "Zero-shot CLIP"
