"""The server holds the global model, and follows the `federate.*` and `early_stop.*` keys."""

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
    total_round_num: int = option(50, "Rounds; 0 trains nothing, and only unites fixes under fixes.share.", at_least=0)
    restore_from: str = option(
        "", "An exported model or a run folder to start from; at a site, its own last run. Unset model keys follow it."
    )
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
        """Returns how many of so many clients train in one round."""
        # This rounds down as FederatedScope does. The 1e-9 makes 0.29 * 100 count as 29.
        return min(clients, self.sample_client_num or max(1, int(self.sample_client_rate * clients + 1e-9)))

    def quorum_of(self, count: int) -> int:
        """Returns how many of so many clients or tasks make a quorum."""
        return max(1, math.ceil(self.quorum * count - 1e-9))


@dataclass(frozen=True)
class Member:
    """The server knows this much of a client that has joined."""

    samples: int  #: the size of its training data
    census: Counts  #: its class counts
    facts: dict[str, Any]  #: what its methods declared in `Joining`


@dataclass(frozen=True)
class StagePlan:
    """The server plans each stage of a run: its name, when it ends, and how its tensors start."""

    name: str
    last_round: int
    initial: Tensors  #: the tensors that it trains and shares


class Server(Worker):
    """The server holds the global model, and no data."""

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
        self.roster = sorted(clients)  #: every client that is expected, sorted
        self.clients: list[int] = []  #: those of them that can take part now, sorted
        self.names: dict[int, str] = {}  #: the sites' names, by client number
        #: The global model's trained tensors and running statistics are replaced at each step. They are never
        #: changed in place, since messages and methods hold on to them.
        self.model, self.buffers = stages[0].initial, buffers
        self.members: dict[int, Member] = {}  #: every client that has ever joined
        self.train_samples = 0  #: the size of all the members' training data
        self.response_times: dict[int, float] = {}  #: the seconds that each client took over its latest task

    @property
    def whole_model(self) -> Tensors:
        """Returns the global model together with its buffers."""
        return self.model | self.buffers

    @cached_property
    def blank_tally(self) -> Counts:
        """Returns validation counts of zero. They are cached, since every client's are checked against them."""
        return self.problem.blank_tally()

    def name_of(self, client: int) -> str:
        """Returns the name by which messages to the user call a client."""
        return self.names.get(client, f"client {client}")

    def schedule(self, delay: float, payload: Any) -> None:
        """Has `payload` come back as a message in so many seconds. It needs no wire name, and is not checkpointed."""
        self._communicator.send(Message(SERVER, SERVER, self.round, self.time + delay, payload))
