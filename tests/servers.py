"""Real servers on loopback: MinIO, the service and the explorer."""

import json
import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import uvicorn

from featurestore_jobs.service.app import create_app

COMMAND = Path(sys.executable).with_name("featurestore")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(httpx.TransportError):
            if found := condition():
                return found
        time.sleep(0.02)
    raise TimeoutError(condition)


class Minio:
    KEY, SECRET = "test-user", "test-password"

    def __init__(self, program, folder):
        self.program, self.folder, self.port = program, folder, free_port()
        self.url = f"http://127.0.0.1:{self.port}"

    def start(self):
        settings = {"MINIO_ROOT_USER": self.KEY, "MINIO_ROOT_PASSWORD": self.SECRET}
        settings |= dict.fromkeys(("MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"), "off")
        command = [self.program, "server", self.folder / "data", "--address", f"127.0.0.1:{self.port}"]
        self.process = subprocess.Popen(
            [*command, "--certs-dir", self.folder / "certs", "--quiet"],
            env=os.environ | settings,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        wait_until(lambda: httpx.get(f"{self.url}/minio/health/cluster", trust_env=False).is_success)

    def stop(self):
        self.process.kill()
        self.process.wait()


@contextmanager
def served(store, **options):
    """The service's address, while it runs in a thread."""
    config = uvicorn.Config(create_app(store, **options), host="127.0.0.1", port=free_port(), log_level="error")
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, daemon=True)
    thread.start()
    wait_until(lambda: server.started)
    try:
        yield f"http://127.0.0.1:{config.port}"
    finally:
        server.should_exit = True
        thread.join()


@contextmanager
def explorer(*arguments, command=COMMAND):
    """The explorer's address, while its command runs. A later --port wins."""
    words = [command, "explore", "--port", "0", "--no-browser", "--json", *map(str, arguments)]
    with subprocess.Popen(words, stdout=subprocess.PIPE) as process:
        try:
            yield json.loads(process.stdout.readline())["url"]
        finally:
            process.kill()
