"""Running the service."""

import logging
import socket
from collections.abc import Callable

import uvicorn

from featurestore.encoders.identity import NoEncoderError
from featurestore.errors import FeaturestoreError
from featurestore.store.encoder_choice import get_encoder
from featurestore.store.store import Store
from featurestore_jobs.service.app import create_app
from featurestore_jobs.service.connections import IDLE_SECONDS, MOST_CONNECTIONS, Connection

log = logging.getLogger("featurestore.service")


def run_service(
    store: Store, *, host: str, port: int, token: str, read_only: bool, on_ready: Callable[[str], object]
) -> None:
    # Only with the protocol named does asyncio turn off Nagle's algorithm, which would add 40 ms to each answer.
    with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, proto=socket.IPPROTO_TCP) as listener:
        try:
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listener.bind((host, port))
        except OSError as error:
            raise FeaturestoreError(
                f"Can't listen on {host}:{port} ({error.strerror}). Choose another --port."
            ) from error
        try:
            get_encoder(store)
        except NoEncoderError as error:
            log.warning("%s Cached vectors are served, and new texts where the model allows.", error)
        app = create_app(store, token=token, read_only=read_only)
        listener.listen(MOST_CONNECTIONS)
        on_ready(f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}")
        config = uvicorn.Config(
            app,
            http=Connection,
            ws="none",
            log_level="warning",
            backlog=MOST_CONNECTIONS // 2,
            timeout_keep_alive=IDLE_SECONDS,
            timeout_graceful_shutdown=5,
        )
        uvicorn.Server(config).run([listener])
