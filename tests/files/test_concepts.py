"""Concept files, label maps and sentence files."""

from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fakes import write
from featurestore.errors import FeaturestoreError
from featurestore.plumbing.text import read_lines
from featurestore.tables.concepts import read_concepts, read_label_map, write_concepts

EXPECTED = {"no": ["007", "a fin"], "été": []}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("c.json", '{"no": ["007", "a fin"], "été": []}'),
        ("c.JSON", '\ufeff{"no ": ["007", " a  fin", ""],\r\n"été": null}\r\n'),
        ("c.yaml", "# Fish\nno:\n  - 007\n  - a fin\nété:\n"),
        ("c.yml", "\ufeffno: [007, a fin]\r\nété: []\r\n"),
    ],
)
def test_forms_equal_the_clean_file(name, text):
    assert read_concepts(write(name, text)) == EXPECTED


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("c.json", '{"cat": ["a"], "dog": [], "cat": ["b"]}', "'cat' twice"),
        ("c.yaml", "sea lake: [a]\nSeaLake: [b]", "'SeaLake' twice"),
        ("c.json", '{"cat": ["a"], "dog": ["b",]}', "line 1"),
        ("c.json", "{“cat”: []}", "straight quotes"),
        ("c.json", '[["cat"], ["dog"]]', "must be a mapping"),
        ("c.yaml", "cat:\n  - colour: grey\ndog: []", "Quote a text that has a colon"),
        ("c.json", '{"cat": []}', "at least two"),
        ("c.json", "[" * 100_000, "nesting"),
        ("c.yaml", "[" * 100_000, "nesting"),
        ("c.yaml", "cat: [" + "x" * 20_000 + "]\ndog: []", "limit of 10,000"),
    ],
    ids=lambda value: value[:20],
)
def test_faults_are_named(name, text, message):
    with pytest.raises(FeaturestoreError, match=message):
        read_concepts(write(name, text))


def test_a_label_map_takes_one_class_or_several():
    assert read_label_map(write("m.yaml", "0: cat\nPet: [cat, dog]")) == {"0": ["cat"], "Pet": ["cat", "dog"]}


def test_sentences_lose_blank_lines_and_repeats():
    assert read_lines(write("s.txt", "\ufeffa photo \r\n\r\n a\u00a0photo\r\n=1+1")) == ["a photo", "=1+1"]


def test_a_mistyped_file_gets_a_suggestion():
    write("concepts.json", "{}")
    with pytest.raises(FeaturestoreError, match=r"Did you mean concepts\.json"):
        read_concepts("concept.json")


@pytest.mark.parametrize("name", ["c.json", "c.yaml"])
@given(texts=st.lists(st.text("ab:#-[]'\"é0~", min_size=1) | st.just("null")))
def test_written_concepts_read_back(name, texts):
    write_concepts(name, concepts := {"yes": texts, "1": []})
    assert read_concepts(name) == concepts


@pytest.mark.parametrize("name", ["c.json", "c.yaml"])
@given(
    pieces=st.lists(st.sampled_from(['"a"', "b: [c]\n", "d:\n", "&x ", "*x", "!!set ", *"{}[],:-? \n1"]), max_size=10)
)
def test_any_file_gives_lists_of_texts_or_a_message(name, pieces):
    with suppress(FeaturestoreError):
        concepts = read_concepts(write(name, "".join(pieces)))
        assert all(isinstance(text, str) for name, own in concepts.items() for text in (name, *own))
