"""Doing whole jobs side by side, in processes that outlive them, so that each pays for its imports once."""

import multiprocessing
import os
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeVar

import torch

from fedvul.config.sections import RaySettings
from fedvul.core.errors import FedvulError, InputError, first_line, require
from fedvul.core.pool import follow_parent
from fedvul.core.progress import QUIET_INTERVAL
from fedvul.runtime import machine
from fedvul.runtime.simulation.ray_pool import actors_that_fit
from fedvul.runtime.simulation.ray_session import ray_session

T = TypeVar("T")
R = TypeVar("R")


class Failure(NamedTuple):
    message: str
    trace: str = ""  # of an error that fedvul did not expect


class Workers(Protocol):
    size: int

    def map(
        self, function: Callable[[T], R], items: Iterable[T], waiting: Callable[[list[T]], None] | None = None
    ) -> Iterator[tuple[T, R | Failure]]:
        """Yields each item with its outcome as it ends. While none does, `waiting` is told those under way."""


def attempt(function: Callable[[T], R], item: T) -> R | Failure:
    try:
        return function(item)
    except FedvulError as error:
        return Failure(str(error))
    except Exception as error:
        return Failure(f"{type(error).__name__}: {first_line(error)}", traceback.format_exc())


def workers(jobs: int, use_gpu: bool | None = None, device: str = "auto") -> closing["ProcessWorkers"]:
    """With `device` auto, the workers take the GPUs in turn."""
    chosen = machine.choose_device(use_gpu, device)
    if machine.can_fork(chosen):
        torch.optim.SGD([torch.zeros(())])  # the first optimiser imports much of torch: once, before the fork
        return closing(ProcessWorkers(jobs, "fork"))
    visible = os.environ.get("CUDA_VISIBLE_DEVICES") or ",".join(map(str, range(torch.cuda.device_count())))
    shared = chosen.type == "cuda" and device == "auto"
    return closing(ProcessWorkers(jobs, "spawn", visible.split(",") if shared else None))


class ProcessWorkers:
    def __init__(self, size: int, start_method: str, gpus: list[str] | None = None) -> None:
        self.size, self._gpus = size, gpus
        self._context: Any = multiprocessing.get_context(start_method)
        self._lanes: dict[int, tuple[Connection, Any]] = {}

    def map(
        self, function: Callable[[T], R], items: Iterable[T], waiting: Callable[[list[T]], None] | None = None
    ) -> Iterator[tuple[T, R | Failure]]:
        queue = deque(items)
        busy: dict[Any, tuple[int, T]] = {}
        while queue or busy:
            for lane in sorted(set(range(self.size)) - {lane for lane, _ in busy.values()})[: len(queue)]:
                pipe = self._pipe(lane)
                busy[pipe] = lane, queue.popleft()
                with suppress(OSError):  # a dead worker is noticed when its answer is read
                    pipe.send((function, busy[pipe][1]))
            ready: list[Any] = wait(list(busy), QUIET_INTERVAL)
            if waiting and not ready:
                waiting([item for _, item in busy.values()])
            for pipe in ready:
                lane, item = busy.pop(pipe)
                try:
                    outcome = pipe.recv()
                except (EOFError, OSError):
                    status = self._end(lane)
                    outcome = Failure(f"Its process ended with status {status}. If memory ran out, lower --jobs.")
                yield item, outcome

    def close(self) -> None:
        """A later `map` starts new processes."""
        for lane in list(self._lanes):
            self._end(lane)

    def _pipe(self, lane: int) -> Connection:
        if lane in self._lanes and not self._lanes[lane][1].is_alive():
            self._end(lane)
        if lane not in self._lanes:
            ours, theirs = self._context.Pipe()
            gpu = self._gpus[lane % len(self._gpus)] if self._gpus else None
            process = self._context.Process(target=_work, args=(theirs, gpu))  # no daemon, which could not fork
            process.start()
            theirs.close()
            self._lanes[lane] = ours, process
        return self._lanes[lane][0]

    def _end(self, lane: int) -> int:
        pipe, process = self._lanes.pop(lane)
        process.kill()
        process.join()
        pipe.close()
        return process.exitcode


def _work(pipe: Connection, gpu: str | None) -> None:
    follow_parent()
    if gpu is not None:
        os.environ["CUDA_VISIBLE_DEVICES"] = gpu
    # OpenMP's team belongs to a thread, and the one inherited through a fork has lost its members.
    ThreadPoolExecutor(1).submit(_serve, pipe).result()


def _serve(pipe: Connection) -> None:
    with suppress(EOFError, OSError):
        while True:
            pipe.send(attempt(*pipe.recv()))


@contextmanager
def ray_workers(settings: RaySettings, jobs: int, cores_each: int, shared: Path) -> Iterator[Workers]:
    """With `jobs` 0, as many as fit. Every node must see the file `shared`."""
    require("ray", "--ray", "ray")
    cpus, gpus = settings.cpus_per_actor or cores_each, settings.gpus_per_actor
    with ray_session(settings.address) as ray:
        if not (room := actors_that_fit(ray, cpus, gpus)):
            raise InputError(
                f"No node of the Ray cluster has {cpus:g} CPUs and {gpus:g} GPUs for a run. "
                "Lower ray.cpus_per_actor or ray.gpus_per_actor."
            )
        task = ray.remote(num_cpus=cpus, num_gpus=gpus, max_retries=settings.retries)(_attempt_on_node)
        yield _RayWorkers(ray, task, min(jobs or room, room), shared.resolve())


class _RayWorkers:
    def __init__(self, ray: Any, task: Any, size: int, shared: Path) -> None:
        self._ray, self._task, self.size, self._shared = ray, task, size, shared

    def map(
        self, function: Callable[[T], R], items: Iterable[T], waiting: Callable[[list[T]], None] | None = None
    ) -> Iterator[tuple[T, R | Failure]]:
        queue = deque(items)
        busy: dict[Any, T] = {}
        while queue or busy:
            while queue and len(busy) < self.size:
                item = queue.popleft()
                busy[self._task.remote(function, item, self._shared)] = item
            ready, _ = self._ray.wait(list(busy), timeout=QUIET_INTERVAL)
            if waiting and not ready:
                waiting(list(busy.values()))
            for reference in ready:
                try:
                    outcome = self._ray.get(reference)
                except self._ray.exceptions.RayError as error:
                    outcome = Failure(f"Ray could not finish it ({first_line(error)}).", str(error))
                yield busy.pop(reference), outcome


def _attempt_on_node(function: Callable[[T], R], item: T, shared: Path) -> R | Failure:
    if not shared.exists():
        return Failure(f"Its Ray node cannot see {shared}. Use a file system that all nodes share.")
    return attempt(function, item)
