"""Running the service."""

import logging
from collections.abc import Callable

from featurestore.encoders.identity import NoEncoderError
from featurestore.store.encoder_choice import get_encoder
from featurestore.store.store import Store
from featurestore_jobs.service.app import create_app
from featurestore_jobs.web.listening import bound, run

log = logging.getLogger("featurestore.service")


def run_service(
    store: Store, *, host: str, port: int, token: str, read_only: bool, on_ready: Callable[[str], object]
) -> None:
    with bound(host, port) as listener:
        try:
            get_encoder(store)
        except NoEncoderError as error:
            log.warning("%s Cached vectors are served, and new texts where the model allows.", error)
        app = create_app(store, token=token, read_only=read_only)
        run(app, listener, on_ready)
