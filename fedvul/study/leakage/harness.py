"""The harness lets an attack observe further rounds of a finished run, and scores its answers against chance.

They are real rounds, with every configured method on both sides. So an attack gets what a party would get: an update
after its clipping and noise, or under secure aggregation nothing finer than the mean.
"""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count
from tempfile import TemporaryDirectory
from typing import Generic, TypeVar

import numpy as np
import torch
from scipy import stats

from fedvul.core import tensors
from fedvul.core.codec import decode, encode
from fedvul.core.events import on
from fedvul.core.streams import stream, stream_seed
from fedvul.core.tensors import Tensors
from fedvul.handlers.protocol.asynchronous import AsyncSettings
from fedvul.handlers.protocol.events import ModelStepped, UpdateReceived
from fedvul.models.host import snapshot
from fedvul.results.leakage_file import Effort, Measurement, Party
from fedvul.runtime.checkpoint import Checkpoint
from fedvul.runtime.experiment import Experiment
from fedvul.runtime.simulation.communicator import LocalCommunicator
from fedvul.runtime.simulation.pools import InlineClients
from fedvul.runtime.training import rounds_for

T = TypeVar("T")
Draw = Callable[[np.random.Generator], np.ndarray]
ClientRows = Mapping[int, np.ndarray]
_LAST = 1000  # after every method's own handler


@dataclass(frozen=True)
class RoundState:
    model: Tensors
    buffers: Tensors
    stage: int
    frozen: Tensors
    records: Mapping[int, bytes]  # the clients' private tensors


@dataclass(frozen=True)
class Observation:
    """An observation is what the server has of one task, with the true rows that an attack is scored against."""

    client: int
    base: Tensors
    delta: Tensors
    rows: np.ndarray

    @property
    def trained(self) -> Tensors:
        return tensors.add(self.base, self.delta)


class _RoundOver(Exception):
    pass


class _Observer(Generic[T]):
    def __init__(self, observe: Callable[[Observation], T], rows: ClientRows) -> None:
        self._observe, self._rows = observe, rows
        self.results: list[T] = []

    @on(UpdateReceived, order=_LAST)
    def observe(self, event: UpdateReceived) -> None:
        task = event.update.task
        seen = Observation(task.client, task.base, event.update.delta, self._rows[task.client])
        self.results.append(self._observe(seen))

    @on(ModelStepped, order=_LAST)
    def end(self, event: ModelStepped) -> None:
        raise _RoundOver


class TargetRun:
    def __init__(self, experiment: Experiment, checkpoint: Checkpoint, effort: Effort) -> None:
        self.experiment, self.host, self.effort = experiment, experiment.federation.host, effort
        self.examples = experiment.examples
        rows = {client: data.train.rows for client, data in experiment.clients.items()}
        # Rows that a method has rewritten are in no table, and are left out.
        self.training = {client: own[own < len(experiment.features)] for client, own in rows.items()}
        shares = {client: experiment.shares[client] for client in self.training}
        self.held_out = {client: np.concatenate([share.val, share.test]) for client, share in shares.items()}
        self.all_training = np.concatenate(list(self.training.values()))
        #: An attacker is given this data to work with. It is of the same kind, and nobody trained on it.
        self.all_held_out = np.concatenate(list(self.held_out.values()))
        # A server knows how the private tensors began, and no more of them.
        self._public = snapshot(self.host.own)
        saved = checkpoint.server_state()["own"]
        buffers = saved.get("buffers", {})
        records = {client: encode({"own": decode(record).get("own", {})}) for client, record in checkpoint.items()}
        first_buffers = {name: self._public[name] for name in buffers}
        self.first = RoundState(experiment.federation.stages[0].initial, first_buffers, 0, {}, {})
        self.last = RoundState(saved.get("model", {}), buffers, saved.get("stage", 0), saved.get("frozen", {}), records)

    def stream(self, purpose: str) -> np.random.Generator:
        return stream(self.experiment.config.seed, "leakage", purpose)

    def private_of_another(self, victim: int | None = None) -> Tensors:
        """Returns a curious client's own private tensors, which suit the last model better than untrained ones."""
        others = (decode(record)["own"] for client, record in sorted(self.last.records.items()) if client != victim)
        return next((own["private"] for own in others if "private" in own), {})

    def load(self, state: RoundState, model: Tensors) -> None:
        self.host.enter_stage(state.stage)
        self.host.load(self._public | state.frozen | state.buffers | model)

    def logits(self, state: RoundState, model: Tensors, rows: np.ndarray) -> torch.Tensor:
        self.load(state, model)
        return self.host.infer(self.examples(rows)).logits.double().nan_to_num()

    def run_round(
        self, name: str, state: RoundState, observe: Callable[[Observation], T], rows: ClientRows | None = None
    ) -> tuple[list[T], RoundState]:
        """Trains on the clients' data or on `rows`. Returns what `observe` made of each task, and the next state."""
        rows = rows or self.training
        with TemporaryDirectory() as ledgers:  # a probe is no part of the run, and spends nothing of its budget
            seed = stream_seed(self.experiment.config.seed, "leakage", name)
            experiment = self.experiment.with_values({"seed": seed, "outdir": ledgers})
            experiment.clients = {
                client: replace(data, train=self.examples(rows[client])) for client, data in experiment.clients.items()
            }
            sizes, observer = {client: len(own) for client, own in rows.items()}, _Observer(observe, rows)
            link = LocalCommunicator(InlineClients(experiment.make_client), dict(state.records), sizes)
            rounds = rounds_for(experiment.federation.methods, AsyncSettings(), 0)
            server = experiment.federation.make_server(link, [rounds, observer], list(sizes))
            server.model, server.buffers = state.model, state.buffers
            server.stage, server.frozen = state.stage, state.frozen
            with suppress(_RoundOver):
                link.run(server)
        return observer.results, replace(state, model=server.model, buffers=server.buffers)

    def simulate_sites(self, name: str, draw: Draw, observe: Callable[[Observation], T], tasks: int) -> list[T]:
        """Repeats the first round with rows from `draw` at each client, until so many tasks have been observed."""
        rng, results, rounds = self.stream(name), list[T](), count()

        def observe_while_wanted(seen: Observation) -> None:
            if len(results) < tasks:
                results.append(observe(seen))

        while len(results) < tasks:
            rows = {client: draw(rng) for client in self.training}
            self.run_round(f"{name} {next(rounds)}", self.first, observe_while_wanted, rows)
        return results


class NotApplicable(Exception):
    """An attack cannot be tried on this model or data. The message is the reason, as a clause."""


def ranking(question: str, party: Party, groups: Iterable[tuple[np.ndarray, np.ndarray]]) -> Measurement:
    """Computes ROC-AUC within groups of (scores, truths), so that a difference between groups counts for nothing."""
    wins = pairs = variance = 0.0
    cases = 0
    for scores, truths in groups:
        if both := (true := int(truths.sum())) * (len(truths) - true):
            wins += stats.rankdata(scores)[truths].sum() - true * (true + 1) / 2
            pairs, variance, cases = pairs + both, variance + both * (len(truths) + 1) / 12, cases + len(truths)
    if not pairs:
        raise NotApplicable("there are too few examples to compare")
    bound = min(1.0, 0.5 + stats.norm.ppf(0.95) * variance**0.5 / pairs)
    return Measurement(question, party, "ROC-AUC", float(wins / pairs), 0.5, float(bound), cases)


def guessing(question: str, party: Party, share: float, cases: int, chance: float) -> Measurement:
    bound = stats.binom.ppf(0.95, cases, chance) / cases
    return Measurement(question, party, "share right", float(share), float(chance), float(bound), cases)
