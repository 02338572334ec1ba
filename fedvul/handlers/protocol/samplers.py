"""These methods draw clients by how long they took to answer. They join a run through federate.sampler."""

import math
from dataclasses import dataclass

import numpy as np

from fedvul.core.events import on
from fedvul.core.fields import server_state
from fedvul.handlers.algorithms.fedavg import drawn_uniformly
from fedvul.handlers.method import Method, register_method
from fedvul.handlers.protocol.events import SelectClients
from fedvul.handlers.protocol.membership import is_among
from fedvul.workers.server import Server

BINS = 10
#: A sampler looks at no more than about so many clients for each one that it draws.
MOST_LOOKS = 256


def response_times(server: Server, clients: list[int]) -> np.ndarray:
    """Returns each client's latest response time. A client that has not answered yet gets the average."""
    known = server.response_times
    average = _average(known)
    return np.array([known.get(client, average) for client in clients])


def _average(seconds: dict[int, float]) -> float:
    return sum(sorted(seconds.values())) / len(seconds) if seconds else 1.0


@register_method("responsiveness_sampler")
@dataclass
class Responsiveness(Method):
    """Favours slow clients, by the root of their response time. Joins by federate.sampler responsiveness."""

    #: These are the average and the longest response time, and the draws for which they will still serve.
    survey: tuple[float, float, int] | None = server_state()

    is_companion = True
    switches = {"federate.sampler": "responsiveness"}

    @on(SelectClients)
    def favour_the_slow(self, event: SelectClients) -> list[int]:
        if len(event.server.clients) > MOST_LOOKS * event.count:
            return self.few_of_many(event)
        weights = np.sqrt(response_times(event.server, event.idle) + 1e-12)
        return sorted(event.rng.choice(event.idle, event.count, replace=False, p=weights / weights.sum()).tolist())

    def few_of_many(self, event: SelectClients) -> list[int]:
        """Draws by rejection, which needs the weights of only the clients that it tries."""
        known, chosen = event.server.response_times, set[int]()
        average, longest, draws = self.survey or (0, 0, 0)
        if draws <= 0:
            average, longest, draws = _average(known), max(known.values(), default=1.0), len(known) // MOST_LOOKS
        self.survey = (average, longest, draws - event.count)
        while len(chosen) < event.count < len(event.idle):
            client = event.idle[event.rng.integers(len(event.idle))]
            # No client's chance is below 1 / MOST_LOOKS, or one that once took very long would slow every draw.
            chance = math.sqrt((known.get(client, average) + 1e-12) / (longest + 1e-12))
            if event.rng.random() < max(chance, 1 / MOST_LOOKS):
                chosen.add(client)
        return sorted(chosen or event.idle)


@register_method("group_sampler")
@dataclass
class Group(Method):
    """Has clients of similar speed work at the same time. Joins by federate.sampler group."""

    line: list[int] = server_state(list)

    is_companion = True
    switches = {"federate.sampler": "group"}

    @on(SelectClients)
    def take_next_in_line(self, event: SelectClients) -> list[int]:
        if len(event.server.clients) > MOST_LOOKS * len(event.idle):  # Nearly all are at work, whatever their group.
            return drawn_uniformly(event)
        chosen = set[int]()
        while len(chosen) < event.count:
            self.line = self.line or self.line_up(event.server, event.rng)
            if is_among(event.idle, client := self.line.pop(0)):
                chosen.add(client)
        return sorted(chosen)

    def line_up(self, server: Server, rng: np.random.Generator) -> list[int]:
        """Orders the clients in bins of response time, and shuffles each bin."""
        clients = rng.permutation(server.clients)  # so that ties fall at random
        by_speed = clients[np.argsort(response_times(server, clients.tolist()), kind="stable")]
        return [int(client) for group in np.array_split(by_speed, BINS) for client in rng.permutation(group)]
