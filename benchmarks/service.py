"""The part of the speed benchmark that loads the service."""

import base64
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np

import featurestore as fs
from featurestore.store.encoder_choice import get_encoder
from verbs import listening
from workspace import header, row


def _megabytes(pid):
    return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(pid)])) / 1000


def _ask(client, text):
    response = client.post("/v1/embeddings", json={"input": text, "encoding_format": "base64"})
    return np.frombuffer(base64.b64decode(response.raise_for_status().json()["data"][0]["embedding"]), "<f4")


def service(space):
    """32 clients for a minute, with one text in ten new. Any error stops the benchmark."""
    fs.embed_text(store := fs.Store(space.fresh("served.zarr")), texts=["a first text"])
    with listening("serve", store.address) as (url, server):
        medians = []
        with httpx.Client(base_url=url, trust_env=False, timeout=60) as client:
            for _ in ("new", "cached"):
                times = [time.perf_counter()]
                for number in range(100):
                    _ask(client, f"a photo of thing {number}")
                    times.append(time.perf_counter())
                medians.append(1000 * np.median(np.diff(times)))
        end = time.monotonic() + 60

        def work(seed):
            rng, answers = np.random.default_rng(seed), []
            with httpx.Client(base_url=url, trust_env=False, timeout=60) as client:
                while time.monotonic() < end:
                    text = f"a photo of thing {rng.integers(100 if rng.random() < 0.9 else 10**6)}"
                    answers.append((text, _ask(client, text)))
            return answers

        with ThreadPoolExecutor(32) as pool:
            running, memory = pool.map(work, range(32)), []
            for _ in range(4):
                time.sleep(15)
                memory.append(f"{_megabytes(server.pid):.0f}")
            answers = [answer for own in running for answer in own]
    texts = list({text for text, _ in answers})
    expected = dict(zip(texts, get_encoder(store).encode_texts(texts)[0], strict=True))
    wrong = sum(vector @ expected[text] < 0.99999 for text, vector in answers)
    header("New text, ms", "Cached, ms", "Ratio", "Requests", "Wrong vectors", "MB every 15 s")
    row(*medians, medians[0] / medians[1], len(answers), wrong, ", ".join(memory))
