"""Tables as people and spreadsheets save them."""

import json
from contextlib import suppress

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fakes import write
from featurestore import limits
from featurestore.errors import FeaturestoreError
from featurestore.tables.ids import locate
from featurestore.tables.outputs import write_table
from featurestore.tables.predictions import read_predictions, read_relevance
from featurestore.tables.reader import read_table

CLEAN = "id,confidence,label\n007,0.5,NA\né.jpg,0.25,None\n"
COLUMNS = {"id": ["007", "é.jpg"], "confidence": [0.5, 0.25], "label": ["NA", "None"]}


def columns(path):
    read = read_predictions(path)
    ids = read.table.texts("id").to_pylist()
    return {"id": ids, "confidence": read.confidence.tolist(), "label": read.columns["label"]().to_pylist()}


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "id;confidence;label\n007;0,5;NA\né.jpg;2,5E-01;None",
        CLEAN.replace(",", "\t"),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\n\n,,\n"),
        "Results, second run\n\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("id,confidence", "ID, Confidence "),
        CLEAN.replace("\n", ",,\n"),
        ',id,confidence,label\n0,"007","50%","NA"\n1,"é.jpg","25 %","None"\n',
        CLEAN.replace(",", ", "),
    ],
)
def test_delimited_forms_equal_the_clean_file(text):
    assert columns(write("table.csv", text)) == COLUMNS


def test_other_formats_equal_the_clean_file():
    rows = pa.table(COLUMNS).to_pylist()
    pq.write_table(pa.table(COLUMNS), "table.parquet")
    write("table.jsonl", "\n\n".join(map(json.dumps, rows)))
    book = openpyxl.Workbook()
    for row in (["A title"], [], [None, *COLUMNS], *([None, *row.values()] for row in rows)):
        book.active.append(row)
    book.create_sheet("Notes").append(["nothing here"])
    book.save("table.xlsx")
    for source in ("table.parquet", "table.jsonl", "table.xlsx", COLUMNS):
        assert columns(source) == COLUMNS


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (CLEAN.encode("cp1252"), "not UTF-8"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (CLEAN + "b,0,5,cat\n", "row 4: it has 4 fields"),
        (CLEAN + "b,0.5\n", "row 4: it has 2 fields"),
        (CLEAN + 'b,0.5,"cat\nc,0.5,dog\n', "row 4.*quote"),
        (CLEAN + "b,,cat\n", "row 4: confidence is empty"),
        (CLEAN + "b,NaN,cat\n", "row 4: confidence is 'NaN'"),
        (CLEAN + 'b,"1,234",cat\n', "row 4.*decimals or thousands"),
        (CLEAN.replace("id", "name", 1), "no column headed id"),
        (CLEAN.replace("confidence", "sureness"), "no column confidence, entropy or performance"),
        (CLEAN.replace("label", "Confidence"), "two columns"),
        ("id,confidence,correct\na,1,perhaps\n", "row 2: correct is 'perhaps'"),
        ("id,confidence\n", "no rows"),
        ("", "empty"),
    ],
)
def test_faults_are_named(data, message):
    with pytest.raises(FeaturestoreError, match=message):
        read_predictions(write("table.csv", data))


@pytest.mark.parametrize(("limit", "value"), [("TABLE_BYTES", 10), ("TABLE_ROWS", 1), ("TABLE_COLUMNS", 2)])
def test_limits_are_named(monkeypatch, limit, value):
    monkeypatch.setattr(limits, limit, value)
    with pytest.raises(FeaturestoreError, match=f"over the limit of {value}"):
        read_table(write("table.csv", CLEAN))


def test_logits_and_probabilities_give_the_same_predictions():
    probabilities = np.array([[0.7, 0.2, 0.1], [0.1, 0.3, 0.6]])
    names = {"ids": ["a", "b"], "classes": ["cat", "dog", "eel"], "label": [0, 1]}
    for values in ({"probabilities": probabilities}, {"logits": np.log(probabilities) + 3}):
        np.savez("model.npz", **names, **values)
        read = read_predictions("model.npz")
        assert (read.prediction.to_pylist(), read.columns["label"]().to_pylist()) == (["cat", "eel"], ["cat", "dog"])
        np.testing.assert_allclose(read.confidence, [0.7, 0.6])
    np.savez("model.npz", **names, probabilities=probabilities * 3)
    with pytest.raises(FeaturestoreError, match="don't sum to 1"):
        read_predictions("model.npz")


def test_relevance_goes_through_the_same_reader():
    _, sentences = read_relevance(write("relevance.csv", "Notes\r\nID;Sentence\r\na;a  photo, blurred \r\n"))
    assert sentences.to_pylist() == ["a photo, blurred"]


IDS = pa.array(["cat/1.jpg", "cat/2.jpg", "dog/1.jpg", "dog/é.png"])


@pytest.mark.parametrize(
    "spelt",
    [
        "./dog/é.png",
        "dog\\é.png",
        "/data/photos/dog/é.png",
        "C:\\photos\\dog\\é.png",
        "dog/é",
        "é.png",
        "dog/e\u0301.png",
    ],
)
def test_ids_are_joined_where_one_image_fits(spelt):
    assert locate(read_table({"id": [spelt, "cat/2.jpg", "bird/9.jpg"]}), IDS).tolist() == [3, 1, -1]


@pytest.mark.parametrize(
    ("ids", "message"),
    [
        (["1.jpg"], "'1.jpg' fits several images, such as 'cat/1.jpg'"),
        (["x.jpg"], "'x.jpg' where the dataset has 'cat/1.jpg'"),
        (["cat/1.jpg", "cat/1.jpg"], "row 2: id cat/1.jpg is repeated from row 1"),
        (["cat/1.jpg", "./cat/1.jpg"], "both fit"),
    ],
)
def test_ids_that_do_not_fit_one_image_are_errors(ids, message):
    with pytest.raises(FeaturestoreError, match=message):
        locate(read_table({"id": ids}), IDS)


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".parquet"])
@given(ids=st.lists(st.text("a=+-@'\",;\t\n <é0", min_size=1, max_size=5).filter(str.strip), min_size=1, max_size=4))
def test_our_tables_read_back_with_the_same_ids(suffix, ids):
    write_table(f"out{suffix}", pa.table({"id": ids, "confidence": [0.5] * len(ids)}))
    assert read_table(f"out{suffix}").texts("id", trim=False).to_pylist() == ids


def test_a_formula_stays_text_in_a_spreadsheet(tmp_path):
    write_table("out.csv", pa.table({"id": ["=1+1"], "confidence": [-0.5]}))
    assert (tmp_path / "out.csv").read_text() == 'id,confidence\n"\'=1+1",-0.5\n'


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".xlsx", ".parquet", ".npz"])
@given(
    pieces=st.lists(st.sampled_from([CLEAN, '{"id": 1, "confidence": 2}\n', *',;"\n\r\t{}[]1é\0', "id"]), max_size=8)
)
def test_any_file_gives_finite_confidences_or_a_message(suffix, pieces):
    with suppress(FeaturestoreError):
        read = read_predictions(write(f"table{suffix}", "".join(pieces)))
        assert np.isfinite(read.confidence).sum() == len(read.table) > 0


def test_the_source_folders_name_tells_its_images_from_their_namesakes(caplog):
    table = read_table({"id": ["/data/train/cat/1.jpg", "/data/val/cat/1.jpg", "/data/train/cat/2.jpg"]})
    assert locate(table, IDS, sources=lambda: ["/home/val"]).tolist() == [-1, 0, -1]
    assert not caplog.text
    assert locate(read_table({"id": ["photos/cat/1.jpg"]}), IDS, sources=lambda: ["/home/val"]).tolist() == [0]
    assert "Taking 'photos/cat/1.jpg'" in caplog.text
