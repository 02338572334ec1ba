"""Whole runs are done side by side, by workers that outlive them and so import their libraries once."""

import operator
import os
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch

from fedvul.config.sections import RaySettings, RunSettings
from fedvul.core.errors import InputError, require
from fedvul.core.pool import Pool, ProcessPool
from fedvul.models.host import choose_device
from fedvul.runtime import machine
from fedvul.runtime.simulation.ray_pool import RayPool
from fedvul.runtime.simulation.ray_session import ray_session


def local_workers(jobs: int, settings: RunSettings, remedy: str) -> closing[Pool]:
    """Starts a pool on this machine. With `device` auto, the workers take the GPUs in turn."""
    device = choose_device(settings.use_gpu, settings.device)
    if fork := machine.can_fork_with(device):
        machine.import_optimizers()
    visible = os.environ.get("CUDA_VISIBLE_DEVICES") or ",".join(map(str, range(torch.cuda.device_count())))
    gpus = visible.split(",") if device.type == "cuda" and settings.device == "auto" else []
    return closing(ProcessPool(jobs, partial(_on_gpu, gpus), remedy, fork=fork, threaded=True))


@contextmanager
def ray_workers(settings: RaySettings, jobs: int, cores_each: int, shared: Path) -> Iterator[Pool]:
    """Starts `jobs` workers on Ray, or with 0 as many as fit. Every node must see the data and the path `shared`."""
    require("ray", "--ray", "ray")
    with (
        ray_session(settings.address) as ray,
        closing(RayPool(ray, partial(_on_node, shared.resolve()), settings, cores_each, 0, jobs)) as pool,
    ):
        yield pool


def _on_gpu(gpus: list[str], worker: int) -> Callable[..., Any]:
    if gpus:
        os.environ["CUDA_VISIBLE_DEVICES"] = gpus[worker % len(gpus)]
    return operator.call


def _on_node(shared: Path, worker: int) -> Callable[..., Any]:
    if not shared.exists():
        raise InputError(f"Its Ray node cannot see {shared}. Use a file system that all nodes share.")
    return operator.call
