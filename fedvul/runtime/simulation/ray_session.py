"""A session joins a Ray cluster, or starts a private one that talks to nothing but loopback."""

import logging
import os
import site
import socket
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch

from fedvul.core.errors import InputError, first_line
from fedvul.core.pool import usable_cores
from fedvul.core.progress import log

_VISIBLE = "CUDA_VISIBLE_DEVICES"
_QUIET = {"RAY_USAGE_STATS_ENABLED": "0"}
_LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}  # despite its name, it decides on every system


@contextmanager
def ray_session(address: str, gpus: Sequence[int] = ()) -> Iterator[Any]:
    """Yields the `ray` module, connected. A connection that the calling program made is used and left open.

    A private Ray gets only those of this machine's GPUs that `gpus` names, or all if it names none.
    """
    with ExitStack() as stack:
        stack.enter_context(_environment(_QUIET if address else _QUIET | _LOOPBACK))
        import ray

        if gpus and (address or ray.is_initialized()):
            log.warning("An existing Ray cluster chooses its actors' GPUs itself, whatever the numbers in `device`.")
        if not ray.is_initialized():
            stack.callback(ray.shutdown)
            _join(ray, address) if address else _start(ray, stack, gpus)
        yield ray


def _start(ray: Any, stack: ExitStack, gpus: Sequence[int]) -> None:
    # Even with usage reports off, the head asks cloud metadata addresses where it is, unless this file is at home.
    home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="fedvul-ray-")))
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    constants = ray._private.ray_constants  # which read the environment when the calling program imported Ray
    stack.callback(setattr, constants, "ENABLE_RAY_CLUSTER", constants.ENABLE_RAY_CLUSTER)
    constants.ENABLE_RAY_CLUSTER = False
    caches = os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache")  # ours and the hub's stay where they are
    places = {"PYTHONUSERBASE": site.getuserbase(), "XDG_CACHE_HOME": caches, "HOME": str(home)}
    cards = _as_cuda_names_them(gpus)
    with _environment(places | ({_VISIBLE: ",".join(cards)} if gpus else {})):
        ray.init(
            "local", num_cpus=usable_cores(), include_dashboard=False, _node_ip_address="127.0.0.1",
            logging_level=logging.ERROR, log_to_driver=False, num_gpus=len(cards) if gpus else None,
        )  # fmt: skip


def _as_cuda_names_them(gpus: Sequence[int]) -> list[str]:
    """torch numbers only the GPUs that this process can see. Those that the machine lacks are left out."""
    count = torch.cuda.device_count()
    visible = os.environ.get(_VISIBLE, ",".join(map(str, range(count)))).split(",")
    return [visible[number].strip() for number in gpus if number < count]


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
