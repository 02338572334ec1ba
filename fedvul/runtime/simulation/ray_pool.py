"""Clients on Ray actors. An actor holds no client's state, so its tasks are simply redone if it dies."""

from collections import deque
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import torch

from fedvul.config.sections import RaySettings
from fedvul.core.errors import InputError, RunError, first_line
from fedvul.core.progress import QUIET_INTERVAL, log
from fedvul.runtime.jobs import Done, Job, MakeClient, handle_packed, pack, unpack
from fedvul.runtime.machine import keep_freed_memory


class _Bundle(NamedTuple):
    packed: list[bytes]
    failures: int = 0


class ClientActor:
    def __init__(self, prepare: Callable[[], MakeClient], threads: int) -> None:
        torch.set_num_threads(threads)
        keep_freed_memory(all_of_it=True)
        self._prepared = cache(prepare)  # on the first task, so that a failure comes back as that task's answer

    def ready(self) -> None:
        pass

    def handle(self, packed: list[bytes]) -> list[bytes]:
        return handle_packed(self._prepared, packed)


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
        self._ray, self.size, self._retries = ray, actors or min(room, tasks), settings.retries
        kind = ray.remote(num_cpus=cpus, num_gpus=gpus, scheduling_strategy="SPREAD")(ClientActor)
        self._new_actor = partial(kind.remote, prepare, threads)
        # A bundle goes only to an actor that is up, since a busy or shrunken cluster may never place another.
        self._idle: list[Any] = []
        self._busy: dict[Any, tuple[Any, _Bundle | None]] = {}  # with no bundle while the actor starts
        self._waiting: deque[_Bundle] = deque()
        self._failed_starts = 0
        for _ in range(self.size):
            self._start_actor()

    def submit(self, jobs: Sequence[Job]) -> None:
        self._waiting.append(_Bundle(pack(jobs)))
        self._assign()

    def collect(self) -> dict[int, Done]:
        while True:
            self._assign()
            done, _ = self._ray.wait(list(self._busy), timeout=QUIET_INTERVAL)
            if done and (result := self._take(done[0])):
                return result
            if not (done or self._idle or any(bundle for _, bundle in self._busy.values())):
                log.info("Waiting for Ray to start an actor. `ray status` shows what the cluster has free.")

    def close(self) -> None:
        for actor in (*self._idle, *(actor for actor, _ in self._busy.values())):
            self._ray.kill(actor)

    def _start_actor(self) -> None:
        actor = self._new_actor()
        self._busy[actor.ready.remote()] = actor, None

    def _assign(self) -> None:
        while self._waiting and self._idle:
            actor, bundle = self._idle.pop(0), self._waiting.popleft()
            self._busy[actor.handle.remote(bundle.packed)] = actor, bundle

    def _take(self, reference: Any) -> dict[int, Done] | None:
        actor, bundle = self._busy.pop(reference)
        try:
            result = self._ray.get(reference)
        except self._ray.exceptions.RayError as error:
            self._replace(actor, bundle, error)
            return None
        self._idle.append(actor)
        self._failed_starts = 0
        return unpack(result) if bundle else None

    def _replace(self, actor: Any, bundle: _Bundle | None, error: Exception) -> None:
        self._ray.kill(actor)
        self._failed_starts += not bundle
        if (bundle.failures if bundle else self._failed_starts // (self.size + 1)) >= self._retries:
            raise RunError(
                f"A Ray actor failed, and so did any replacements ({first_line(error)}). Check that each node has "
                "this release of fedvul and enough memory, or raise ray.retries."
            ) from error
        log.warning("A Ray actor has died. Starting another%s.", ", and doing its task again" if bundle else "")
        self._start_actor()
        if bundle:
            self._waiting.appendleft(bundle._replace(failures=bundle.failures + 1))
