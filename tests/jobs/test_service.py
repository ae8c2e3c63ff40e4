import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np
import openai
import pytest

import featurestore as fs
from fakes import CONCEPTS, ColourEncoder, picture, text_vector, vector_of, write
from featurestore import limits
from featurestore.errors import FeaturestoreError, UsageError
from featurestore.plumbing.http import web_client
from servers import served


@pytest.fixture
def url(store, serve):
    store.encoder.texts.clear()
    return serve(store)


@pytest.fixture
def http(url):
    with httpx.Client(base_url=url, trust_env=False, timeout=60) as client:
        yield client


def embed(http, *texts, **request):
    return http.post("/v1/embeddings", json={"input": texts}, **request)


def test_the_stock_openai_client(url, store):
    client = openai.OpenAI(base_url=f"{url}/v1", api_key="none", http_client=openai.DefaultHttpxClient(trust_env=False))
    for texts in (["red sky", "a boat", "red sky"], "a boat"):
        answer = client.embeddings.create(model="colours/1", input=texts)
        np.testing.assert_allclose(answer.data[-1].embedding, text_vector(np.ravel(texts)[-1]), atol=1e-6)
    assert store.encoder.texts == ["red sky", "a boat"]


def test_uploaded_images_go_through_the_cache(http, store, photos):
    files = [picture("red", 77), (photos / "blue/0.png").read_bytes()]
    for _ in range(2):
        answer = http.post("/v1/images", files=[("files", data) for data in files]).json()
        np.testing.assert_allclose([one["embedding"] for one in answer["data"]], list(map(vector_of, files)), atol=1e-6)
    assert store.encoder.images == 19
    assert http.post("/v1/images", files={"files": b"/etc/passwd"}).status_code == 400


def test_search_listings_and_health(http):
    assert (
        http.post("/v1/search", json={"dataset": "photos", "text": "blue", "k": 1}).json()["hits"][0]["id"][:4]
        == "blue"
    )
    assert [dataset["rows"] for dataset in http.get("/v1/datasets").json()["datasets"]] == [18]
    assert http.get("/health").json() == {"status": "ok"}
    assert "https://" not in http.get("/docs").text


def test_concurrent_requests_are_batched_and_each_gets_its_own_vector(http, store):
    batches, encode = [], store.encoder.encode_texts
    store.encoder.encode_texts = lambda texts: batches.append(threading.Event().wait(0.05)) or encode(texts)
    texts = [f"text {number % 100}" for number in range(300)]
    with ThreadPoolExecutor(32) as pool:
        answers = list(pool.map(lambda text: embed(http, text).json()["data"][0]["embedding"], texts))
    np.testing.assert_allclose(answers, list(map(text_vector, texts)), atol=1e-6)
    assert len(batches) < len(store.encoder.texts) / 2 == 50


@pytest.mark.parametrize("beside", [False, True])
def test_a_laptop_without_torch_scores_with_new_concepts(url, store, torchless, beside):
    fs.sync(url, "own.zarr")
    place = ["own.zarr", "photos", "--encoder", url] if beside else [url, "photos"]
    for _ in range(2):
        done = torchless("score", *place, "--concepts", "concepts.json", "--prompt", "a new {}", "--json")
        assert done.json["methods"]["orca-r"]["auroc"] == 1
    assert len(store.encoder.texts) == 12


def test_images_can_be_embedded_through_the_service(url):
    fs.embed(fs.Store("own.zarr", encoder=url), write("new/a.png", picture("red", 5)).parent, name="new")
    np.testing.assert_allclose(fs.read("own.zarr", "new").vectors[0], vector_of(picture("red", 5)), atol=1e-6)


def test_a_service_of_another_encoder_is_refused(url, photos):
    fs.embed(fs.Store("other", encoder=ColourEncoder(weights="other")), photos, name="photos")
    with pytest.raises(FeaturestoreError, match="weights"):
        fs.score(fs.Store("other", encoder=url), "photos", concepts=CONCEPTS)


def test_clients_cannot_write(url, photos):
    with pytest.raises(FeaturestoreError, match="read-only"):
        fs.embed(url, photos, name="mine")


@pytest.mark.parametrize("read_only", [False, True])
def test_new_texts_are_stored_unless_read_only(store, read_only):
    before = store.objects.list("")
    with served(fs.Store(store.address, encoder=ColourEncoder()), read_only=read_only) as url:
        fs.search(url, "photos", "a new text")
        httpx.post(
            f"{url}/v1/search", json={"dataset": "photos", "id": "red/0.png"}, trust_env=False
        ).raise_for_status()
    assert (store.objects.list("") == before) == read_only
    assert fs.embed_text(store, texts=["a new text"]).encoded == read_only


@pytest.mark.parametrize(
    ("host", "may_use_a_proxy"), [("localhost", False), ("127.0.1.1", False), ("[::1]", False), ("store.test", True)]
)
def test_a_token_for_this_machine_goes_through_no_proxy(host, may_use_a_proxy):
    assert web_client(f"http://{host}:8000", token="secret", variable="TOKEN").trust_env == may_use_a_proxy


def test_other_addresses_need_a_token(store, serve, monkeypatch):
    with pytest.raises(UsageError, match="token"):
        fs.serve(store, host="0.0.0.0")
    url = serve(store, token="secret")
    with pytest.raises(FeaturestoreError, match=r"401.*FEATURESTORE_TOKEN"):
        fs.info(url)
    monkeypatch.setenv("FEATURESTORE_TOKEN", "secret")
    assert fs.info(url).datasets[0].rows == 18


@pytest.mark.parametrize(
    "headers",
    [{"Origin": "http://page.test"}, {"Origin": "null"}, {"Host": "page.test"}, {"Sec-Fetch-Site": "cross-site"}],
)
def test_a_web_page_cannot_use_it(http, headers):
    assert embed(http, "a", headers=headers).status_code == http.get("/v1/datasets", headers=headers).status_code == 403


@pytest.mark.parametrize(
    "path", ["%2e%2e/concepts.json", "cache/%2e%2e/%2e%2e/concepts.json", "/etc/passwd", "notes.txt"]
)
def test_no_path_outside_the_stores_objects_is_read(http, path):
    write("store.zarr/notes.txt", "private")
    assert http.get(f"/v1/objects/{path}").status_code == 404
    assert http.get("/v1/objects", params={"folder": "../"}).json() == {}


def test_limits(http, monkeypatch):
    assert embed(http, *["a"] * (limits.REQUEST_TEXTS + 1)).status_code == 422
    assert http.post("/v1/images", files=[("files", b"x")] * (limits.REQUEST_IMAGES + 1)).status_code == 400
    monkeypatch.setattr(limits, "QUEUED_INPUTS", 2)
    assert embed(http, "a", "b", "c").status_code == 429
    monkeypatch.setattr(limits, "REQUEST_BYTES", 100)
    assert embed(http, "a" * 200).status_code == 413
    assert http.post("/v1/embeddings", content=iter([b" " * 60] * 2)).status_code == 413


def test_schemathesis_finds_no_server_error(url):
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{url}/openapi.json", "--seed", "1"]
    done = subprocess.run([*command, "--checks", "not_a_server_error", "-n", "25"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_a_taken_port_is_explained(store):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(FeaturestoreError, match="another --port"):
        fs.serve(store, port=taken.getsockname()[1])
