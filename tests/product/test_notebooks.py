"""Results as a notebook shows them."""

import html
import pickle

import pytest

import featurestore as fs
from fakes import CONCEPTS

PICTURED = {
    "score": lambda store: fs.score(store, "photos", concepts=CONCEPTS),
    "why": lambda store: fs.why(store, "photos", "red/0.png", concepts=CONCEPTS),
    "explain": lambda store: fs.explain(store, "photos", concepts=CONCEPTS),
    "cluster": lambda store: fs.cluster(store, "photos", k=3),
    "search": lambda store: fs.search(store, "photos", "<script> red"),
    "compare": lambda store: fs.compare(
        store, "photos", CONCEPTS, CONCEPTS | {"red": ["blue green"], "green": ["red"]}
    ),
}
PLAIN = {
    "info": fs.info,
    "embed": lambda store: fs.embed(store, "photos", name="photos"),
    "versions": lambda store: fs.versions(store, "photos"),
    "calibrate": lambda store: fs.calibrate(store, "photos", concepts=CONCEPTS, risk=0.5),
    "select": lambda store: fs.select_concepts(store, "photos", concepts=CONCEPTS | {"red": ["<script>"]}),
    "read": lambda store: fs.read(store, "photos"),
    "sync": lambda store: fs.sync(store, "copy"),
}


@pytest.mark.parametrize("verb", PICTURED | PLAIN)
def test_a_result_is_short_and_has_a_page_and_a_table(store, verb):
    result = (PICTURED | PLAIN)[verb](store)
    page = result._repr_html_()
    assert (len(repr(result)) < 800, repr(result).startswith(type(result).__name__)) == (True, True)
    assert ("data:image/jpeg" in page, "<td>" in page) == (verb in PICTURED, verb in PLAIN)
    assert "<script>" not in (html.unescape(page) if verb in PICTURED else page)
    assert len(result.table) > 0 or (verb == "explain" and result.table.column_names == ["id", "finding"])
    assert pickle.loads(pickle.dumps(result)).to_dict() == result.to_dict()
