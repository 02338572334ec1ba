"""The server of a deployment. It has no data: all that it knows of results are the sites' counts."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from typing import Any

import torch

from fedvul.config.resolved import Config
from fedvul.core.errors import InputError
from fedvul.core.progress import log
from fedvul.core.storage import replacing
from fedvul.handlers.protocol.closing import Closing
from fedvul.handlers.protocol.messages import Outcome
from fedvul.models.tasks.assessment import fairness
from fedvul.models.tasks.problem import add_counts
from fedvul.results.run_folder import RunFolder
from fedvul.runtime import machine
from fedvul.runtime.deployment.grpc.admission import Door
from fedvul.runtime.deployment.grpc.communicator import GrpcCommunicator
from fedvul.runtime.deployment.grpc.endpoint import Endpoint
from fedvul.runtime.deployment.grpc.handover import Handover
from fedvul.runtime.deployment.grpc.listener import Listener
from fedvul.runtime.display import announce_model
from fedvul.runtime.export import Export, chosen_round, costs, write_summary
from fedvul.runtime.federation import Federation
from fedvul.runtime.identity import message_limit, terms_of
from fedvul.runtime.training import Training
from fedvul.workers.server import Server


def serve(config: Config, folder: RunFolder) -> dict[str, Any]:
    endpoint = Endpoint.of(config.section("distribute"))
    if not (endpoint.kit.roster() if endpoint.kit else config["federate.client_num"]):
        raise InputError("The server has no sites to wait for. Give a --kit that lists some, or federate.client_num.")
    if config["federate.unseen_clients_rate"]:
        raise InputError("federate.unseen_clients_rate is for simulations. Leave it at 0.")
    federation = Federation(config, config.chosen("data.task").agreed_classes(), torch.device("cpu"))
    training = Training(federation, folder, {}, {})
    announce_model(federation)
    with (
        machine.torch_settings(federation.threads_alone),
        listening(federation, training, endpoint, folder) as deployment,
    ):
        server, outcome = deployment.run()
    return _conclude(federation, server, outcome, deployment.handover, folder)


class Deployment:
    def __init__(self, training: Training, listener: Listener, door: Door, handover: Handover, patience: float) -> None:
        self.port, self.handover = listener.port, handover
        self.communicator = GrpcCommunicator(listener, door, training.checkpoint, patience)
        self._training, self._door = training, door

    def run(self) -> tuple[Server, Outcome]:
        """Every round, and then the hand-over of the chosen model."""
        link, rounds, roster = self.communicator, self._training.rounds, self._door.roster()
        closing = Closing(self.handover)
        with self._training.server(link, list(roster), [link, closing], None) as server:
            server.names = roster
            rounds.finished = bool(self.handover.trainers()) and rounds.is_over(server)
            link.run(server, until=lambda: rounds.finished)
        if not self.handover.trainers():
            members = server.members.items()
            self.handover.begin({site: (own.samples, own.facts.get("synthetic") is True) for site, own in members})
        samples, synthetic = zip(*self.handover.trainers().values(), strict=True)
        outcome = Outcome(rounds.best, server.model_sha256(server.model), sum(samples), any(synthetic))
        closing.begin(server, outcome)
        link.run(server, until=lambda: not closing.awaited)
        return server, outcome


@contextmanager
def listening(
    federation: Federation, training: Training, endpoint: Endpoint, folder: RunFolder
) -> Iterator[Deployment]:
    door = Door(endpoint.kit, federation.settings.client_num, terms_of(federation), folder.deployment)
    listener, finished = Listener(endpoint, door, message_limit(federation), folder.path), False
    try:
        kind = "mutual TLS" if endpoint.kit else "plaintext"
        log.info(
            "Listening on %s, port %d, with %s, for %d sites.", endpoint.host, listener.port, kind, len(door.roster())
        )
        yield Deployment(training, listener, door, Handover(folder.checkpoint), endpoint.settings.patience)
        finished = True
    finally:
        listener.close(finished)


def _conclude(
    federation: Federation, server: Server, outcome: Outcome, handover: Handover, folder: RunFolder
) -> dict[str, Any]:
    problem, best = federation.problem, outcome.best
    threshold = None if federation.personal else best.threshold  # else each site has counted at its own
    counts, trainers = reduce(add_counts, handover.values(), problem.blank_tally()), handover.trainers()
    size, test = problem.examples_in(counts), problem.counted_figures(counts, threshold)
    baselines = {title: {name: row[name] for name in test} for title, row in problem.counted_baselines(counts).items()}
    data = {"format": "", "synthetic": outcome.synthetic, "train": outcome.train_samples, "test": size}
    if not federation.personal:  # else nobody has validated the server's model
        with replacing(folder.model) as side:
            Export(federation, server, best, side).describe(data, test, baselines)
    sites: list[dict[str, Any]] = [
        {
            "client": site,
            "name": server.name_of(site),
            "unseen": False,
            "train_samples": trainers.get(site, (0,))[0],
            "test_samples": problem.examples_in(own),
            "test": problem.counted_figures(own, threshold),
        }
        for site, own in handover.items()
        if own
    ]
    spread = fairness([site["test"] for site in sites], [site["test_samples"] for site in sites]) if sites else {}
    results = chosen_round(best, outcome.model_sha256)
    results |= {"test": test, "baselines": baselines, "per_cwe": {}, "pairs": None}
    results |= {"fairness": spread, "unseen": None, "clients": sites, "data_sha256": None, "data": data}
    if federation.personal:
        results |= {"threshold": None, "val": None, "own_models": "pooled"}
    return write_summary(federation, results | costs(folder.history()), folder)
