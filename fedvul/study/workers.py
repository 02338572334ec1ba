"""Whole runs are done side by side, by workers that outlive them and so import their libraries once."""

import math
import operator
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from fedvul.config.sections import RaySettings, RunSettings
from fedvul.core.errors import InputError, require
from fedvul.core.pool import Pool, ProcessPool
from fedvul.models import devices
from fedvul.runtime import machine
from fedvul.runtime.simulation.ray_pool import RayPool
from fedvul.runtime.simulation.ray_session import ray_session


def local_workers(jobs: int, settings: RunSettings, remedy: str) -> closing[Pool]:
    """Starts a pool on this machine. The workers take the chosen GPUs in turn."""
    if fork := machine.can_fork_with(devices.choose_device(settings.use_gpu, settings.device)):
        machine.import_optimizers()
    return closing(ProcessPool(jobs, _in_turn, remedy, fork=fork, threaded=True))


@contextmanager
def ray_workers(settings: RaySettings, run: RunSettings, jobs: int, cores_each: int, shared: Path) -> Iterator[Pool]:
    """Starts `jobs` workers on Ray, or with 0 as many as fit. Every node must see the data and the path `shared`."""
    require("ray", "--ray", "ray")
    with ray_session(settings.address, devices.numbered_gpus(run.device)) as ray:
        gpus = ray.cluster_resources().get("GPU", 0)
        if gpus and not settings.gpus_per_actor and devices.allows_gpu(run.use_gpu, run.device):
            # An actor that reserves none sees them all, so every run would take the first.
            settings = replace(settings, gpus_per_actor=1 / max(1, math.ceil(jobs / gpus)))
        prepare = partial(_on_node, shared.resolve(), settings.gpus_per_actor > 0)
        with closing(RayPool(ray, prepare, settings, cores_each, 0, jobs)) as pool:
            yield pool


def _in_turn(worker: int) -> Callable[..., Any]:
    devices.take_turn(worker)
    return operator.call


def _on_node(shared: Path, has_gpu: bool, worker: int) -> Callable[..., Any]:
    if not shared.exists():
        raise InputError(f"Its Ray node cannot see {shared}. Use a file system that all nodes share.")
    if has_gpu:
        devices.take_rays_gpu()
    return operator.call
