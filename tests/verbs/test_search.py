"""Searching by several examples and by vectors, and what a search may write."""

import errno
from pathlib import Path

import httpx
import numpy as np
import pytest

import featurestore as fs
from fakes import picture, vector_of, write
from featurestore.errors import FeaturestoreError
from featurestore.plumbing import atomic
from featurestore.view import neighbours
from stores import opened


def test_several_ids_find_the_nearest_to_any_but_not_themselves(store, cli):
    rows, asked = fs.read(store, "photos"), ["blue/0.png", "red/0.png"]
    ids = rows.table["id"].to_pylist()
    best = dict(zip(ids, (rows.vectors @ rows.vectors[list(map(ids.index, asked))].T).max(axis=1), strict=True))
    hits = cli("search", "store.zarr", "photos", "--id", asked[0], "--id", asked[1], "-k", 8, "--json").json["hits"]
    assert [hit["id"] for hit in hits] == sorted(best, key=best.get, reverse=True)[2:10]
    assert all(hit["id"][:3] == hit["like"][:3] for hit in hits)


def test_a_table_of_another_datasets_ids(store, cli):
    write("new/a.png", picture("green", 70))
    fs.embed(store, write("new/b.png", picture("green", 71)).parent, name="new")
    table = write("hard.csv", "id\na.png\nb.png\n")
    cli(
        "search",
        "store.zarr",
        "photos",
        "--ids",
        table,
        "--from",
        "new",
        "-k",
        5,
        "--out",
        "hits.csv",
        "--report",
        "hits.html",
    )
    assert set(fs.read(store, "photos", where="@hits.csv").table["label"].to_pylist()) == {"green"}
    assert Path("hits.html").read_text().count("data:image/jpeg") == 5


def test_a_vector(store, photos):
    vector = 3 * vector_of((photos / "red/2.png").read_bytes())
    for found in (fs.search(store, "photos", vector), fs.search(store, "photos", vector=vector.tolist())):
        assert (found.hits[0].id, found.hits[0].score) == ("red/2.png", pytest.approx(1))
    for wrong in (vector[1:], np.zeros(len(vector))):
        with pytest.raises(FeaturestoreError, match="24 finite numbers"):
            fs.search(store, "photos", wrong)


def test_a_search_leaves_an_hdf5_file_as_it_is(store, monkeypatch):
    monkeypatch.setattr(neighbours, "EXACT_UP_TO", 0)
    fs.sync(store, "store.h5")
    before, single = Path("store.h5").stat(), opened("store.h5")
    assert [fs.search(single, "photos", "blue things", k=1).exact for _ in range(2)] == [True, False]
    assert Path("store.h5").stat().st_ino == before.st_ino


def test_a_search_works_on_a_full_disk(store, monkeypatch):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(neighbours, "EXACT_UP_TO", 0)
    monkeypatch.setattr(atomic, "write_bytes", full)
    assert fs.search(store, "photos", "blue things", k=1).hits[0].id.startswith("blue/")


def test_the_service_reads_no_table_that_a_client_names(store, serve):
    write("ids.csv", "id\nred/0.png\n")
    request = {"dataset": "photos", "id": "red/0.png", "where": ["@ids.csv"]}
    assert httpx.post(f"{serve(store)}/v1/search", json=request, trust_env=False).status_code == 400
