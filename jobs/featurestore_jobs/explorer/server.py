"""Running the explorer."""

import secrets
import socket
from collections.abc import Callable
from contextlib import closing

from featurestore.errors import FeaturestoreError
from featurestore_jobs.explorer.app import Explorer
from featurestore_jobs.explorer.session import Inputs
from featurestore_jobs.web.listening import bound, run

_HOST, _USUAL_PORT = "127.0.0.1", 8765


def _listener(port: int | None) -> socket.socket:
    """The usual port keeps bookmarks alive, and a second explorer takes any other."""
    try:
        return bound(_HOST, _USUAL_PORT if port is None else port)
    except FeaturestoreError:
        if port is not None:
            raise
        return bound(_HOST, 0)


def run_explorer(inputs: Inputs, *, port: int | None, on_ready: Callable[[str], object]) -> None:
    token = secrets.token_urlsafe(24)
    with closing(Explorer(inputs, token)) as explorer, _listener(port) as listener:
        run(explorer.app, listener, lambda address: on_ready(f"{address}/?token={token}"), grace_seconds=1)
