"""Connects to a Ray cluster, or starts one that stays on this machine. Ray is imported only here, and on demand."""

import logging
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

from hypotest.core.errors import InputError

ANSWER_SECONDS = 5
# With clusters "disabled", Ray takes loopback as its address. Otherwise it finds one by opening a socket to 8.8.8.8.
ENVIRONMENT = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}


@contextmanager
def connected(address: str) -> Iterator[Any]:
    """The `ray` module, connected to "local", "auto" or HOST:PORT. With "auto", an open connection is used and kept."""
    try:
        import ray
    except ImportError as error:
        raise InputError("--ray needs Ray, which is in hypotest's extra 'ray'. Add it: pip install ray") from error
    if ray.is_initialized():
        if address != "auto":
            raise InputError("this process is already connected to Ray. Pass ray='auto' to use that cluster.")
        yield ray
        return
    if address not in ("local", "auto"):
        _check_answers(address)
    try:
        _start(ray, address)
        yield ray
    finally:
        ray.shutdown()


def _check_answers(address: str) -> None:
    """Ray itself would keep trying a dead address for minutes."""
    host, _, port = address.rpartition(":")
    if not host or "/" in host or not port.isdecimal() or int(port) > 65535:
        raise InputError(f"--ray is local, auto, or the HOST:PORT that `ray start` printed, not {address!r}.")
    try:
        socket.create_connection((host.strip("[]"), int(port)), ANSWER_SECONDS).close()
    except OSError as error:
        raise InputError(f"no Ray cluster answers at {address}: {error.strerror or error}.") from error


def _start(ray: Any, address: str) -> None:
    """Even with reporting and the dashboard off, Ray's API server asks cloud metadata hosts, so it is not started."""
    try:
        with (
            patch.dict(os.environ, ENVIRONMENT),
            patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
            patch("ray._private.node.Node.start_api_server"),
        ):
            ray.init(address, include_dashboard=False, logging_level=logging.ERROR)
    except (ConnectionError, RuntimeError, ray.exceptions.RayError) as error:
        raise InputError(f"cannot use the Ray cluster {address!r}: {error.__cause__ or error}") from error
