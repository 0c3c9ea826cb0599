"""Joining a Ray cluster, or starting a Ray that nothing outside this machine hears of."""

import contextlib
import logging
import os
from collections.abc import Iterator
from typing import Any
from unittest import mock

from pyrl._extras import import_extra

_LOCAL_ENVIRONMENT = {
    # Despite its name, this also makes a node on Linux bind 127.0.0.1, and not look for its own
    # address by connecting a socket to a public one.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "OMP_NUM_THREADS": "1",
}


def _start_local(ray: Any, processes: int) -> None:
    # With the dashboard and the usage statistics both off, Ray still starts its API server, which
    # asks three clouds' metadata addresses where it runs. No option prevents that. If a later Ray
    # renames either attribute, this raises before anything has started.
    with (
        mock.patch.dict(os.environ, _LOCAL_ENVIRONMENT),
        mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        mock.patch("ray._private.node.Node.start_api_server"),
    ):
        ray.init(
            "local",
            num_cpus=processes,
            num_gpus=0,
            resources={"TPU": 0},  # finding one would ask a metadata address too
            include_dashboard=False,
            logging_level=logging.ERROR,
        )


@contextlib.contextmanager
def connected(address: str | None, processes: int) -> Iterator[Any]:
    """Gives the `ray` module. A connection that the program made itself is used and left open."""
    ray = import_extra("ray", "ray")
    if ray.is_initialized():
        if address is not None:
            raise ValueError("ray_address: this process is already connected to Ray")
        yield ray
        return
    try:
        if address is None:
            _start_local(ray, processes)
        elif address.strip().lower() in ("", "local"):
            raise ValueError(f"ray_address: expected host:port or auto, got {address!r}")
        else:
            ray.init(address.strip(), logging_level=logging.ERROR)
        yield ray
    finally:
        ray.shutdown()
