"""The part of the speed benchmark in which clients hog the service. All of it stays on loopback."""

import io
import json
import os
import re
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

import httpx
from PIL import Image

import featurestore as fs
from workspace import header, row

TOKEN = "benchmark"
_REPEATS = 4


def _megabytes(pid, field):
    return int(re.search(rf"{field}:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * 1024 / 1e6


def _picture(mode, size, form):
    Image.new(mode, size).save(file := io.BytesIO(), form)
    return file.getvalue()


def _idle(url, count):
    with ExitStack() as stack:
        for _ in range(count):
            stack.enter_context(socket.create_connection((url.host, url.port)))
        time.sleep(5)
    return "–"


def _post(url, path, requests):
    def one(request):
        with suppress(httpx.TransportError):
            headers = {"Authorization": f"Bearer {TOKEN}"} | request.pop("headers", {})
            return str(httpx.post(url.join(path), headers=headers, trust_env=False, timeout=120, **request).status_code)
        return "closed"

    with ThreadPoolExecutor(len(requests)) as pool:
        return ", ".join(sorted(set(pool.map(one, requests))))


def _json(body):
    request = {"content": body, "headers": {"Content-Type": "application/json"}}
    return partial(_post, path="/v1/embeddings", requests=[dict(request) for _ in range(_REPEATS)])


def _images(data):
    return partial(_post, path="/v1/images", requests=[{"files": {"files": data + bytes(n)}} for n in range(_REPEATS)])


def abuse(space):
    """Each request is sent four times at once, while another client asks for /health."""
    fs.embed_text(store := fs.Store(space.fresh("served.zarr")), texts=["a first text"])
    abuses = {
        "256 idle connections": partial(_idle, count=256),
        "900 idle connections": partial(_idle, count=900),
        "60 MB of JSON": _json(b'{"input": [' + b"1," * 30_000_000 + b"1]}"),
        "24 MB of JSON, under the limit": _json(b'{"input": [' + b'"ab",' * 4_800_000 + b'"a"]}'),
        "A PNG of 240 megapixels": _images(_picture("1", (15_500, 15_500), "PNG")),
        "A PNG with transparency, at the limit": _images(_picture("RGBA", (5090, 5090), "PNG")),
        "A JPEG at the limit": _images(_picture("RGB", (8300, 6250), "JPEG")),
    }
    command = [Path(sys.executable).with_name("featurestore"), "serve", store.address, "--port", "0", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | {"FEATURESTORE_TOKEN": TOKEN}) as server:
        try:
            url = httpx.URL(json.loads(server.stdout.readline())["url"])
            _images(_picture("RGB", (300, 300), "JPEG"))(url)
            idle = _megabytes(server.pid, "VmRSS")
            header("Abuse", "Answers", "Slowest /health, s", "Most MB above idle")
            for name, act in abuses.items():
                Path(f"/proc/{server.pid}/clear_refs").write_text("5")  # Resets the peak.
                with ThreadPoolExecutor(1) as pool:
                    acting, waits = pool.submit(act, url), []
                    while not waits or not acting.done():
                        response = httpx.get(url.join("/health"), trust_env=False, timeout=60).raise_for_status()
                        waits.append(response.elapsed.total_seconds())
                row(name, acting.result(), max(waits), round(_megabytes(server.pid, "VmHWM") - idle))
        finally:
            server.terminate()
