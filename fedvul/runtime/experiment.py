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
from fedvul.core.progress import log
from fedvul.core.streams import stream
from fedvul.core.tensors import size_in_bytes
from fedvul.data.audit import quick_warnings
from fedvul.data.features import Features, featurize, representation_for
from fedvul.data.items import DataSet, ItemFeatures, ItemTable, load_items
from fedvul.data.loading import load_samples
from fedvul.data.partitions import Share, partition
from fedvul.data.samples import SPLITS, Samples
from fedvul.models.base import Output
from fedvul.models.batch import Examples
from fedvul.models.learner import Learner
from fedvul.models.lines.head import Flaws, training_flaws
from fedvul.models.tasks.assessment import Assessment, CountedAssessment
from fedvul.models.tasks.detection import LEFT_OUT
from fedvul.runtime import machine
from fedvul.runtime.federation import Federation, build_methods, data_set_of
from fedvul.scan.detector import Detector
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


def load_labelled(config: Config) -> tuple[Samples, tuple[str, ...]]:
    """The rows that the task has a label for, and its classes. Those of a data set are left to `with_layouts`."""
    settings, seed = config.section("data"), config["seed"]
    if data_set := data_set_of(config):
        return load_items(data_set, settings, seed, config["federate.client_num"]), ()
    samples = load_samples(settings, seed, None if config["data.type"] == "auto" else config.chosen("data.type"))
    task = config.chosen("data.task")
    task.classes = task.find_classes(samples)
    return samples.where(task.labels(samples) != LEFT_OUT), task.classes


def held_out(config: Config, count: int) -> set[int]:
    """Of `count` clients, those that are only tested."""
    clients, rate = range(1, count + 1), config["federate.unseen_clients_rate"]
    if absent := config.clients.keys() - clients:
        raise InputError(f"There are settings for client_{min(absent)}, but the clients are 1 to {count}.")
    unseen = max(1, round(rate * count)) if rate else 0
    if count - unseen < max(1, config["federate.sample_client_num"]):
        raise InputError(
            f"Only {count - unseen} of {count} clients can train, which is too few. Lower "
            "federate.sample_client_num or federate.unseen_clients_rate."
        )
    return set(stream(config["seed"], "unseen").choice(list(clients), unseen, replace=False).tolist())


def number_of(config: Config, client: int) -> int:
    """A site that holds one share of a simulated partition is that share's client."""
    return max(0, config["distribute.data_idx"]) or client


def known_flaws(config: Config, samples: Samples) -> dict[int, Flaws]:
    flaws = {} if isinstance(samples, ItemTable) else training_flaws(samples, config["lines.bits"])
    if not (flaws or config["distribute.role"]):  # a site that has none still gets what the others learn
        raise InputError("lines.head: no training function has flaw lines. Give a flaw_lines column, or unset the key.")
    log.info("Line head: %s training functions have flaw lines.", f"{len(flaws):,}")
    return flaws


def with_layouts(config: Config, data_set: DataSet, table: ItemTable, shares: dict[int, Share]) -> Config:
    """The first client's layout is the federation's, and any other client's goes into its own section."""
    layouts = {}
    for client, share in shares.items():
        given, (shape, outputs) = config.for_client(client), data_set.layout(table.items, table.positions[share.rows])
        asked = given["model.out_channels"] or outputs  # spare classes do no harm, but a number has one output
        if given["model.input_shape"] not in ((), shape) or asked < outputs or asked > outputs == 1:
            raise InputError(
                f"The data of client {client} needs model.input_shape {list(shape)} and model.out_channels {outputs}. "
                "Unset both."
            )
        layouts[client] = {"model.input_shape": shape, "model.out_channels": asked}
    first = layouts[min(layouts)]
    common = first if 1 in layouts else {key: config[key] or own for key, own in first.items()}  # at another's site
    others = {client: {**config.clients.get(client, {}), **own} for client, own in layouts.items() if own != common}
    if others and any(method.pools_data for method in build_methods(config)):
        raise InputError("federate.method global cannot pool clients whose data differ in layout. Use local.")
    return replace(config.with_values({**table.items.settled, **common}), clients={**config.clients, **others})
