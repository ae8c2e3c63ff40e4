"""`--where`, `--column` and `annotate`."""

import unicodedata

import numpy as np
import pyarrow as pa
import pytest

import featurestore as fs
from fakes import CONCEPTS, random_vectors, write
from featurestore.errors import FeaturestoreError
from featurestore.store.measures import add_measures
from featurestore.view.view import open_view
from stores import cells

COLUMNS = {
    "id": ["a", "b", "c", "007", "7"],
    "size": ["9", "10", "10.0", "", "1e2"],
    "site": ["dock", "Dock", "DOCK", unicodedata.normalize("NFD", "café"), ""],
    "label": ["Cardigan", "cardigan", "cardigan", "coat", "coat"],
    "day": ["2026-01-09", "2026-01-10", "2026-02-01", "2025-12-31", ""],
}
IDS = [f"{colour}/{at}.png" for colour in CONCEPTS for at in range(6)]


@pytest.fixture
def small():
    fs.import_vectors("store", COLUMNS | {"vectors": random_vectors(5)}, name="set", model="any/model")
    store = fs.Store("store")
    add_measures(store.records, "set", open_view(store, "set").keys, {"brightness": [0.1, 0.3, 0.5, 0.7, 0.9]})
    write("listed.csv", "name,finding\nb,x\n7,x\nb,y\nunknown,y\n")
    return store


@pytest.mark.parametrize(
    ("where", "ids"),
    [
        ("size<10", "a"),
        ("size <= 10", "a b c"),
        ("size>9", "b c 7"),
        ("size=10", "b c"),
        ("size!=10", "a 007 7"),
        ("size=", "007"),
        (["size>=10", "size<100"], "b c"),
        (["size=9", "size=100", "site!=dock"], "7"),
        ("site=dock", "a b c"),
        ("Site=café", "007"),
        ("label=cardigan", "b c"),
        ("label=COAT", "007 7"),
        ("id=7", "7"),
        ("day>=2026-01-10", "b c"),
        ("brightness<=0.3", "a b"),
        ("@listed.csv", "b 7"),
        (["@listed.csv", "site=dock"], "b"),
        ({"size": [9, 100]}, "a 7"),
        (pa.table({"id": ["c"]}), "c"),
    ],
    ids=str,
)
def test_conditions(small, where, ids):
    rows = fs.read(small, "set", where=where, column="id=name")
    assert rows.table["id"].to_pylist() == ids.split()
    np.testing.assert_allclose(rows.vectors, random_vectors(5)[list(map(COLUMNS["id"].index, ids.split()))], atol=1e-3)


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("sise<3", "Did you mean size"),
        ("site<3", "no numbers"),
        ("size<small", "compares numbers"),
        ("site!=dok", "Did you mean"),
        ("size>100", "is left"),
        ("size", "COLUMN=VALUE"),
        ("@listed.csv", "--column id="),
    ],
)
def test_wrong_conditions(small, where, message):
    with pytest.raises(FeaturestoreError, match=message):
        fs.read(small, "set", where=where)


def predictions():
    """In the north, every image is taken for red."""
    north = [id.endswith(("0.png", "1.png")) for id in IDS]
    return {
        "img": IDS,
        "guess": ["red" if bad else id.split("/")[0] for id, bad in zip(IDS, north, strict=True)],
        "p": np.arange(18) / 20,
        "site": np.where(north, "north", "south"),
        "prediction": ["something else"] * 18,
    }


ROLES = ["id=img", "prediction=guess", "confidence=P"]


def test_a_slice_in_which_most_classes_are_never_predicted_gets_its_accuracy(store):
    result = fs.score(store, "photos", predictions=predictions(), column=ROLES, where="site=north")
    assert (result.rows, result.methods["model"].accuracy) == (6, 1 / 3)


@pytest.mark.parametrize("name", ["confidence", "p"])
def test_conditions_see_the_predictions_under_either_name(store, name):
    where = [f"{name}<0.5", "prediction=red", "label!=red"]
    assert fs.score(store, "photos", predictions=predictions(), column=ROLES, where=where).rows == 2


@pytest.mark.parametrize(
    ("column", "message"),
    [("id", "ROLE=HEADING"), ("ib=img", "Did you mean id"), (["id=img", "label=x"], "no column x")],
)
def test_wrong_roles(store, column, message):
    with pytest.raises(FeaturestoreError, match=message):
        fs.score(store, "photos", predictions=predictions(), column=column)


def test_annotate_sets_cells_without_images_or_torch(store, photos, torchless):
    photos.rename("gone")
    table = write("fixes.csv", "file,label,note\nred/5,green,checked\nblue/0.png,,\nelse.png,red,\n")
    done = torchless("annotate", "store.zarr", "photos", table, "--column", "id=file", "--json").json
    assert (done["changed"], done["rows"], done["version"]) == (2, 18, fs.info(store).datasets[0].version)
    assert [cells(store, "photos")[id] for id in ("red/5.png", "blue/0.png", "red/4.png")] == ["green", None, "red"]
    assert fs.annotate(store, "photos", table, column={"id": "file"}).version == done["version"]
    assert fs.embed(store, "gone", name="photos").version == done["version"]


def test_annotate_refuses_two_labels_for_one_image(store):
    with pytest.raises(FeaturestoreError, match="another label"):
        fs.annotate(store, "photos", {"id": ["red/0.png", "red/0"], "label": ["a", "b"]})


OUTPUTS = {
    "score": lambda store, out: fs.score(store, "photos", concepts=CONCEPTS, review=0.2, out=out),
    "cluster": lambda store, out: fs.cluster(store, "photos", k=2, out=out),
    "search": lambda store, out: fs.search(store, "photos", "red", k=4, out=out),
    "compare": lambda store, out: fs.compare(
        store, "photos", CONCEPTS, CONCEPTS | {"red": ["blue green"], "green": ["red"]}, out=out
    ),
}


@pytest.mark.parametrize("out", ["out.csv", "out.parquet"])
@pytest.mark.parametrize("verb", OUTPUTS)
def test_every_table_that_is_written_selects_and_annotates(store, verb, out):
    ids, labels = set(OUTPUTS[verb](store, out).table["id"].to_pylist()), cells(store, "photos")
    assert set(fs.read(store, "photos", where=f"@{out}").table["id"].to_pylist()) == ids
    assert (fs.annotate(store, "photos", out).changed, cells(store, "photos")) == (len(ids), labels)
