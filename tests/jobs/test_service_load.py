"""The service under clients that hog it, and beside other writers."""

import io
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack

import httpx
import pytest
from PIL import Image

import featurestore as fs
from fakes import ColourEncoder
from servers import served, wait_until
from stores import folder, opened, paths


def post(url, path="/v1/embeddings", **request):
    return httpx.post(url + path, trust_env=False, timeout=60, **request)


def test_idle_connections_keep_no_one_out(store):
    script = "import fakes, featurestore as fs; store = fs.Store('store.zarr', encoder=fakes.ColourEncoder());"
    script += "fs.serve(store, port=0, token='secret', on_ready=lambda url: print(url, flush=True))"
    with ExitStack() as stack:
        server = stack.enter_context(subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE))
        stack.callback(server.kill)
        url = httpx.URL(server.stdout.readline().decode().strip())
        for number in range(700):
            idle = stack.enter_context(socket.create_connection((url.host, url.port)))
            idle.sendall(b"GET /hea" * (number % 2))
        assert httpx.get(url.join("/health"), trust_env=False, timeout=30).status_code == 200


@pytest.mark.parametrize(
    "body",
    [b'{"input": [' + b"1," * 15_000_000 + b"1]}", b'{"input": [' + b'"ab",' * 1_000_000 + b'"a"]}'],
    ids=["bytes", "values"],
)
@pytest.mark.parametrize("path", ["/v1/embeddings", "/v1/search"])
def test_a_huge_json_body_is_refused_unparsed(store, serve, body, path):
    assert post(serve(store), path, content=body, headers={"Content-Type": "application/json"}).status_code == 413


def test_a_small_file_of_many_pixels_is_refused(store, serve):
    Image.new("1", (9000, 9000)).save(png := io.BytesIO(), "PNG")
    answer = post(serve(store), "/v1/images", files={"files": png.getvalue()})
    assert (answer.status_code, "pixels" in answer.text) == (400, True)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({"input": [1, 2, 3]}, "token"),
        ({"input": [[1, 2], [3]]}, "token"),
        ({"input": "a", "model": "text-embedding-3-small"}, "colours/1"),
    ],
)
def test_requests_for_another_model_are_told_why(store, serve, body, cause):
    answer = post(serve(store), json=body)
    assert answer.is_client_error
    assert cause in answer.json()["error"]["message"]


def test_vectors_are_stored_once_another_writer_is_done(serve):
    fs.embed(opened("store.h5"), folder("set", range(3)), name="set")
    before, url = fs.info("store.h5").cache["texts"].vectors, serve(opened("store.h5"))
    with fs.Store("store.h5").writing():
        post(url, json={"input": "a new text"}).raise_for_status()
    wait_until(lambda: fs.info("store.h5").cache["texts"].vectors == before + 1, seconds=15)


def test_a_service_does_not_write_into_a_store_that_replaced_its_own(store):
    with served(fs.Store("store.zarr", encoder=ColourEncoder())) as url:
        post(url, json={"input": "a first text"}).raise_for_status()
        shutil.rmtree("store.zarr")
        fs.embed(opened("store.zarr", weights="new"), "photos", name="photos")
        before = paths("store.zarr")
        answer = post(url, json={"input": "a second text"})
    assert paths("store.zarr") == before
    assert (answer.status_code, "replaced" in answer.text) == (409, True)
