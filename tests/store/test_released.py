"""Stores that a release wrote open whole. `released/write_stores.py` made the archives."""

import json
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest

import featurestore as fs
from fakes import picture, write
from featurestore.store.thumbnails import thumbnail_keys
from stores import cells, everything, opened

ROOT = Path(__file__).parents[2]


@pytest.fixture(params=[1, 2])
def format_number(request):
    return request.param


@pytest.fixture(params=["folder", "hdf5", "bucket"])
def released(request, format_number):
    """The store's address, and what the release read from it."""
    with tarfile.open(Path(__file__).with_name("released") / f"format-{format_number}.tar.xz") as archive:
        archive.extractall(filter="data")
    address = {"folder": "folder", "hdf5": "hdf5.h5"}.get(request.param) or request.getfixturevalue("bucket")
    if request.param == "bucket":
        source, target = fs.Store("bucket").objects, fs.Store(address).objects
        for path in source.list(""):
            target.write(path, source.read(path))
    return address, json.loads(Path("expected.json").read_text())[request.param]


def assert_whole(address, expected, *, removed=True):
    for reference, (table, vectors) in expected["versions"].items():
        if removed or not reference.startswith("gone"):
            rows = fs.read(address, reference)
            assert rows.table.to_pydict() == table
            np.testing.assert_array_equal(rows.vectors, np.float32(vectors))
    for setup, scores in expected["scores"].items():
        found = fs.score(address, f"photos@{scores['version']}", setup=setup).to_dict()
        assert (found["methods"], found["review"]["accept"] if found["review"] else None) == (
            {name: pytest.approx({"performance": None} | figures) for name, figures in scores["methods"].items()},
            scores["review"] and scores["review"]["accept"],
        )
    concepts, count = expected["chosen"]
    assert fs.score(address, f"photos@{expected['newest']['photos']}", concepts=concepts).chose_concepts == count
    assert len(thumbnail_keys(fs.Store(address).records, "photos")) >= 37
    assert fs.verify(address).ok


def test_it_opens_whole_and_reading_changes_nothing(released, format_number, serve):
    address, expected = released
    before = everything(address)
    for place in (address, serve(opened(address))):
        assert_whole(place, expected)
    assert {dataset.name: dataset.version for dataset in fs.info(address).datasets} == expected["newest"]
    assert everything(address) == before
    fs.search(opened(address), "photos", "a text that is new")
    assert fs.info(address).format == format_number


def test_a_change_upgrades_it_and_keeps_all(released, format_number):
    address, expected = released
    write("more/new.png", picture("red", 950))
    notices = fs.embed(opened(address), "more", name="photos", append=True).notices
    assert ("format 2" in " ".join(notices)) == (format_number == 1)
    assert (fs.info(address).format, cells(address, "photos", "site")["red/1.png"]) == (2, "north")
    assert_whole(address, expected)
    assert fs.compact(address, prune=True, grace="0").pruned_vectors == 1
    assert_whole(address, expected, removed=False)
    assert [trace in everything(address) for trace in (b"photos/main", b"photos/gone")] == [True, False]


def test_a_copy_of_it_is_whole(released):
    address, expected = released
    fs.sync(address, "copy.h5")
    assert_whole("copy.h5", expected, removed=False)
    assert [trace in everything("copy.h5") for trace in (b"photos/main", b"photos/gone")] == [True, False]


def test_the_first_release_refuses_a_newer_store(store):
    with Path("release.tar").open("wb") as file:
        if subprocess.run(["git", "archive", "8a67b40", "featurestore", "cli"], cwd=ROOT, stdout=file).returncode:
            pytest.skip("this copy has no git history")
    with tarfile.open("release.tar") as archive:
        archive.extractall("release", filter="data")
    script = "import sys; sys.path[:0] = ['release', 'release/cli']; import featurestore_cli.main as m; m.run()"
    done = subprocess.run([sys.executable, "-c", script, "info", "store.zarr"], capture_output=True, text=True)
    assert done.returncode == 1
    assert "has format 2, and this release reads format 1. Upgrade" in done.stderr
