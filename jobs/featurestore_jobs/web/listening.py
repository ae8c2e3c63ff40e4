"""Taking a port, and running an app on it."""

import socket
from collections.abc import Callable

import uvicorn
from starlette.types import ASGIApp

from featurestore.errors import FeaturestoreError
from featurestore_jobs.web.connections import IDLE_SECONDS, MOST_CONNECTIONS, Connection


def bound(host: str, port: int) -> socket.socket:
    # Only with the protocol named does asyncio turn off Nagle's algorithm, which would add 40 ms to each answer.
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, proto=socket.IPPROTO_TCP)
    try:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind((host, port))
    except OSError as error:
        listener.close()
        raise FeaturestoreError(f"Can't listen on {host}:{port} ({error.strerror}). Choose another --port.") from error
    return listener


def run(app: ASGIApp, listener: socket.socket, on_ready: Callable[[str], object], *, grace_seconds: int = 5) -> None:
    """Until interrupted. `on_ready` is given the address."""
    listener.listen(MOST_CONNECTIONS)
    host, port = listener.getsockname()[:2]
    on_ready(f"http://{f'[{host}]' if ':' in host else host}:{port}")
    config = uvicorn.Config(
        app,
        http=Connection,
        ws="none",
        log_level="warning",
        backlog=MOST_CONNECTIONS // 2,
        timeout_keep_alive=IDLE_SECONDS,
        timeout_graceful_shutdown=grace_seconds,
    )
    uvicorn.Server(config).run([listener])
