"""A config becomes data, clients, a model and workers. Nothing below this module sees a config."""

import hashlib
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch

from fedvul.config.resolved import Config
from fedvul.core.errors import InputError
from fedvul.core.messages import Communicator
from fedvul.core.streams import stream
from fedvul.core.tensors import Tensors, size_in_bytes
from fedvul.data.loading import load_samples
from fedvul.data.partitions import Share, make_splitter, partition
from fedvul.data.samples import SPLITS, Samples
from fedvul.detector import Detector
from fedvul.handlers.fedavg import DefaultAnswers
from fedvul.handlers.method import METHODS, Method, check_composition
from fedvul.handlers.protocol.client_side import ClientRounds
from fedvul.models.base import Stage
from fedvul.problems.detection import LEFT_OUT
from fedvul.runtime import machine
from fedvul.trainer.examples import Examples
from fedvul.trainer.host import snapshot
from fedvul.workers.client import Client, ClientData
from fedvul.workers.server import FederationSettings, Server, StagePlan


def check(config: Config) -> None:
    """Refuses what makes no sense, before any data is read or any model fetched."""
    scheme = config.chosen("peft.method")
    model, representation = config.chosen("model.type"), config.chosen("data.representation")
    model.check(scheme)
    if model.reads != representation.form:
        raise InputError(
            f"model.type {model.name} reads a {model.reads}, and data.representation {representation.name} is a "
            f"{representation.form}. Change one of them."
        )
    if config["federate.total_round_num"] < len(model.stages):
        raise InputError(f"model.type {model.name} has {len(model.stages)} stages. Raise federate.total_round_num.")
    for name in config["federate.method"]:
        if METHODS.get(name).is_companion:
            raise InputError(f"federate.method {name} is not listed by hand: it joins with its model or PEFT scheme.")
    config.chosen("data.task")
    make_splitter(config.section("data"))
    check_composition(build_methods(config))
    for own in (config, *map(config.for_client, config.clients)):
        scheme.check_client(own.chosen("peft.method"))
        if own["train.optimizer.momentum"] and own["train.optimizer.type"] != "SGD":
            raise InputError("train.optimizer.momentum needs train.optimizer.type SGD; Adam takes betas.")
    if config.clients and any(method.pools_data for method in build_methods(config)):
        raise InputError("federate.method global has no separate clients. Drop --client_cfg.")


def build_methods(config: Config) -> list[Method]:
    """New instances, for one worker."""
    names = (*config["federate.method"], *config.chosen("model.type").companions())
    if not any(METHODS.get(name).is_baseline for name in names):  # a baseline aggregates nothing
        names += config.chosen("peft.method").companions()
    return [config.plugin(METHODS, name) for name in names]


class Experiment:
    def __init__(self, config: Config, device: torch.device) -> None:
        self.settings: FederationSettings = config.section("federate")
        self.methods = build_methods(config)
        self.samples, classes = _labelled_samples(config)
        shares = partition(self.samples, config.section("data"), self.settings.client_num, config["seed"])
        #: Every client's rows, by its number, whether or not it takes part.
        self.shares = dict(enumerate(shares, start=1))
        self.unseen = self._hold_out(config)
        self.detector = Detector(config, classes, device)
        self.config = self.detector.config.with_values({"federate.client_num": len(shares)})
        self.host, self.problem = self.detector.host, self.detector.problem
        self.features = self.detector.features(self.samples)
        self.labels = self.problem.labels(self.samples)
        self.clients = {
            client: ClientData(*(Examples(self.features, self.labels, rows) for rows in (share.train, share.val)))
            for client, share in self._participants().items()
        }
        self._stages: list[StagePlan] = []
        self._private: list[Tensors] = []
        self._plan_stages(config.chosen("model.type").stages)

    @property
    def isolated(self) -> bool:
        return any(method.isolates_clients for method in self.methods)

    @property
    def tasks_a_round(self) -> int:
        return len(self.clients) if self.isolated else self.settings.clients_a_round(len(self.clients))

    @cached_property
    def data_sha256(self) -> str:
        """Of the texts, labels and splits."""
        digest = hashlib.sha256(self.samples.code_sha256.encode() + self.labels.tobytes())
        for split in SPLITS:
            digest.update(self.samples.rows_of(split).tobytes() + b"|")
        return digest.hexdigest()

    def parallelism(self) -> machine.Parallelism:
        longest = int(self.features.lengths.max())
        activations = self.config["dataloader.batch_size"] * self.host.network.training_bytes(longest)
        # Weights, gradients, two moments, and a task's base and update with their encoded copies.
        most = machine.processes_that_fit(activations + 8 * size_in_bytes(self.host.trainable))  # type: ignore[arg-type]
        return machine.plan_parallelism(
            self.tasks_a_round,
            machine.usable_cores(),
            most if machine.can_fork(self.host.device) else 1,
            self.settings.process_num,
            self.settings.threads_per_client or int(self.host.network.is_light),
        )

    def make_server(self, communicator: Communicator, protocol: Sequence[Any]) -> Server:
        """Call it before any client trains: the host still holds the initial model then."""
        return Server(
            communicator,
            [DefaultAnswers(), *protocol],
            self.methods,
            seed=self.config["seed"],
            settings=self.settings,
            problem=self.problem,
            clients=list(self.clients),
            stages=self._stages,
            buffers=self._initial(self.host.buffers, private=False),
        )

    def make_client(self, address: int, communicator: Communicator) -> Client:
        config = self.config.for_client(address)
        return Client(
            address,
            communicator,
            [ClientRounds()],
            build_methods(config),
            seed=config["seed"],
            settings=config.section("train"),
            problem=self.problem,
            host=self.host,
            data=self.clients[address],
            initial_private=self._private,
        )

    def _plan_stages(self, stages: Sequence[Stage]) -> None:
        rounds, share, last = self.settings.total_round_num, 0.0, 0
        for index, stage in enumerate(stages):
            share += stage.share / sum(other.share for other in stages)
            last = min(max(last + 1, round(share * rounds)), rounds - (len(stages) - 1 - index))  # a round or more each
            self.host.enter_stage(index)
            self._stages.append(StagePlan(stage.name, last, self._initial(self.host.trainable, private=False)))
            self._private.append(self._initial(self.host.trainable | self.host.buffers, private=True))
        self.host.enter_stage(0)

    def _initial(self, tensors: dict[str, Any], private: bool) -> Tensors:
        kept = {name for name in tensors if any(method.keeps_private(name) for method in self.methods)}
        return snapshot({name: tensor for name, tensor in tensors.items() if (name in kept) == private})

    def _hold_out(self, config: Config) -> set[int]:
        count, rate = len(self.shares), self.settings.unseen_clients_rate
        if absent := config.clients.keys() - self.shares.keys():
            raise InputError(f"There are settings for client_{min(absent)}, but the clients are 1 to {count}.")
        unseen = max(1, round(rate * count)) if rate else 0
        if count - unseen < max(1, self.settings.sample_client_num):
            raise InputError(
                f"Only {count - unseen} of {count} clients can train, which is too few. Lower "
                "federate.sample_client_num or federate.unseen_clients_rate."
            )
        return set(stream(config["seed"], "unseen").choice(list(self.shares), unseen, replace=False).tolist())

    def _participants(self) -> dict[int, Share]:
        seen = {client: share for client, share in self.shares.items() if client not in self.unseen}
        if not any(method.pools_data for method in self.methods):
            return seen
        pooled = (np.sort(np.concatenate([getattr(share, split) for share in seen.values()])) for split in SPLITS)
        return {1: Share("pooled", *pooled)}


def _labelled_samples(config: Config) -> tuple[Samples, tuple[str, ...]]:
    reader = None if config["data.type"] == "auto" else config.chosen("data.type")
    samples = load_samples(config.section("data"), config["seed"], reader)
    task = config.chosen("data.task")
    task.classes = task.find_classes(samples)
    samples = samples.where(task.labels(samples) != LEFT_OUT)
    if not len(samples.rows_of("test")):
        raise InputError("The test split is empty. Give more data, or a larger test share in data.splits.")
    return samples, task.classes
