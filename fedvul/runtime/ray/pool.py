"""Clients on Ray actors. An actor holds no client's state, so a task is simply redone when its actor dies."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch

from fedvul.core.codec import encode
from fedvul.core.errors import InputError, RunError, first_line
from fedvul.core.messages import Message
from fedvul.runtime.machine import keep_freed_memory
from fedvul.runtime.pool import Done, MakeClient, handle_encoded, open_answer
from fedvul.runtime.settings import RaySettings


class ClientActor:
    def __init__(self, prepare: Callable[[], MakeClient], threads: int) -> None:
        torch.set_num_threads(threads)
        keep_freed_memory()
        self._prepared = cache(prepare)  # on the first task, so that a failure comes back as that task's answer

    def handle(self, message: bytes, record: bytes) -> tuple[bytes, bytes | None]:
        return handle_encoded(self._prepared, message, record)


def actors_that_fit(ray: Any, cpus: float, gpus: float) -> int:
    """Node by node, since an actor cannot span two."""
    wanted = {name: share for name, share in (("CPU", cpus), ("GPU", gpus)) if share}
    nodes = (node["Resources"] for node in ray.nodes() if node["Alive"])
    return sum(int(min(node.get(name, 0) / share for name, share in wanted.items()) + 1e-9) for node in nodes)


class RayPool:
    def __init__(
        self, ray: Any, prepare: Callable[[], MakeClient], settings: RaySettings, actors: int, tasks: int, threads: int
    ) -> None:
        """With `actors` 0, as many as fit, up to the `tasks` of a round."""
        cpus, gpus = settings.cpus_per_actor or threads, settings.gpus_per_actor
        if (room := actors_that_fit(ray, cpus, gpus)) < max(1, actors):
            raise InputError(
                f"The Ray cluster has room for {room} actors of {cpus:g} CPUs and {gpus:g} GPUs, and {max(1, actors)} "
                "are needed. Lower federate.process_num, ray.cpus_per_actor or ray.gpus_per_actor."
            )
        self._ray, self.size = ray, actors or min(room, tasks)
        kind = ray.remote(
            num_cpus=cpus, num_gpus=gpus, max_restarts=-1, max_task_retries=settings.retries,
            scheduling_strategy="SPREAD",
        )(ClientActor)  # fmt: skip
        self._actors = [kind.remote(prepare, threads) for _ in range(self.size)]
        self._busy: dict[Any, tuple[int, Any]] = {}

    def submit(self, key: int, message: Message, record: bytes) -> None:
        taken = [actor for _, actor in self._busy.values()]
        actor = next(actor for actor in self._actors if actor not in taken)
        self._busy[actor.handle.remote(encode(message), record)] = key, actor

    def collect(self) -> tuple[int, Done]:
        (ready,), _ = self._ray.wait(list(self._busy))
        key, _ = self._busy.pop(ready)
        try:
            answer, record = self._ray.get(ready)
        except self._ray.exceptions.RayError as error:
            raise RunError(
                f"A Ray actor failed, and so did its replacements ({first_line(error)}). Check that each node has "
                "this release of fedvul and enough memory, or raise ray.retries."
            ) from error
        return key, open_answer(answer, lambda: record)

    def close(self) -> None:
        for actor in self._actors:
            self._ray.kill(actor)
