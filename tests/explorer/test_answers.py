"""The explorer's server: what it answers, what it refuses, and that the commands it shows give the same rows."""

import csv
import json
import shlex
from pathlib import Path
from urllib.parse import urlencode

import numpy as np
import pyarrow.parquet as pq
import pytest
from starlette.testclient import TestClient

import featurestore as fs
from fakes import CONCEPTS, picture, write
from featurestore.scoring.options import ScoringOptions
from featurestore_jobs.explorer import counting
from featurestore_jobs.explorer.app import Explorer
from featurestore_jobs.explorer.layout import inside, lay_out
from featurestore_jobs.explorer.session import Inputs
from servers import explorer


def opened(store, name="photos", by=None, **scoring):
    app = Explorer(Inputs(store=store, name=name, scoring=ScoringOptions(**scoring), by=by), "secret").app
    return TestClient(app, "http://127.0.0.1", headers={"authorization": "Bearer secret"})


def ask(client, question, **fields):
    return client.get(f"/api/{question}", params=fields).raise_for_status().json()


def decide(client, id, label):
    return client.post("/api/decide", json={"id": id, "label": label, "version": ask(client, "overview")["version"]})


def ids(client, **fields):
    return [
        row["id"] for row in csv.DictReader(client.get("/api/download/selection.csv", params=fields).text.splitlines())
    ]


@pytest.fixture
def many(store):
    """600 imported rows, whose model fails at the dock. Returns the table's name."""
    rng = np.random.default_rng(0)
    site, label = rng.choice(["Dock", "dock", "yard", "gate", ""], 600), rng.choice(["red", "green", "blue"], 600)
    names = [f"{number}.jpg" for number in range(600)]
    vectors = rng.normal(size=(600, store.declared.width))
    columns = {"id": names, "label": label, "site": site, "depth": rng.integers(0, 3000, 600).astype(str)}
    fs.import_vectors(store, vectors, name="many", ids=names, labels=columns)
    wrong = rng.random(600) < np.where(np.char.lower(site) == "dock", 0.8, 0.1)
    predicted = np.where(wrong, rng.choice(["red", "green", "blue"], 600), label)
    lines = (f"{id},{said},{rng.random():.3f}\n" for id, said in zip(names[:550], predicted, strict=False))
    return write("model.csv", "id,prediction,confidence\n" + "".join(lines))


@pytest.mark.parametrize("model", ["predictions", "concepts", "none"])
@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"where": ["site=dock", "site=gate", "depth<900", "label=red"]},
        {"text": "-a red 'thing'", "k": 7, "where": "site=yard"},
        {"like": urlencode({"where": "depth<99"}), "k": 9},
        {"like": "id=3.jpg", "where": "label=green", "k": 5},
        {"lasso": "0_0_1_0_0_1"},
    ],
    ids=str,
)
def test_the_command_gives_the_same_rows(store, many, cli, model, fields):
    scoring = {"predictions": {"predictions": many}, "concepts": {"concepts": "concepts.json"}, "none": {}}[model]
    client = opened(store, "many", where=["label=red", "label=green"], **scoring)
    if model != "none" and isinstance(fields.get("where"), list):
        fields = {"where": [*fields["where"], "correct=false", "confidence>0.1", "prediction!=green"]}
    expected, command = ids(client, **fields), ask(client, "summary", **fields)["command"]
    write("selection.csv", client.get("/api/download/selection.csv", params=fields).content)
    for line in command["lines"]:
        done = cli(*shlex.split(line)[1:])
        assert done.status == 0, done.err
    if Path("rows.csv").exists():
        found = [row["id"] for row in csv.DictReader(Path("rows.csv").read_text().splitlines())]
    else:
        found = pq.read_table("rows.parquet")["id"].to_pylist()
    assert 0 < len(expected) < 500
    assert sorted(found) == sorted(expected)


def test_every_count_is_what_its_conditions_select(store, many):
    client = opened(store, "many", predictions=many)
    for column in ask(client, "overview")["columns"]:
        values = ask(client, "facet", column=column)["values"]
        assert sum(value["rows"] for value in values) == 550
        for value in values:
            summary = ask(client, "summary", where=value["where"])
            assert (summary["rows"], summary["performance"]) == (value["rows"], pytest.approx(value["performance"]))
    for at, row in enumerate(ask(client, "matrix")["cells"]):
        assert [cell["right"] for cell in row] == [column == at for column in range(3)]
        assert [ask(client, "summary", where=cell["where"])["rows"] for cell in row] == [cell["rows"] for cell in row]


def test_the_matrix_counts_the_images_that_it_leaves_out(store, many, monkeypatch):
    monkeypatch.setattr(counting, "_CLASSES_SHOWN", 2)
    matrix = ask(opened(store, "many", predictions=many), "matrix")
    assert 0 < matrix["unshown"] == 550 - sum(cell["rows"] for row in matrix["cells"] for cell in row)


def test_a_finding_has_its_conditions_as_the_command(store, many):
    client = opened(store, "many", predictions=many)
    first = ask(client, "findings")["findings"][0]
    summary = ask(client, "summary", finding=first["title"])
    assert summary["rows"] == first["finding"]["size"]
    assert "--where site=dock" in summary["command"]["lines"][0].lower()


def test_numbers_in_text_sort_as_numbers_and_empty_cells_come_last(store, many):
    client, rows = opened(store, "many"), {row["id"]: row for row in fs.read(store, "many").table.to_pylist()}
    depths = [int(rows[id]["depth"]) for id in ids(client, sort="depth", order="down")]
    assert depths == sorted(depths, reverse=True)
    assert [rows[ids(client, sort="site", order=order)[-1]]["site"] for order in ("up", "down")] == [None, None]


def test_every_form_of_store_opens(form):
    client = opened(fs.Store(form.address), concepts=CONCEPTS)
    id = ask(client, "rows")["cards"][0]["id"]
    assert ask(client, "image", image=id)["picture"].startswith("data:image/jpeg")
    decide(client, id, "red").raise_for_status()
    is_served = form.address.startswith("http")
    assert (bool(ask(client, "overview")["unsavable"]), client.post("/api/save").is_success) == (
        is_served,
        not is_served,
    )
    assert len(ask(client, "decisions")) == is_served


def test_a_decision_is_not_saved_onto_another_picture_or_over_a_newer_label(store, photos):
    client = opened(store)
    kept, swapped, relabelled = ids(client)[:3]
    for id in (kept, swapped, relabelled):
        decide(client, id, "=teal").raise_for_status()
    write(photos / swapped, picture((1, 2, 3), 99))
    fs.embed(store, photos, name="photos")
    fs.annotate(store, "photos", {"id": [relabelled], "label": ["navy"]})
    saved = client.post("/api/save").json()
    assert (saved["changed"], "2 labels were not saved" in saved["notices"][-1]) == (1, True)
    assert fs.read(store, "photos", where={"label": "=teal"}).table["id"].to_pylist() == [kept]
    assert [one["id"] for one in ask(client, "decisions")] == [swapped, relabelled]
    decide(client, relabelled, "=cyan").raise_for_status()
    assert client.get("/api/download/labels.csv").text.splitlines()[1:] == [f'"{relabelled}","\'=cyan","true"']
    counted = next(value for value in ask(client, "facet", column="label")["values"] if value["name"] == "=teal")
    assert ids(client, where=counted["where"]) == [kept]


def test_a_label_that_fits_no_class_can_be_corrected_but_not_from_a_stale_page(store):
    client = opened(store, concepts=CONCEPTS)
    id, stale = ids(client)[0], ask(client, "overview")["version"]
    for label, model in (("dog", None), ("red", "ORCA-R")):
        decide(client, id, label).raise_for_status()
        assert (client.post("/api/save").json()["changed"], ask(client, "overview")["model"]) == (1, model)
    assert "Reload" in client.post("/api/decide", json={"id": id, "label": "blue", "version": stale}).text


def test_a_prediction_that_several_labels_stand_for_is_not_offered(store):
    concepts = {"red": CONCEPTS["red"], "cold": CONCEPTS["blue"] + CONCEPTS["green"]}
    client = opened(store, concepts=concepts, label_map={"green": "cold", "blue": "cold"})
    offered = {ask(client, "image", image=id)["predicted_label"] for id in ids(client)}
    assert offered == {"red", None}


def test_saved_setups_are_adopted_by_name_and_never_block_browsing(store):
    fs.score(store, "photos", concepts=CONCEPTS, k=2, save="first")
    client = opened(store)
    assert "--setup first" in ask(client, "summary")["command"]["lines"][0]
    flipped = ask(client, "summary", listed="flipped", edit='["red", 0, "blue paint"]')
    assert "@selection.csv" in flipped["command"]["lines"][0]
    fs.score(store, "photos", concepts=CONCEPTS, save="second")
    assert (ask(opened(store), "overview")["model"], len(ids(opened(store)))) == (None, 18)


def test_a_finding_within_a_group_is_set_against_that_group(store, many):
    client = opened(store, "many", by="label", predictions=many)
    first = ask(client, "findings")["findings"][0]
    summary = ask(client, "summary", finding=first["title"], sort="id")
    assert (summary["rest"], summary["tested"]) == (first["finding"]["rest"], True)
    assert not ask(client, "summary", finding=first["title"], where="depth<999")["tested"]
    assert {card["label"] for card in ask(client, "beside", finding=first["title"])} == {first["finding"]["by"]}


def test_an_object_is_shown_with_its_box(store, photos):
    name = next(photos.glob("red/*")).relative_to(photos).as_posix()
    boxes = [{"id": at, "image_id": 1, "category_id": 1, "bbox": [at, 1, 8, 8]} for at in (1, 5)]
    truth = {"images": [{"id": 1, "file_name": name}], "annotations": boxes, "categories": [{"id": 1, "name": "spot"}]}
    fs.embed(store, photos, name="objects", boxes=write("truth.json", json.dumps(truth)))
    client = opened(store, "objects")
    assert ask(client, "overview")["things"] == "objects"
    assert len({ask(client, "image", image=id)["picture"] for id in ids(client)} - {None}) == 2


def test_only_the_datasets_own_pictures_are_served(store, photos):
    client = opened(store)
    own, changed = ids(client)[:2]
    write(photos / "red/private.png", picture((9, 9, 9), 1))
    write(photos / changed, picture((9, 9, 9), 2))
    asked = [own, changed, "red/private.png", "../concepts.json", str(photos / own)]
    assert list(client.post("/api/pictures", json=asked).json()) == [own]


@pytest.mark.parametrize(
    ("path", "headers", "status"),
    [
        ("/api/overview", {"authorization": ""}, 401),
        ("/api/download/selection.csv", {"authorization": "Bearer other"}, 401),
        ("/?token=other", {}, 401),
        ("/?token=secret", {"sec-fetch-site": "cross-site", "sec-fetch-dest": "document"}, 200),
        ("/?token=secret", {"sec-fetch-site": "cross-site", "sec-fetch-dest": "iframe"}, 403),
        ("/api/overview", {"host": "rebound.example"}, 403),
        ("/api/overview", {"origin": "http://127.0.0.1:9"}, 403),
        ("/api/overview", {"sec-fetch-site": "same-site"}, 403),
        ("/static/%2e%2e/app.py", {}, 404),
        ("/api/session", {}, 404),
        ("/api/rows?where=@concepts.json", {}, 400),
        ("/api/rows?like=where%3D@concepts.json", {}, 400),
        ("/api/rows?k=0&text=a", {}, 400),
        ("/api/rows?lasso=1_2_x", {}, 400),
        ("/api/rows?page=-1", {}, 400),
        ("/api/rows?edit=[1]", {}, 400),
        ("/api/rows?" + "like=" * 40 + "k=1", {}, 400),
        ("/api/facet?column=key", {}, 400),
    ],
)
def test_requests_that_are_refused(store, path, headers, status):
    answer = opened(store).get(path, headers=headers)
    assert answer.status_code == status
    assert ".png" not in answer.text
    assert "default-src 'none'" in answer.headers["content-security-policy"]


def test_the_command_listens_on_loopback_and_needs_a_name_only_among_several(store, photos, cli):
    with explorer("store.zarr") as url:
        assert url.startswith("http://127.0.0.1:")
    fs.embed(store, photos, name="other")
    assert "other, photos" in cli("explore", "store.zarr", "--no-browser").err
    fs.remove(store, "other")
    assert "no column" in cli("explore", "store.zarr", "--concepts", "concepts.json", "--by", "x", "--no-browser").err


def test_a_lasso_takes_what_is_inside_a_concave_shape():
    points = np.random.default_rng(0).random((2000, 2))
    corners = np.array([[0, 0], [1, 0], [1, 0.5], [0.5, 0.5], [0.5, 1], [0, 1]])
    np.testing.assert_array_equal(inside(points, corners), ~(points > 0.5).all(axis=1))


@pytest.mark.parametrize("count", [1, 2, 9, 200])
def test_the_map_keeps_groups_apart(count):
    group = np.arange(count) % 2
    positions = lay_out((np.eye(8)[group] + np.random.default_rng(0).normal(0, 0.02, (count, 8))).astype(np.float32))
    assert ((positions >= 0) & (positions <= 1)).all()
    if count > 100:
        apart = np.linalg.norm(positions[:, None] - positions, axis=2) + np.eye(count)
        assert (group[apart.argmin(axis=1)] == group).all()
