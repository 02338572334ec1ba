"""A finished run, on which further rounds can be played and watched.

They are real rounds, with every configured method on both sides. So an attack gets what a party would get: an update
after its clipping and noise, or under secure aggregation nothing finer than the mean.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from tempfile import TemporaryDirectory
from typing import Generic, TypeVar

import numpy as np
import torch

from fedvul.core import tensors
from fedvul.core.codec import decode, encode
from fedvul.core.events import on
from fedvul.core.streams import stream, stream_seed
from fedvul.core.tensors import Tensors
from fedvul.handlers.protocol.asynchronous import AsyncSettings
from fedvul.handlers.protocol.events import ModelStepped, UpdateReceived
from fedvul.models.batch import Examples
from fedvul.models.host import snapshot
from fedvul.runtime.checkpoint import Checkpoint
from fedvul.runtime.experiment import Experiment
from fedvul.runtime.simulation.communicator import LocalCommunicator
from fedvul.runtime.simulation.pools import InlineClients
from fedvul.runtime.training import rounds_for

T = TypeVar("T")
_LAST = 1000  # after every method's own handler


@dataclass(frozen=True)
class Moment:
    """What a round starts from."""

    model: Tensors
    buffers: Tensors
    stage: int
    frozen: Tensors
    records: Mapping[int, bytes]  # the clients' private tensors


@dataclass(frozen=True)
class Sighting:
    """What the server has of one task, with the truth that an attack is marked against."""

    client: int
    base: Tensors
    delta: Tensors
    rows: np.ndarray

    @property
    def trained(self) -> Tensors:
        return tensors.add(self.base, self.delta)


class _RoundOver(Exception):
    pass


class _Watcher(Generic[T]):
    def __init__(self, look: Callable[[Sighting], T], rows: Mapping[int, np.ndarray]) -> None:
        self._look, self._rows = look, rows
        self.results: list[T] = []

    @on(UpdateReceived, order=_LAST)
    def look(self, event: UpdateReceived) -> None:
        task = event.update.task
        self.results.append(self._look(Sighting(task.client, task.base, event.update.delta, self._rows[task.client])))

    @on(ModelStepped, order=_LAST)
    def end(self, event: ModelStepped) -> None:
        raise _RoundOver


class Subject:
    def __init__(self, experiment: Experiment, checkpoint: Checkpoint, samples: int, trials: int) -> None:
        self.experiment, self.host, self.samples, self.trials = experiment, experiment.federation.host, samples, trials
        rows = {client: data.train.rows for client, data in experiment.clients.items()}
        # Less those that a method has rewritten, which are in no table.
        self.training = {client: own[own < len(experiment.features)] for client, own in rows.items()}
        shares = {client: experiment.shares[client] for client in self.training}
        self.held_out = {client: np.concatenate([share.val, share.test]) for client, share in shares.items()}
        # A server knows how the private tensors began, and no more of them.
        self._public = snapshot(self.host.own)
        saved = checkpoint.server_state()["own"]
        buffers = saved.get("buffers", {})
        records = {client: encode({"own": decode(record).get("own", {})}) for client, record in checkpoint.items()}
        self.first = Moment(
            experiment.federation.stages[0].initial, {name: self._public[name] for name in buffers}, 0, {}, {}
        )
        self.last = Moment(saved.get("model", {}), buffers, saved.get("stage", 0), saved.get("frozen", {}), records)

    @cached_property
    def all_training(self) -> np.ndarray:
        return np.concatenate(list(self.training.values()))

    @cached_property
    def all_held_out(self) -> np.ndarray:
        """Data of the same kind that nobody trained on, which is what an attacker is given to work with."""
        return np.concatenate(list(self.held_out.values()))

    def stream(self, purpose: str) -> np.random.Generator:
        return stream(self.experiment.config.seed, "leakage", purpose)

    def examples(self, rows: np.ndarray) -> Examples:
        return self.experiment.examples(rows)

    def private_of_another(self, victim: int | None = None) -> Tensors:
        """A curious client has private tensors of its own, which suit the last model better than untrained ones."""
        others = (decode(record)["own"] for client, record in sorted(self.last.records.items()) if client != victim)
        return next((own["private"] for own in others if "private" in own), {})

    def load(self, moment: Moment, model: Tensors) -> None:
        self.host.enter_stage(moment.stage)
        self.host.load(self._public | moment.frozen | moment.buffers | model)

    def logits(self, moment: Moment, model: Tensors, rows: np.ndarray) -> torch.Tensor:
        self.load(moment, model)
        return self.host.infer(self.examples(rows)).logits.double().nan_to_num()

    def play(
        self, name: str, moment: Moment, look: Callable[[Sighting], T], rows: Mapping[int, np.ndarray] | None = None
    ) -> tuple[list[T], Moment]:
        """One round, on the clients' own data or on `rows`: what `look` made of each task, and the next model."""
        rows = rows or self.training
        with TemporaryDirectory() as ledgers:  # a probe is no part of the run, and spends nothing of its budget
            seed = stream_seed(self.experiment.config.seed, "leakage", name)
            experiment = self.experiment.with_values({"seed": seed, "outdir": ledgers})
            experiment.clients = {
                client: replace(data, train=self.examples(rows[client])) for client, data in experiment.clients.items()
            }
            sizes, watcher = {client: len(own) for client, own in rows.items()}, _Watcher(look, rows)
            link = LocalCommunicator(InlineClients(experiment.make_client), dict(moment.records), sizes)
            server = experiment.federation.make_server(
                link, [rounds_for(experiment.federation.methods, AsyncSettings(), 0), watcher], list(sizes)
            )
            server.model, server.buffers = moment.model, moment.buffers
            server.stage, server.frozen = moment.stage, moment.frozen
            with suppress(_RoundOver):
                link.run(server)
        return watcher.results, replace(moment, model=server.model, buffers=server.buffers)

    def try_sites(
        self, name: str, deal: Callable[[np.random.Generator], np.ndarray], look: Callable[[Sighting], T], tasks: int
    ) -> list[T]:
        """First rounds in which each client holds the rows that `deal` draws, until so many tasks have been seen."""
        rng, results, rounds = self.stream(name), list[T](), count()

        def look_while_wanted(sighting: Sighting) -> None:
            if len(results) < tasks:
                results.append(look(sighting))

        while len(results) < tasks:
            rows = {client: deal(rng) for client in self.training}
            self.play(f"{name} {next(rounds)}", self.first, look_while_wanted, rows)
        return results
