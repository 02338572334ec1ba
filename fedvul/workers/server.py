from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from fedvul.core.fields import option, section
from fedvul.core.messages import SERVER, Communicator
from fedvul.core.tensors import Tensors
from fedvul.trainer.problem import Problem
from fedvul.workers.worker import Worker


@dataclass(frozen=True)
class EarlyStopSettings:
    patience: int = option(0, "Stop after so many validations without improvement; 0 never stops early.", at_least=0)
    delta: float = option(0.0, "The least gain that counts as an improvement.", at_least=0)


@dataclass(frozen=True)
class FederationSettings:
    method: tuple[str, ...] = option(("fedavg",), "A method, or a list to combine; `fedvul list method` names them.")
    mode: Literal["standalone"] = option("standalone", "Where the clients run: `standalone` simulates them here.")
    client_num: int = option(0, "Clients; 0 is the data's natural number of them, or else 10.", at_least=0)
    sample_client_rate: float = option(1.0, "The share of clients that train in a round.", above=0, at_most=1)
    sample_client_num: int = option(0, "The same as a number; when above 0, it takes precedence.", at_least=0)
    unseen_clients_rate: float = option(0.0, "The share of clients held out, to be tested only.", at_least=0, below=1)
    total_round_num: int = option(50, "Rounds.", at_least=1)
    ignore_weight: bool = option(False, "Average updates equally, not by the size of each client's data.")
    process_num: int = option(0, "Processes that train clients; 0 suits the machine.", at_least=0)
    threads_per_client: int = option(0, "Threads in each of them; 0 suits the machine.", at_least=0)
    early_stop: EarlyStopSettings = section("early_stop")

    def clients_a_round(self, clients: int) -> int:
        # Rounded down as in FederatedScope, but 0.29 * 100 is 29.
        return min(clients, self.sample_client_num or max(1, int(self.sample_client_rate * clients + 1e-9)))


@dataclass(frozen=True)
class Member:
    """What the server knows of a client."""

    samples: int
    facts: dict[str, Any]


@dataclass(frozen=True)
class StagePlan:
    name: str
    last_round: int
    initial: Tensors  # the tensors that it trains and shares


class Server(Worker):
    """Holds the global model, and no data."""

    side = "server"
    saved = ("round", "time", "stage", "frozen", "model", "buffers")

    def __init__(
        self,
        communicator: Communicator,
        defaults: Sequence[Any],
        methods: Sequence[Any],
        *,
        seed: int,
        settings: FederationSettings,
        problem: Problem,
        clients: Sequence[int],
        stages: Sequence[StagePlan],
        buffers: Tensors,
    ) -> None:
        super().__init__(SERVER, communicator, defaults, methods, seed)
        self.settings, self.problem, self.clients = settings, problem, sorted(clients)
        self.stages = stages
        #: Replaced at each step and never changed in place, since messages and methods hold on to them.
        self.model, self.buffers = stages[0].initial, buffers
        self.members: dict[int, Member] = {}
