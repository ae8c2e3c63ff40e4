"""`serve`: share a store and its encoder over HTTP."""

import os
from collections.abc import Callable
from importlib.util import find_spec

from featurestore import jobs
from featurestore.errors import FeaturestoreError, UsageError
from featurestore.plumbing.http import is_loopback
from featurestore.store.store import StoreLike, as_store


def serve(
    store: StoreLike,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    token: str | None = None,
    read_only: bool = False,
    on_ready: Callable[[str], object] = print,
) -> None:
    """Run until interrupted. The token defaults to FEATURESTORE_TOKEN, and `on_ready` is given the address."""
    token = (token or os.environ.get("FEATURESTORE_TOKEN", "")).strip()
    if not token and not is_loopback(host):
        raise UsageError(f"Serving on {host} opens the store to others. Set a token in FEATURESTORE_TOKEN first.")
    if not all(map(find_spec, ("fastapi", "fastapi_offline", "uvicorn"))):
        raise FeaturestoreError('The service is not installed. Install "featurestore[serve]".')
    jobs.run_service(as_store(store), host=host, port=port, token=token, read_only=read_only, on_ready=on_ready)
