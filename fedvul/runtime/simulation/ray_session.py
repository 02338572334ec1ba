"""A session joins a Ray cluster, or starts a private one that talks to nothing but loopback."""

import logging
import os
import site
import socket
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from fedvul.core.errors import InputError, first_line
from fedvul.core.pool import usable_cores

_QUIET = {"RAY_USAGE_STATS_ENABLED": "0"}
_LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}  # despite its name, it decides on every system


@contextmanager
def ray_session(address: str) -> Iterator[Any]:
    """Yields the `ray` module, connected. A connection that the calling program made is used and left open."""
    with ExitStack() as stack:
        stack.enter_context(_environment(_QUIET if address else _QUIET | _LOOPBACK))
        import ray

        if not ray.is_initialized():
            stack.callback(ray.shutdown)
            _join(ray, address) if address else _start(ray, stack)
        yield ray


def _start(ray: Any, stack: ExitStack) -> None:
    # Even with usage reports off, the head asks cloud metadata addresses where it is, unless this file is at home.
    home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="fedvul-ray-")))
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    constants = ray._private.ray_constants  # which read the environment when the calling program imported Ray
    stack.callback(setattr, constants, "ENABLE_RAY_CLUSTER", constants.ENABLE_RAY_CLUSTER)
    constants.ENABLE_RAY_CLUSTER = False
    caches = os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache")  # ours and the hub's stay where they are
    with _environment({"PYTHONUSERBASE": site.getuserbase(), "XDG_CACHE_HOME": caches, "HOME": str(home)}):
        ray.init(
            "local", num_cpus=usable_cores(), include_dashboard=False, _node_ip_address="127.0.0.1",
            logging_level=logging.ERROR, log_to_driver=False,
        )  # fmt: skip


def _join(ray: Any, address: str) -> None:
    try:
        if address != "auto":  # Ray itself would retry for minutes
            host, _, port = address.rpartition("://")[2].rpartition(":")
            socket.create_connection((host.strip("[]") or address, int(port)), 10).close()
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, ValueError, OverflowError, RuntimeError) as error:
        raise InputError(
            f"ray.address: cannot join a cluster at {address} ({first_line(error)}). Give its head as host:port, or "
            "leave the key empty for a private one."
        ) from error


@contextmanager
def _environment(values: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            os.environ.pop(name) if value is None else os.environ.update({name: value})
