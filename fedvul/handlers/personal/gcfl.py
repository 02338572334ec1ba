import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from fedvul.core import tensors
from fedvul.core.errors import InputError
from fedvul.core.events import on
from fedvul.core.fields import option, scratch, section, server_state
from fedvul.core.progress import log
from fedvul.core.tensors import Tensors
from fedvul.handlers.method import Needs, register_method
from fedvul.handlers.personal.base import Personal
from fedvul.handlers.protocol import events
from fedvul.workers.server import FederationSettings


def warping_distance(one: Sequence[float], other: Sequence[float]) -> float:
    """Returns the dynamic time warping distance: the Euclidean one under the best alignment that keeps the order."""
    cost = np.full((len(one) + 1, len(other) + 1), np.inf)
    cost[0, 0] = 0
    for i, j in np.ndindex(len(one), len(other)):
        cost[i + 1, j + 1] = (one[i] - other[j]) ** 2 + min(cost[i, j], cost[i, j + 1], cost[i + 1, j])
    return math.sqrt(cost[-1, -1])


def minimum_cut(series: dict[int, Sequence[float]]) -> list[list[int]]:
    """Returns the two groups of clients with the least similarity between them."""
    import networkx

    distances = {pair: warping_distance(*(series[client] for client in pair)) for pair in combinations(series, 2)}
    graph, farthest = networkx.Graph(), max(distances.values())
    graph.add_weighted_edges_from((*pair, farthest - distance) for pair, distance in distances.items())
    return sorted(map(sorted, networkx.stoer_wagner(graph)[1]))


@register_method("gcflplus")
@dataclass
class GcflPlus(Personal):
    """Splits clients whose updates cancel out into clusters, each with its own model (Xie et al., 2021)."""

    EPS_1: float = option(0.05, "A cluster splits when the norm of its mean update is below this,", at_least=0)
    EPS_2: float = option(0.1, "and the norm of some member's update is above this.", at_least=0)
    seq_length: int = option(5, "Clients are compared by the norms of so many latest updates.", at_least=1)
    standardize: bool = option(False, "Divide each client's norms by their deviation first.")
    warmup_rounds: int = option(20, "Rounds at the start in which no cluster splits.", at_least=0)
    federate: FederationSettings = section("federate")
    clusters: list[list[int]] = server_state(list)
    models: list[Tensors] = server_state(list)
    norms: dict[int, list[float]] = server_state(dict)
    #: The log shows these: what each cluster's last round gave to compare with EPS_1 and EPS_2.
    measured: list[tuple[float, float]] = scratch(list)

    needs = {Needs.SYNCHRONOUS_ROUNDS, Needs.INDIVIDUAL_UPDATES, Needs.PLAIN_STEP, Needs.PLAIN_MEAN, Needs.LOCAL_STEPS}

    def __post_init__(self) -> None:
        if self.federate.sample_client_rate < 1 or 0 < self.federate.sample_client_num < self.federate.client_num:
            raise InputError(
                f"{self.label} compares all clients in every round. Drop federate.sample_client_rate and "
                "federate.sample_client_num."
            )

    @on(events.RoundStarted)
    def start_as_one(self, event: events.RoundStarted) -> None:
        if not self.clusters:
            self.clusters, self.models = [list(event.server.roster)], [event.server.model]
            if (first := max(self.warmup_rounds + 1, self.seq_length)) > self.federate.total_round_num:
                log.warning(
                    "gcflplus can first split in round %d, so this run is FedAvg. Raise federate.total_round_num, or "
                    "lower gcflplus.warmup_rounds and gcflplus.seq_length.",
                    first,
                )

    @on(events.SelectClients)
    def select_all(self, event: events.SelectClients) -> list[int]:
        return event.idle

    @on(events.Dispatch)
    def send_cluster_model(self, event: events.Dispatch) -> Tensors:
        return self._model_of(event.client)

    @on(events.ModelToValidate)
    def validate_cluster_model(self, event: events.ModelToValidate) -> Tensors:
        return event.model | self._model_of(event.client)

    @on(events.Aggregate)
    def average_each_cluster(self, event: events.Aggregate) -> Tensors:
        server, was_one = event.server, len(self.clusters) == 1
        for update in event.updates:
            history = self.norms.get(update.task.client, [])
            self.norms[update.task.client] = [*history, tensors.norm(update.delta)][-self.seq_length :]
        before, self.clusters, self.models, self.measured = zip(self.clusters, self.models, strict=True), [], [], []
        for members, model in before:
            updates = [update for update in event.updates if update.task.client in members]
            for group in self._divide(members, updates, server.round):
                own = [(update.delta, update.weight) for update in updates if update.task.client in group]
                self.clusters.append(group)
                self.models.append(tensors.add(model, tensors.mean(own)) if own else model)
        if was_one:
            return event.mean_delta()
        sizes = (sum(server.members[c].samples for c in group if c in server.members) for group in self.clusters)
        return tensors.subtract(tensors.mean(zip(self.models, sizes, strict=True)), server.model)

    @on(events.ModelStepped)
    def log_clusters(self, event: events.ModelStepped) -> None:
        event.record.update(clusters=self.clusters, cluster_update_norms=self.measured)

    def alternatives(self) -> list[Tensors]:
        return self.models if len(self.models) > 1 else []

    def _model_of(self, client: int) -> Tensors:
        """Returns the model of the client's cluster. A site that was added later joins the first cluster."""
        if not any(client in members for members in self.clusters):
            self.clusters[0] = sorted([*self.clusters[0], client])
        return next(model for members, model in zip(self.clusters, self.models, strict=True) if client in members)

    def _divide(self, members: list[int], updates: list[events.Contribution], round: int) -> list[list[int]]:
        if not updates:
            return [members]
        mean = tensors.norm(tensors.mean((update.delta, update.weight) for update in updates))
        largest = max(self.norms[update.task.client][-1] for update in updates)
        self.measured.append((mean, largest))
        known = all(len(self.norms.get(client, ())) == self.seq_length for client in members)
        complete = known and {update.task.client for update in updates} == set(members)
        cancels_out = mean < self.EPS_1 and largest > self.EPS_2
        if not (complete and cancels_out and len(members) > 2 and round > self.warmup_rounds):
            return [members]
        series = {client: np.array(self.norms.pop(client)) for client in members}
        # A constant series has no deviation to be divided by.
        return minimum_cut({c: list(s / (s.std() or 1) if self.standardize else s) for c, s in series.items()})
