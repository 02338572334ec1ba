"""A federation small enough to work out by hand: client i minimises (h_i / 2) |x - b_i|^2 by plain SGD."""

from dataclasses import dataclass, replace
from types import SimpleNamespace

import numpy as np
import torch

from fedvul.config.loading import load_config
from fedvul.core.events import on
from fedvul.data.features import Encoded, featurize
from fedvul.data.representations import Verbatim
from fedvul.handlers.algorithms.fedavg import DefaultAnswers
from fedvul.handlers.protocol import events
from fedvul.handlers.protocol.client_side import ClientRounds
from fedvul.handlers.protocol.messages import Update
from fedvul.models.base import Network, Output
from fedvul.models.batch import Examples
from fedvul.models.host import ModelHost, snapshot
from fedvul.models.tasks.problem import Problem, Verdict
from fedvul.runtime.simulation.clock import Clock
from fedvul.runtime.simulation.communicator import LocalCommunicator
from fedvul.runtime.simulation.pools import InlineClients
from fedvul.runtime.training import rounds_for
from fedvul.workers.client import Client, ClientData
from fedvul.workers.server import Server, StagePlan


class Point(Network):
    """Two tensors of one number each, and a running statistic that remembers the last client seen."""

    def __init__(self):
        super().__init__()
        self.x, self.y = torch.nn.Parameter(torch.zeros(1)), torch.nn.Parameter(torch.zeros(1))
        self.register_buffer("statistic", torch.zeros(1))

    def forward(self, batch):
        self.statistic.fill_(batch.targets[0] + 1)
        point = torch.cat([self.x, self.y]).expand(len(batch), 2)
        return Output(point, point)


@dataclass
class Quadratic(Problem):
    curvatures: torch.Tensor
    centres: torch.Tensor
    merits: list

    def loss(self, output, batch, census):
        return self.curvatures[batch.labels] / 2 * (output.logits - self.centres[batch.labels]).square().sum(1)

    def judge(self, counts):
        return Verdict(self.merits.pop(0) if self.merits else None, {}, None)


class Log:
    def __init__(self):
        self.models, self.updates, self.records = [], [], []

    @on(events.RoundStarted)
    def open(self, event):
        self.updates.append([])

    @on(events.UpdateReceived)
    def update(self, event):
        self.updates[-1].append(event.update)

    @on(events.RoundFinished)
    def close(self, event):
        self.models.append(xy(event.server.model))
        self.records.append(event.record)


def xy(tensors):
    """NaN stands for a tensor that is not there, such as a private one on the server."""
    return np.array([tensors[name].item() if name in tensors else np.nan for name in "xy"])


def federate(
    centres,
    overrides=(),
    *,
    sizes=None,
    curvatures=None,
    merits=(),
    plugins=(),
    communicator=LocalCommunicator,
    network=Point,
):
    """A client's quadratic loss is centred on its (x, y), or on (c, -2 c). One step a round unless told otherwise."""
    count = len(centres)
    sizes = sizes or [1] * count
    recipe = {"train.optimizer.type": "SGD", "train.optimizer.lr": 0.5, "train.optimizer.weight_decay": 0}
    config = load_config(recipe | {"federate.total_round_num": 1, "dataloader.batch_size": 1000}, dict(overrides))
    problem = Quadratic(
        torch.tensor(curvatures or [1.0] * count),
        torch.tensor([c if isinstance(c, tuple) else (c, -2 * c) for c in centres]).float(),
        [*merits],
    )
    owners = np.repeat(np.arange(count), sizes)
    encoder = SimpleNamespace(encode=lambda texts: [Encoded([[0]])] * len(texts))
    features, host = featurize([""] * len(owners), Verbatim(), encoder), ModelHost(network(), torch.device("cpu"))
    private = {name for method in config.make_methods() for name in method.private_names(host)}
    start = snapshot(host.trainable | host.buffers)

    def shared(tensors):
        return {name: start[name] for name in tensors if name not in private}

    def make_client(address, link):
        own = config.for_client(address)
        rows = (np.flatnonzero(owners == who) for who in (address - 1, -1))
        data = ClientData(*(Examples(features, owners, part, {"partner": np.full(len(owners), -1)}) for part in rows))
        parts = {"settings": own.section("train"), "problem": problem, "host": host, "data": data}
        methods = [*own.make_methods(), *(plugin() for plugin in plugins)]
        parts["initial_private"] = [{name: start[name] for name in sorted(private)}]
        return Client(address, link, [ClientRounds()], methods, seed=config["seed"], **parts)

    log = Log()
    log.rounds = rounds_for(config.make_methods(), config.section("asyn"), 1)
    log.client_records, speeds = {}, {n: config.for_client(n).section("clock") for n in range(1, count + 1)}
    clock = Clock(speeds, config["seed"]) if config["clock.use"] else None
    link = communicator(InlineClients(make_client), log.client_records, dict(enumerate(sizes, 1)), None, clock)
    log.server = Server(
        link,
        [DefaultAnswers(), log.rounds, log, *filter(None, [clock])],
        [*config.make_methods(), *(plugin() for plugin in plugins)],
        seed=config["seed"],
        settings=config.section("federate"),
        problem=problem,
        clients=range(1, count + 1),
        stages=[StagePlan("all", config["federate.total_round_num"], shared(host.trainable))],
        buffers=shared(host.buffers),
    )
    link.run(log.server)
    assert log.rounds.finished
    log.x = [model[0] for model in log.models]
    log.make_client = make_client
    log.method = log.server.methods[0]
    return log


def tampering(change, victim=2):
    """A communicator that replaces one client's update by whatever `change` makes of it."""

    class Tampering(LocalCommunicator):
        def send(self, message):
            hit = isinstance(message.payload, Update) and victim in (message.sender, None)
            for sent in change(message) if hit else [message]:
                super().send(sent)

    return Tampering


def with_update(message, **fields):
    return replace(message, payload=replace(message.payload, **fields))
