"""What `compare` says of tables as they really come."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import featurestore as fs
from cases import IDS, LABELS, POOL, ROWS, predicting, table
from fakes import write
from featurestore.tables.outputs import write_table

ROW = np.arange(ROWS)
IOU = np.random.default_rng(1).beta(8, 2, ROWS)
RIGHT = np.random.default_rng(2).random(ROWS) < 0.8


@pytest.fixture
def compare(stores):
    return lambda old, new, **options: fs.compare(stores.offline, "set", old, new, **options)


def test_the_command_exits_by_the_verdict_and_the_report_gives_it(stores, cli):
    for name, own in {"old": table(IOU), "bad": table(IOU - 0.1), "short": table(IOU, ROW[3:])}.items():
        write_table(f"{name}.csv", pa.table(own))
    command = ["compare", stores.offline.address, "set", "old.csv"]
    for name, status, words in (("old", 0, "check passes"), ("bad", 3, "check fails"), ("short", 4, "tell, and")):
        done = cli(*command, f"{name}.csv", "--check", "--report", "page.html", "--watch", "camera=1")
        assert (done.status, words in done.out, words in Path("page.html").read_text()) == (status, True, True)
        assert cli(*command, f"{name}.csv").status == 0
    assert json.loads(cli(*command, "short.csv", "--check", "--json").out)["verdict"] == "unsure"
    assert cli(*command, "short.csv", "--check", "--where", "@short.csv").status == 0
    for tolerance in ("-1", "much", "5"):
        assert cli(*command, "old.csv", "--tolerance", tolerance).status == 2


def test_a_pass_needs_enough_images_and_says_what_it_rules_out(compare):
    """With no change in n images, the bound is the rule of three's."""
    for count, verdict in ((4, "unsure"), (58, "unsure"), (59, "pass"), (ROWS, "pass")):
        result = compare(table(IOU, ROW[:count]), table(IOU, ROW[:count]))
        assert (result.verdict, result.ruled_out) == (verdict, pytest.approx(1 - 0.05 ** (1 / count), abs=1e-5))
    assert "by more than 0.0015" in result.reasons[0]


def test_nothing_to_check_is_no_pass(compare):
    confidences = {"id": IDS, "confidence": IOU}
    for old in (confidences, predicting(RIGHT)):
        result = compare(old, confidences)
        assert (result.verdict != "pass", result.regressed) == (True, True)


def test_blanks_are_counted_and_never_help(compare):
    result = compare(table(IOU), table(np.where(ROW < 3, IOU, np.nan)))
    assert (result.verdict, result.rows, result.lacking, result.broken) == ("fail", 3, ROWS - 3, 0)
    result = compare(table(IOU, ROW[:5]), table(IOU))
    assert (result.verdict, result.rows, result.added) == ("unsure", 5, ROWS - 5)
    assert compare(table(IOU, ROW[20:]), table(IOU)).verdict == "pass"


def test_painting_a_class_where_there_is_none_fails_and_ceasing_to_passes(compare):
    clean, painting = ({"id": IDS, "iou_cyclist": np.where(ROW % 4, empty, IOU)} for empty in (np.nan, 0))
    column = {"performance": "iou_cyclist"}
    assert [compare(*pair, column=column).verdict for pair in ((clean, painting), (painting, clean))] == [
        "fail",
        "pass",
    ]


def test_firing_on_backgrounds_that_have_no_yolo_file_fails(compare):
    for at in range(200):
        for folder, line in {"truth": "", "quiet": " 0.9", "firing": " 0.9"}.items():
            if at < 100 or folder == "firing":
                write(f"{folder}/{IDS[at]}.txt", f"0 0.5 0.5 0.2 0.2{line}\n")
    quiet, firing = (fs.evaluate_boxes("truth", name).table for name in ("quiet", "firing"))
    result = compare(quiet, firing)
    assert (result.verdict, result.performance.before, result.performance.after) == ("fail", 1, 0.5)
    assert compare(firing, quiet).verdict == "pass"


def test_accuracy_is_checked_beside_a_performance_and_a_stale_correct(compare):
    good, bad, true = predicting(ROW >= 0), predicting(ROW < 0), np.ones(ROWS, bool)
    assert compare(good | {"performance": IOU}, bad | {"performance": IOU}).verdict == "fail"
    with pytest.raises(fs.FeaturestoreError, match="contradicts"):
        compare(good | {"correct": true}, bad | {"correct": true})
    top_five = {"correct": true}
    assert compare(predicting(RIGHT) | top_five, predicting(RIGHT) | top_five).verdict == "pass"
    assert compare(predicting(RIGHT) | top_five, bad | top_five).verdict == "fail"


def test_both_sides_are_judged_by_one_truth(compare, stores):
    model = predicting(RIGHT)
    outdated = np.where(ROW % 2, model["prediction"], LABELS)
    for more in ({}, {"correct": outdated == model["prediction"]}):
        result = compare(model | {"label": outdated} | more, model | {"label": LABELS})
        assert (result.verdict, result.flipped, result.performance.before) == ("pass", 0, pytest.approx(RIGHT.mean()))
    bad = predicting(ROW < 0)
    flattering = bad | {"label": bad["prediction"]}
    assert compare(model, flattering).verdict == "fail"
    stores.add("unlabelled", POOL[:ROWS])
    assert fs.compare(stores.offline, "unlabelled", model | {"label": LABELS}, flattering).verdict == "fail"
    with pytest.raises(fs.FeaturestoreError, match="only repeats its predictions"):
        fs.compare(stores.offline, "unlabelled", model, flattering)


def test_rounding_passes_and_the_tolerance_is_the_harm_that_is_accepted(compare):
    for new in (IOU.astype(np.float32), IOU - 0.0001, np.where(ROW, IOU, 1.0000001), IOU.round(2)):
        assert compare(table(IOU), table(new)).verdict == "pass"
    assert compare(table(IOU), table(IOU.astype(np.float32))).flipped == 0
    verdicts = [compare(table(IOU), table(IOU - 0.08), tolerance=own).verdict for own in (None, 0.07, 0.08, "9%")]
    assert verdicts == ["fail", "fail", "unsure", "pass"]
    with pytest.raises(fs.FeaturestoreError, match="percentages"):
        compare(table(IOU), table(100 * IOU))
    assert compare(table(100 * IOU), table(0 * IOU)).verdict == "fail"


def test_a_doubled_loss_fails(compare):
    old, new = ({"id": IDS, "residual": factor * IOU} for factor in (1, 2))
    result = compare(old, new, column={"loss": "residual"})
    assert (result.verdict, result.broken, result.lower_is_better) == ("fail", ROWS, True)
    assert result.performance.change == pytest.approx(IOU.mean())
    assert compare(new, old, column={"loss": "residual"}).verdict == "pass"


def test_a_column_that_the_harm_follows_exactly_is_still_searched(compare):
    site = np.where(ROW % 80, "yard", "dock")
    result = compare(table(np.ones(ROWS), site=site), table(site != "dock", site=site), tolerance=0.03)
    assert (result.verdict, [one.name for one in result.worse]) == ("fail", ["site = dock"])


def test_a_watched_set_must_be_shown_to_be_safe(compare):
    new = predicting(RIGHT & ((LABELS != "class2") | (np.cumsum(LABELS == "class2") > 5)))
    assert compare(predicting(RIGHT), new).verdict == "pass"
    result = compare(predicting(RIGHT), new, watch=["label=class2", "camera"])
    assert result.verdict == "unsure"
    assert {one.name: one.verdict for one in result.watched} == {"label=class2": "unsure"} | {
        f"camera={at}": "pass" for at in range(4)
    }
    for watch, cause in (("camera=9", "No row"), ("lens", "no column"), ("correct", "old model's results")):
        with pytest.raises(fs.FeaturestoreError, match=cause):
            compare(predicting(RIGHT), new, watch=watch)


def test_a_class_that_the_new_model_never_predicts_fails(compare):
    old = predicting(RIGHT)
    new = old | {"prediction": np.where(old["prediction"] == "class3", "oxygen mask", old["prediction"])}
    result = compare(old, new)
    assert (result.verdict, [one.name for one in result.worse]) == ("fail", ["label = class3"])


def test_gains_on_empty_frames_do_not_make_up_for_a_lost_class(compare):
    has = ROW % 10 == 0
    old, new = ({"id": IDS, "iou_cyclist": own} for own in (np.where(has, IOU, 0), np.where(has, 0, np.nan)))
    result = compare(old, new, column={"performance": "iou_cyclist"})
    assert (result.verdict, result.rows, result.performance.after) == ("fail", has.sum(), 0)


def test_a_class_that_only_the_new_table_has_is_not_passed_unseen(compare):
    result = compare(table(RIGHT, LABELS != "class1"), table(RIGHT & (LABELS != "class1")), tolerance=0.1)
    assert (result.verdict, "label = class1" in result.reasons[0]) == ("unsure", True)


def test_the_figures_are_those_of_the_outcome_that_fails(compare):
    worse = RIGHT & (ROW % 5 > 0)
    result = compare(predicting(RIGHT) | {"performance": IOU / 2}, predicting(worse) | {"performance": IOU})
    assert (result.verdict, result.outcome, result.broken) == ("fail", "accuracy", (RIGHT & ~worse).sum())


def test_a_tolerance_in_percent_is_a_share_of_the_scale(compare):
    assert [compare(table(100 * IOU), table(100 * IOU - 1), tolerance=own).verdict for own in ("2%", 2, 0.02)] == [
        "pass",
        "pass",
        "fail",
    ]


def test_a_group_that_only_the_pictures_show_fails_without_any_text(stores):
    stores.add("unlabelled", POOL[:ROWS])
    new = np.where(LABELS == "class5", ROW % 50 == 0, RIGHT | (ROW % 3 == 0))
    results = [fs.compare(one, "unlabelled", table(RIGHT), table(new)) for one in vars(stores).values()]
    assert results[0].reasons == results[1].reasons
    for result in results:
        assert (result.verdict, result.performance.change > 0) == ("fail", True)
        assert np.mean(LABELS[result.worse[0].rows] == "class5") > 0.8
