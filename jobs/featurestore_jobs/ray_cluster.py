"""Connecting to Ray, or starting a node that neither listens nor calls beyond this machine."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any
from unittest import mock

from featurestore.errors import FeaturestoreError

# Despite its name, the second setting keeps every port on loopback. Elsewhere, anyone could run code through them.
_SETTINGS = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}


@contextmanager
def private_nodes() -> Iterator[dict[str, Any]]:
    """Gives the options for nodes that are started in this block.

    Even with the dashboard and usage reports off, a head starts its API server, whose one task is then to ask cloud
    metadata addresses where it runs. Ray has no setting against that, so the server is not started. If a release
    renames what is patched here, this fails before any node starts.
    """
    with mock.patch.dict(os.environ, _SETTINGS):
        from ray._private import node, ray_constants

        with (
            mock.patch.object(node.Node, "start_api_server"),
            mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),  # For a Ray that was imported earlier.
        ):
            # Ray asks a metadata address about any TPU that it finds.
            yield {"include_dashboard": False, "resources": {"TPU": 0}}


@contextmanager
def _initialised(address: str, **options: Any) -> Iterator[Any]:
    import ray

    if ray.is_initialized():
        yield ray
        return
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **options)
    except (ConnectionError, ValueError, RuntimeError) as error:
        raise FeaturestoreError(f"Can't reach Ray at {address} ({error}). Check `ray status`.") from error
    try:
        yield ray
    finally:
        ray.shutdown()


@contextmanager
def connected(address: str) -> Iterator[Any]:
    """The module `ray`, connected to a cluster's address or to a new `local` node."""
    if not find_spec("ray"):
        raise FeaturestoreError('--ray needs Ray. Install "featurestore[ray]".')
    if address == "local":
        with private_nodes() as options, _initialised(address, _node_ip_address="127.0.0.1", **options) as ray:
            yield ray
    else:
        with _initialised(address) as ray:
            yield ray
