"""A federation with its data, dealt to clients."""

import hashlib
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch

from fedvul.config.resolved import Config
from fedvul.core import tensors
from fedvul.core.errors import InputError
from fedvul.core.messages import SERVER, Communicator
from fedvul.core.tensors import size_in_bytes
from fedvul.data.audit import quick_warnings
from fedvul.data.features import Features, featurize, representation_for
from fedvul.data.items import DataSet, ItemFeatures, ItemTable
from fedvul.data.partitions import Share, partition
from fedvul.data.samples import SPLITS
from fedvul.detector import Detector
from fedvul.federation import Federation, data_set_of
from fedvul.intake import held_out, known_flaws, load_labelled, number_of, with_layouts
from fedvul.learner import Learner
from fedvul.models.base import Output
from fedvul.problems.assessment import Assessment, CountedAssessment
from fedvul.problems.detection import LEFT_OUT
from fedvul.runtime import machine
from fedvul.trainer.examples import Examples
from fedvul.workers.client import Client, ClientData


class Experiment(Federation):
    def __init__(self, config: Config, device: torch.device) -> None:
        data_set = data_set_of(config)
        self.samples, classes = load_labelled(config)
        if not len(self.samples.rows_of("test")):
            raise InputError("The test split is empty. Give more data, or a larger test share in data.splits.")
        #: Every client's rows, by its number, whether or not it takes part.
        self.shares: dict[int, Share] = {}
        self.unseen: set[int] = set()
        config = self._deal(config)
        self._flaws = known_flaws(config, self.samples) if config["lines.head"] else {}
        self.features: Features | ItemFeatures
        if data_set and isinstance(self.samples, ItemTable):
            shares = {number_of(config, client): share for client, share in self.shares.items()}
            config = with_layouts(config, data_set, self.samples, shares)
            super().__init__(config, config.chosen("data.task").agreed_classes(), device)
            self.features = self.learner.item_features(
                self._held_inputs(data_set, self.samples), self.samples.positions
            )
            self.labels = self.samples.items.labels[self.samples.positions]
        else:
            super().__init__(config, classes, device)
            self.features = self.detector.features(self.samples)
            self.labels = self.detector.problem.labels(self.samples)
        for client in self.config.clients:  # now, so that a misfit is refused at once and forked workers share them
            self.learner_of(client)
        self.clients = {client: self.data_of(share, client) for client, share in self._participants().items()}

    @property
    def isolated(self) -> bool:
        return any(method.isolates_clients for method in self.methods)

    @property
    def tasks_a_round(self) -> int:
        return len(self.clients) if self.isolated else self.settings.clients_a_round(len(self.clients))

    @cached_property
    def data_sha256(self) -> str:
        """Of the texts, labels and splits."""
        inputs = self.samples.items.sha256 if isinstance(self.samples, ItemTable) else self.samples.code_sha256
        digest = hashlib.sha256(inputs.encode() + self.labels.tobytes())
        for split in SPLITS:
            digest.update(self.samples.rows_of(split).tobytes() + b"|")
        return digest.hexdigest()

    @cached_property
    def audit_warnings(self) -> list[str] | None:
        """None for data that is not source code, which is not audited."""
        if isinstance(self.samples, ItemTable):
            return None
        return quick_warnings(self.samples, list(self.shares.values()), self.config["data.representation"])

    def data_fingerprints(self) -> dict[str, str]:
        rows = (getattr(share, split) for share in self.shares.values() for split in SPLITS)
        dealt = tensors.sha256({"rows": torch.from_numpy(part.astype(np.int64))} for part in rows)
        return {"data": self.data_sha256, "partition": dealt}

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

    def make_client(self, address: int, communicator: Communicator) -> Client:
        """Also one that is held out."""
        data = self.clients.get(address) or self.data_of(self.shares[address], address)
        return self.client_with(data, address, communicator)

    def data_of(self, share: Share, address: int) -> ClientData:
        """Labelled by this client's task, less the rows that it leaves out."""
        labels, rows, learner = self.labels, [share.train, share.val], self.learner_of(address)
        if isinstance(learner, Detector) and self.has_own_task(address):
            labels = learner.problem.labels(self.samples)
            rows = [part[labels[part] != LEFT_OUT] for part in rows]
        train, val = (Examples(self.features, labels, part) for part in rows)
        number = number_of(self.config, address)
        for method in self.methods:
            train = method.training_data(number, train, len(learner.classes), partial(self._rewritten, learner))
        return ClientData(train, val, {row: self._flaws[row] for row in self._flaws.keys() & train.rows.tolist()})

    def assess(self, rows: np.ndarray, address: int = SERVER) -> Assessment | CountedAssessment:
        """Exact results on `rows`, of the weights that the host of this client, or of the server, now holds."""
        learner, problem = self.learner_of(address), self.problem_for(address)
        if isinstance(learner, Detector):
            return replace(learner.assess(self.samples, self.features, rows), problem=problem)
        data = Examples(self.features, self.labels, rows)
        output = learner.host.infer(data) if len(rows) else Output(torch.empty(0, 1), torch.empty(0, 1))
        return CountedAssessment(problem, data, output, self.samples.column("id"))

    def _rewritten(self, learner: Learner, rows: np.ndarray, change: Callable[[str], str]) -> Features:
        representation = representation_for(self.samples, learner.representation)
        return featurize(map(change, self.samples.take(rows).codes()), representation, learner.encoder)

    def _held_inputs(self, data_set: DataSet, table: ItemTable) -> Any:
        holders = np.zeros(len(table.items.labels), int)
        for client, share in self.shares.items():
            holders[table.positions[share.rows]] = number_of(self.config, client)
        return data_set.as_held(table.items, holders, any(method.pools_data for method in self.methods))

    def _deal(self, config: Config) -> Config:
        """Fills `shares` and `unseen`, and returns the config with the number of clients settled."""
        shares = partition(self.samples, config.section("data"), config["federate.client_num"], config["seed"])
        self.shares = dict(enumerate(shares, start=1))
        self.unseen = held_out(config, len(shares))
        return config.with_values({"federate.client_num": len(shares)})

    def _participants(self) -> dict[int, Share]:
        seen = {client: share for client, share in self.shares.items() if client not in self.unseen}
        if not any(method.pools_data for method in self.methods):
            return seen
        pooled = (np.sort(np.concatenate([getattr(share, split) for share in seen.values()])) for split in SPLITS)
        return {1: Share("pooled", *pooled)}
