import json
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

import featurestore as fs
from fakes import write
from featurestore.errors import FeaturestoreError
from featurestore.tables.concepts import read_concepts

ANSWER = "Sure! Here they are:\n\n1. **Soft fur**\n2) a long tail.\n- soft fur\n* whiskers\n\nI hope that helps."


@pytest.fixture
def endpoint():
    class Chat(BaseHTTPRequestHandler):
        def do_POST(self):
            server.asked.append(
                (self.headers["Authorization"], json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            )
            status = server.statuses.pop(0) if server.statuses else 200
            self.send_response(status if self.path == "/v1/chat/completions" else 404)
            self.send_header("Retry-After", "7")
            self.end_headers()
            self.wfile.write(json.dumps({"choices": [{"message": {"content": ANSWER}}]}).encode())

    with HTTPServer(("127.0.0.1", 0), Chat) as server:
        server.asked, server.url = [], f"http://127.0.0.1:{server.server_port}"
        server.statuses = []
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_answers_become_an_ordinary_concept_file(endpoint, monkeypatch):
    monkeypatch.setenv("FEATURESTORE_LLM_KEY", "key")
    classes = write("classes.txt", "cat\nfox\n")
    fs.generate_concepts(classes, endpoint=f"{endpoint.url}/v1", llm="small", k=3, out="concepts.yaml")
    assert read_concepts("concepts.yaml") == {name: ["soft fur", "a long tail", "whiskers"] for name in ("cat", "fox")}
    assert [(key, body["model"]) for key, body in endpoint.asked] == [("Bearer key", "small")] * 2
    assert "fox" in endpoint.asked[1][1]["messages"][0]["content"]


def test_a_wrong_address_is_explained(endpoint):
    with pytest.raises(FeaturestoreError, match=r"404.*/v1"):
        fs.generate_concepts(["cat", "fox"], endpoint=endpoint.url, llm="small")


def test_there_is_no_default_endpoint(cli):
    done = cli("concepts", "generate", "classes.txt", "--llm", "small", "--out", "concepts.json")
    assert (done.status, "--endpoint" in done.err) == (2, True)


def test_a_busy_endpoint_is_given_the_time_that_it_asks_for(endpoint, monkeypatch):
    monkeypatch.setattr(time, "sleep", (waits := []).append)
    endpoint.statuses = [200, 429, 503]
    result = fs.generate_concepts(["cat", "fox"], endpoint=f"{endpoint.url}/v1", llm="small", k=3)
    assert (waits, len(result.concepts["fox"])) == ([7, 7], 3)


def test_answers_outlast_a_failed_run_but_not_a_finished_one(endpoint):
    endpoint.statuses, options = [200, 401], {"endpoint": f"{endpoint.url}/v1", "llm": "small", "k": 3}
    with pytest.raises(FeaturestoreError, match="401"):
        fs.generate_concepts(["cat", "fox"], **options)
    assert len(fs.generate_concepts(["cat", "fox"], **options).concepts["cat"]) == 3
    assert len(endpoint.asked) == 3
    fs.generate_concepts(["cat", "fox"], **options)
    assert len(endpoint.asked) == 5
