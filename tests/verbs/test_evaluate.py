import json
import tarfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import featurestore as fs
from fakes import COLOURS, write
from featurestore.images import decoding


def save(path, values, palette=False):
    image = Image.fromarray(np.asarray(values, np.uint8))
    if palette:
        image.putpalette(bytes(range(256))[::-1] * 3)
    image.save(write(path, b""))


def plain_ious(truth, predicted, ignore):
    truth, predicted = truth[truth != ignore], predicted[truth != ignore]
    present = set(np.union1d(truth, predicted).tolist()) - {ignore}
    return {c: np.sum((truth == c) & (predicted == c)) / np.sum((truth == c) | (predicted == c)) for c in present}


@pytest.mark.parametrize("seed", range(5))
def test_masks_agree_with_the_plain_formula(seed):
    rng = np.random.default_rng(seed)
    truths, predictions = rng.choice([0, 1, 4, 9, 255], (2, 6, 3, 2)).repeat(3, axis=3)
    for at, (truth, predicted) in enumerate(zip(truths, predictions, strict=True)):
        save(f"truth/city/{at}.png", truth, palette=True)
        save(f"model/city/{at}.PNG", predicted)
    result = fs.evaluate_masks("truth", "model")
    assert result.miou == pytest.approx(np.mean(list(plain_ious(truths, predictions, 255).values())))
    for at, row in enumerate(result.table.to_pylist()):
        ious = plain_ious(truths[at], predictions[at], 255)
        assert (row["id"], row["performance"]) == (f"city/{at}", pytest.approx(np.mean(list(ious.values()))))
        assert {c: row[f"iou_{c}"] for c in (0, 1, 4, 9) if row[f"iou_{c}"] is not None} == pytest.approx(ious)


def test_masks_that_do_not_fit_are_named(cli):
    for name in ("good", "lone", "small", "colour"):
        save(f"truth/{name}.png", [[0, 1, 2]])
    for name, mask in {"good": [[0, 0, 1]], "extra": [[0]], "small": [[0]], "colour": [[[1, 2, 3]] * 3]}.items():
        save(f"model/{name}.png", mask)
    command = ["evaluate", "masks", "truth", "model", "--classes", write("classes.txt", "sky\nLane, left\n"), "--json"]
    assert "--ignore 2" in cli(*command).err
    for _ in range(2):
        result = cli(*command, "--ignore", 2, "--out", "out.csv").json
    assert (result["rows"], result["miou"], result["classes"]) == (1, 0.25, {"sky": 0.5, "Lane, left": 0})
    assert [one["id"] for one in result["skipped"]] == ["colour", "extra", "lone", "small"]
    assert Path("out.csv").read_text().startswith("id,performance,miou,iou_sky,iou_lane_left\n")
    assert "would be overwritten" in cli(*command, "--ignore", 2, "--out", write("mine.csv", "id,label\na,b\n")).err


def test_white_is_the_object_in_binary_masks_and_logits_give_an_entropy():
    save("truth/a.png", [[0, 0, 255, 255]])
    save("model/a.png", [[0, 1, 1, 1]])
    assert fs.evaluate_masks("truth", "model").classes == pytest.approx({"0": 1 / 2, "1": 2 / 3})
    save("truth/a.png", [[0, 0, 1, 255]])
    np.save(write("logits/a.npy", b""), np.log([[[0.8, 0.2, 0.2, 0.5]], [[0.2, 0.8, 0.8, 0.5]]]))
    [row] = fs.evaluate_masks("truth", "model", logits="logits").table.to_pylist()
    assert (row["entropy"], row["performance"]) == pytest.approx((-0.8 * np.log(0.8) - 0.2 * np.log(0.2), 0.5))


def test_camvid(data):
    with tarfile.open(data / "camvid/masks.tar.xz") as archive:
        archive.extractall(filter="data")
    for model, expected in {"model-a": (0.5123, 0.4639), "model-b": (0.5595, 0.4917)}.items():
        result = fs.evaluate_masks("truth", model, classes=data / "camvid/classes.txt", ignore=11)
        assert (result.miou, result.mean) == pytest.approx(expected, abs=1e-4)


def as_yolo(coco, boxes, folder):
    images, classes = {one["id"]: one for one in coco["images"]}, [one["id"] for one in coco["categories"]]
    lines = {}
    for box in boxes:
        image, (x, y, w, h) = images[box["image_id"]], box["bbox"]
        shares = np.array([x + w / 2, y + h / 2, w, h]) / ([image["width"], image["height"]] * 2)
        fields = [classes.index(box["category_id"]), *shares.round(6), box.get("score", "")]
        lines.setdefault(Path(image["file_name"]).stem, []).append(" ".join(map(str, fields)))
    for stem, own in lines.items():
        write(f"{folder}/{stem}.txt", "\n".join(own))
    return folder


def test_voc_as_coco_and_as_yolo(data):
    files = data / "voc/instances.json", data / "voc/detections.json"
    result = fs.evaluate_boxes(*files)
    assert (result.rows, result.found, result.false, result.ap50) == (1200, 3049, 4472, pytest.approx(0.7478, abs=1e-4))
    coco, detections = (json.loads(file.read_text()) for file in files)
    truth, detected = as_yolo(coco, coco["annotations"], "truth"), as_yolo(coco, detections, "detected")
    for pair in ((truth, detected), (files[0], detected)):
        assert fs.evaluate_boxes(*pair, per="object").recall == pytest.approx(result.recall, abs=0.002)


@pytest.fixture
def coco():
    """Two photos, each with a red and a blue square, and a crowd."""
    boxes = []
    for photo in (0, 1):
        pixels = np.random.default_rng(photo).integers(0, 20, (100, 200, 3)).astype(np.uint8)
        for label, (colour, left) in enumerate({"red": 10, "blue": 120}.items()):
            pixels[20:80, left : left + 60] += np.array(COLOURS[colour], np.uint8)
            box = {"image_id": photo, "category_id": label + 1, "bbox": [left, 20, 60, 60], "attributes": {"Cut": True}}
            boxes.append(box | {"id": len(boxes)})
        save(f"in/{photo}.png", pixels)
    return {
        "images": [{"id": at, "file_name": f"{at}.png", "width": 200, "height": 100} for at in (0, 1)],
        "categories": [{"id": 1, "name": "red"}, {"id": 2, "name": "blue"}],
        "annotations": [*boxes, {"id": 9, "image_id": 1, "category_id": 1, "bbox": [0, 90, 50, 10], "iscrowd": 1}],
    }


def test_boxes_by_image_and_by_object(coco):
    first, second, third, _, crowd = coco["annotations"]
    detections = [first | {"score": 0.9}, first | {"score": 0.8}, second | {"score": 0.3}, crowd | {"score": 0.9}]
    detections.append(third | {"score": 0.7, "category_id": 2})
    files = write("truth.json", json.dumps(coco)), write("found.json", json.dumps(detections))
    rows = fs.evaluate_boxes(*files).table.select(["id", "found", "missed", "false", "performance"])
    assert [tuple(row.values()) for row in rows.to_pylist()] == [("0.png", 1, 1, 1, 0.5), ("1.png", 0, 2, 1, 0)]
    objects = fs.evaluate_boxes(*files, per="object", min_score=0.2).table.to_pydict()
    assert (objects["id"][1], objects["performance"]) == ("0.png#1", [1, 1, 0, 0])
    assert objects["matched_score"] == [0.9, 0.3, None, None]
    assert fs.evaluate_boxes(files[0], write("none.json", "[]")).to_dict()["recall"] == 0
    with pytest.raises(fs.FeaturestoreError, match="not the truth"):
        fs.evaluate_boxes(*files[::-1])


def test_objects_are_rows_and_a_moved_box_is_one_crop(empty, coco, monkeypatch):
    loads, load = [], decoding._loaded
    monkeypatch.setattr(decoding, "_loaded", lambda *given: loads.append(1) or load(*given))
    assert fs.embed(empty, "in", name="set", boxes=write("truth.json", json.dumps(coco))).encoded == 4
    assert len(loads) == 2
    rows = fs.read(empty, "set")
    own = {"id": "0.png#0", "label": "red", "area": "3600", "area_share": "0.18", "aspect": "1", "cut": "true"}
    assert rows.table.to_pylist()[0] == own
    assert rows.vectors[:, :3].argmax(axis=1).tolist() == [0, 2, 0, 2]
    table = {"id": ["0#0", "0#1", "1#2", "1#3"], "performance": [1, 0, 1, 1]}
    result = fs.explain(empty, "set", predictions=table, method="verified")
    assert (result.rows, result.units) == (4, 2)
    assert fs.search(empty, "set", "red")._repr_html_().count("data:image/jpeg") == 4
    coco["annotations"][2]["bbox"][0] += 5
    moved = fs.embed(empty, "in", name="set", boxes=write("truth.json", json.dumps(coco)))
    assert (moved.encoded, moved.changed) == (1, 1)
    with pytest.raises(fs.FeaturestoreError, match="Add --boxes"):
        fs.embed(empty, "in", name="set")
    write("yolo/classes.txt", "red\nblue\n")
    yolo = fs.embed(empty, "in", name="yolo", boxes=as_yolo(coco, coco["annotations"][:4], "yolo"))
    assert (yolo.encoded, yolo.labels) == (0, {"blue": 2, "red": 2})
    assert fs.verify(empty).ok


def test_a_crowded_photo_keeps_each_crop_with_its_row(empty, coco):
    boxes = [box | {"id": f"{box['id']}-{at}"} for at in range(40) for box in coco["annotations"][:4]]
    for at, box in enumerate(boxes):
        box["bbox"] = [box["bbox"][0] + at / 100, *box["bbox"][1:]]
    fs.embed(empty, "in", name="set", boxes=write("truth.json", json.dumps(coco | {"annotations": boxes})))
    rows = fs.read(empty, "set")
    assert [list(COLOURS)[at] for at in rows.vectors[:, :3].argmax(axis=1)] == rows.table["label"].to_pylist()


def test_boxes_for_a_turned_photo_are_refused(empty, coco):
    coco["images"][1] |= {"width": 200, "height": 400}
    failed = fs.embed(empty, "in", name="set", boxes=write("truth.json", json.dumps(coco))).failed
    assert "another shape" in {one.id: one.reason for one in failed}["1.png#2"]


def test_any_number_can_be_the_outcome(empty):
    rng, ids = np.random.default_rng(0), [str(at) for at in range(2000)]
    np.savez("v.npz", ids=ids, vectors=rng.normal(size=(2000, 24)))
    fs.import_vectors(empty, "v.npz", name="set", model="colours/1", precision="exact")
    confidence = rng.random(2000)
    dice = (confidence**0.3 + rng.normal(0, 0.03, 2000)).clip(0, 1)
    table, column = {"id": ids, "dice": dice, "confidence": confidence}, "performance=dice"
    scored = fs.score(empty, "set", predictions=table, column=column)
    higher = dice[:, None] > dice
    assert scored.outcome == "dice"
    assert scored.methods["model"].auroc == pytest.approx((confidence[:, None] > confidence)[higher].mean(), abs=0.005)
    calibrated = fs.calibrate(empty, "set", predictions=table, column=column, risk=0.15)
    assert 0.1 < 1 - dice[confidence >= calibrated.threshold].mean() <= 0.15
    before = {"id": ids, "performance": np.r_[np.nan, 0.9 * dice[1:]]}
    change = fs.compare(empty, "set", before, {"id": ids, "performance": dice}).performance
    assert change.low < 0.1 * dice[1:].mean() == pytest.approx(change.change)
    assert fs.explain(empty, "set", predictions=before).performance == pytest.approx(0.9 * dice[1:].mean())


@pytest.mark.parametrize(
    ("truth", "predicted", "expected"),
    [
        ([0, 0, 255, 255], [0, 3, 250, 255], 1),
        ([0, 128, 255, 255], [0, 0, 0, 0], 0),
        ([0, 1, 1, 255], [0, 255, 255, 0], 1),
    ],
)
def test_nearly_black_and_white_masks(truth, predicted, expected):
    save("truth/a.png", [truth])
    save("model/a.png", [predicted])
    np.save(write("logits/a.npy", b""), np.zeros((1, 1, 4)))
    result = fs.evaluate_masks("truth", "model", logits="logits")
    assert (result.classes["1"], result.table["entropy"][0].as_py()) == (expected, pytest.approx(np.log(2)))


def test_other_tools_number_images_and_classes_their_own_way(coco):
    found = [box | {"score": 0.9} for box in coco["annotations"][:4]]
    yolo = as_yolo(coco, found, "found")
    coco["categories"] = [{"id": 0, "name": "all"}] + [one | {"supercategory": "all"} for one in coco["categories"]]
    coco["annotations"].append({"id": 77, "image_id": 0, "category_id": 1, "bbox": []})
    assert fs.evaluate_boxes(write("truth.json", json.dumps(coco)), yolo).recall == 1
    for image in coco["images"]:
        image["file_name"] = f"00{image['id'] + 1}.jpg"
    files = write("truth.json", json.dumps(coco)), "found.json"
    write(files[1], json.dumps([box | {"image_id": box["image_id"] + 1} for box in found]))
    assert fs.evaluate_boxes(*files).recall == 1
    write(files[1], json.dumps([box | {"bbox": [0.1, 0.2, 0.3, 0.3]} for box in found]))
    assert "Hardly any" in fs.evaluate_boxes(*files).notices[-1]
