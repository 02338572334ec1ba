"""These methods draw clients by how long they took to answer. They join a run through federate.sampler."""

from dataclasses import dataclass

import numpy as np

from fedvul.core.events import on
from fedvul.core.fields import server_state
from fedvul.handlers.method import Method, register_method
from fedvul.handlers.protocol.events import SelectClients
from fedvul.workers.server import Server

BINS = 10


def response_times(server: Server, clients: list[int]) -> np.ndarray:
    """Returns each client's latest response time. A client that has not answered yet gets the average."""
    known = server.response_times
    average = sum(sorted(known.values())) / len(known) if known else 1.0
    return np.array([known.get(client, average) for client in clients])


@register_method("responsiveness_sampler")
class Responsiveness(Method):
    """Favours slow clients, by the root of their response time. Joins by federate.sampler responsiveness."""

    is_companion = True
    switches = {"federate.sampler": "responsiveness"}

    @on(SelectClients)
    def favour_the_slow(self, event: SelectClients) -> list[int]:
        weights = np.sqrt(response_times(event.server, event.idle) + 1e-12)
        return sorted(event.rng.choice(event.idle, event.count, replace=False, p=weights / weights.sum()).tolist())


@register_method("group_sampler")
@dataclass
class Group(Method):
    """Has clients of similar speed work at the same time. Joins by federate.sampler group."""

    line: list[int] = server_state(list)

    is_companion = True
    switches = {"federate.sampler": "group"}

    @on(SelectClients)
    def take_next_in_line(self, event: SelectClients) -> list[int]:
        idle, chosen = set(event.idle), set[int]()
        while len(chosen) < event.count:
            self.line = self.line or self.line_up(event.server, event.rng)
            if (client := self.line.pop(0)) in idle:
                chosen.add(client)
        return sorted(chosen)

    def line_up(self, server: Server, rng: np.random.Generator) -> list[int]:
        """Orders the clients in bins of response time, and shuffles each bin."""
        clients = rng.permutation(server.clients)  # so that ties fall at random
        by_speed = clients[np.argsort(response_times(server, clients.tolist()), kind="stable")]
        return [int(client) for group in np.array_split(by_speed, BINS) for client in rng.permutation(group)]
