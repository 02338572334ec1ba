import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from fedvul.core.fields import option, section
from fedvul.core.messages import SERVER, Communicator, Message
from fedvul.core.tensors import Tensors
from fedvul.models.tasks.problem import Counts, Problem
from fedvul.workers.worker import Worker


@dataclass(frozen=True)
class EarlyStopSettings:
    patience: int = option(0, "Stop after so many validations without improvement; 0 never stops early.", at_least=0)
    delta: float = option(0.0, "The least gain that counts as an improvement.", at_least=0)
    improve_indicator_mode: Literal["best", "mean"] = option(
        "best", "`mean` stops at the first validation that is worse than the mean of the `patience` before it."
    )


@dataclass(frozen=True)
class FederationSettings:
    method: tuple[str, ...] = option(("fedavg",), "A method, or a list to combine; `fedvul list method` names them.")
    mode: Literal["standalone", "ray", "distributed"] = option(
        "standalone", "Where the clients run: simulated here, simulated on Ray, or as processes that speak gRPC."
    )
    client_num: int = option(0, "Clients; 0 is the data's natural number of them, or else 10.", at_least=0)
    sample_client_rate: float = option(1.0, "The share of clients that train in a round.", above=0, at_most=1)
    sample_client_num: int = option(0, "The same as a number; when above 0, it takes precedence.", at_least=0)
    sampler: Literal["uniform", "group", "responsiveness"] = option(
        "uniform", "How clients are drawn: at random, in groups of similar speed, or favouring the slow."
    )
    unseen_clients_rate: float = option(0.0, "The share of clients held out, to be tested only.", at_least=0, below=1)
    total_round_num: int = option(50, "Rounds.", at_least=1)
    ignore_weight: bool = option(False, "Average updates equally, not by the size of each client's data.")
    use_ss: bool = option(False, "Hide each update from the server by additive secret sharing among the clients.")
    quorum: float = option(
        0.5,
        "The share of the clients that must be present, and of a round's tasks that must be done.",
        above=0,
        at_most=1,
    )
    round_deadline: float = option(0.0, "Seconds after which a task is given up; 0 sets no limit.", at_least=0)
    process_num: int = option(0, "Processes or Ray actors that train clients; 0 suits the machine.", at_least=0)
    threads_per_client: int = option(0, "Threads in each of them; 0 suits the machine.", at_least=0)
    early_stop: EarlyStopSettings = section("early_stop")

    def clients_a_round(self, clients: int) -> int:
        # Rounded down as in FederatedScope, but 0.29 * 100 is 29.
        return min(clients, self.sample_client_num or max(1, int(self.sample_client_rate * clients + 1e-9)))

    def quorum_of(self, count: int) -> int:
        return max(1, math.ceil(self.quorum * count - 1e-9))


@dataclass(frozen=True)
class Member:
    """What the server knows of a client."""

    samples: int
    census: Counts
    facts: dict[str, Any]


@dataclass(frozen=True)
class StagePlan:
    name: str
    last_round: int
    initial: Tensors  # the tensors that it trains and shares


class Server(Worker):
    """Holds the global model, and no data."""

    side = "server"
    saved = ("round", "time", "stage", "frozen", "model", "buffers", "response_times")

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
        self.settings, self.problem, self.stages = settings, problem, stages
        #: Everyone who is expected, and those of them who can take part now. Both are sorted.
        self.roster = sorted(clients)
        self.clients: list[int] = []
        self.names: dict[int, str] = {}
        #: Replaced at each step and never changed in place, since messages and methods hold on to them.
        self.model, self.buffers = stages[0].initial, buffers
        self.members: dict[int, Member] = {}
        #: For each client, the seconds from its latest task to the answer.
        self.response_times: dict[int, float] = {}

    @property
    def whole_model(self) -> Tensors:
        return self.model | self.buffers

    @cached_property
    def blank_tally(self) -> Counts:
        """Kept, since every client's counts are checked against it."""
        return self.problem.blank_tally()

    def name_of(self, client: int) -> str:
        return self.names.get(client, f"client {client}")

    def schedule(self, delay: float, payload: Any) -> None:
        """Has `payload` come back as a message in so many seconds. It needs no wire name, and is not checkpointed."""
        self._communicator.send(Message(SERVER, SERVER, self.round, self.time + delay, payload))
