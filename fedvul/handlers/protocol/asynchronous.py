"""Asynchronous rounds do not wait for the slowest client, as in FederatedScope (Xie et al., 2023)."""

from collections import deque
from dataclasses import dataclass, replace
from typing import Any, Literal

from fedvul.core.errors import InputError, RunError
from fedvul.core.events import handles, on
from fedvul.core.fields import option
from fedvul.handlers.protocol.aggregation import Aggregation
from fedvul.handlers.protocol.events import SelectClients, Task, TaskPrepared
from fedvul.handlers.protocol.messages import Train, Update
from fedvul.handlers.protocol.samplers import Group, Responsiveness
from fedvul.handlers.protocol.server_side import ServerRounds
from fedvul.workers.server import Server
from fedvul.workers.worker import Received

#: In a simulation validating takes no time, so this wait is enough to put a round's figures on its own line.
_MOMENT = 1e-6
_MOST_FAILURES_A_CLIENT = 20


@dataclass(frozen=True)
class AsyncSettings:
    use: bool = option(False, "Aggregate without waiting for every task.")
    aggregator: Literal["goal_achieved", "time_up"] = option(
        "goal_achieved", "Aggregate on a count of updates, or when time_budget has passed."
    )
    min_received_num: int = option(2, "The count.", at_least=1)
    min_received_rate: float = option(
        0.0, "The count as a share of the clients a round; when above 0, it takes precedence.", at_most=1
    )
    time_budget: float = option(0.0, "Seconds; a round with no update yet gets as many again.", at_least=0)
    staleness_toleration: int = option(0, "Updates from a model more rounds old than this are dropped.", at_least=0)
    staleness_discount_factor: float = option(1.0, "An update is scaled by (1 + staleness) ** -factor.", at_least=0)
    broadcast_manner: Literal["after_aggregating", "after_receiving"] = option(
        "after_aggregating", "When idle clients are put to work."
    )
    overselection: bool = option(False, "Start a full round's clients after each aggregation, however many are busy.")

    def __post_init__(self) -> None:
        if self.use and self.aggregator == "time_up" and not self.time_budget:
            raise InputError("asyn.aggregator time_up needs asyn.time_budget, in seconds.")

    def goal(self, clients_a_round: int) -> int:
        goal = max(1, int(self.min_received_rate * clients_a_round + 1e-9))
        return goal if self.min_received_rate > 0 else self.min_received_num


@dataclass(frozen=True)
class _BudgetOver:
    """The server sends itself this when asyn.time_budget has passed."""


@dataclass(frozen=True)
class _StopWaiting:
    """The server sends itself this to end a round whose validation counts are still out."""


@dataclass(kw_only=True)
class AsyncRounds(ServerRounds):
    """A round is one aggregation. Tasks outlive it, and their updates are added as they arrive.

    Validation does not hold training up: while slow clients still owe their counts, the round ends, and the figures
    go on the line of a later one.
    """

    settings: AsyncSettings

    def __post_init__(self) -> None:
        super().__post_init__()
        # These tasks wait for a round to open. What was noted of each goes on the line of the round that takes it.
        self._ended: deque[tuple[Task, Update | None, Aggregation]] = deque()
        self._taking_ended = False
        self._late_figures: dict[str, Any] = {}
        self._stage_began = 0
        self._staleness: list[int] = []
        self._dropped = 0

    @on(_BudgetOver)
    def step_on_time(self, event: Received[_BudgetOver, Server]) -> None:
        if not self._collecting or event.round != event.worker.round:
            return
        if self._sums.clients:
            self._step(event.worker)
        else:
            event.worker.schedule(self.settings.time_budget, _BudgetOver())

    @on(_StopWaiting)
    def stop_waiting_for_figures(self, event: Received[_StopWaiting, Server]) -> None:
        if self._record and event.round == event.worker.round and not self.finished:
            self._finish(event.worker)

    @property
    def _collecting(self) -> bool:
        return self._begun and not self._record and not self.finished

    def _next_stage(self, server: Server) -> None:
        self._stage_began = server.round + 1
        super()._next_stage(server)

    def _next_round(self, server: Server) -> None:
        between_rounds, self._sums = self._sums, Aggregation()
        super()._next_round(server)
        self._sums.take_over(between_rounds)
        if self._taking_ended:  # Thousands of waiting tasks can end many rounds, which must not nest.
            return
        self._taking_ended = True
        while self._ended and self._collecting:
            task, update, noted = self._ended.popleft()
            self._sums.take_over(noted)
            self._end_task(server, task, update)
        self._taking_ended = False

    def _open_round(self, server: Server) -> None:
        self._staleness, self._dropped = [], 0
        if self.settings.aggregator == "time_up":
            server.schedule(self.settings.time_budget, _BudgetOver())
        self._keep_busy(server, afresh=self.settings.overselection)

    def _keep_busy(self, server: Server, afresh: bool = False) -> None:
        """Brings the tasks in flight up to a round's clients, or starts that many more."""
        in_flight = 0 if afresh else len(self._open) + len(self._ended)
        count = server.settings.clients_a_round(len(server.roster)) - in_flight
        if count > 0 and (idle := self._membership.idle):
            # A plug-in's sampler may shuffle the list. Ours only read it, and so are spared a copy for every update.
            plugins = (method for method in server.methods if type(method) not in (Group, Responsiveness))
            self._start_tasks(server, count, idle[:] if any(handles(one, SelectClients) for one in plugins) else idle)

    def _send_task(self, server: Server, prepared: TaskPrepared, order: Train) -> None:
        self._membership.engage(prepared.task.client, 1)
        super()._send_task(server, prepared, order)

    def _end_task(self, server: Server, task: Task, update: Update | None) -> None:
        if not self._collecting:
            self._ended.append((task, update, self._sums))
            self._sums = Aggregation()
            return
        self._membership.engage(task.client, -1)
        settings, sums, staleness = self.settings, self._sums, server.round - task.round
        if update is None:
            self._membership.require_quorum(server)
            if len(sums.rejections) > _MOST_FAILURES_A_CLIENT * len(server.roster):
                raise RunError(f"Round {server.round} gets too few usable updates ({sums.rejections[-1]}).")
        elif staleness > settings.staleness_toleration or task.round < self._stage_began:
            self._dropped += 1
        else:
            discount = (1 + staleness) ** -settings.staleness_discount_factor
            delta = {name: tensor * discount for name, tensor in update.parts["delta"].items()}
            sums.fold(server, task, replace(update, parts=update.parts | {"delta": delta}))
            self._staleness.append(staleness)
        counting = settings.aggregator == "goal_achieved"
        goal = settings.goal(server.settings.clients_a_round(len(server.roster))) if counting else 1
        within_reach = len(sums.clients) + len(self._open) + len(self._ended) >= goal
        if counting and len(sums.clients) >= goal:
            self._step(server)
        elif settings.broadcast_manner == "after_receiving" or not within_reach:
            self._keep_busy(server)

    def _step(self, server: Server) -> None:
        self._record = self._sums.step(server) | {"staleness": self._staleness, "dropped": self._dropped}
        self._record |= self._late_figures
        self._sums, self._late_figures = Aggregation(), {}
        last = server.round >= server.stages[server.stage].last_round
        if not last:
            server.schedule(_MOMENT, _StopWaiting())
        if last or not self._validation:
            self._validate(server)

    def _record_figures(self, server: Server, round: int, figures: dict[str, Any]) -> None:
        if round == server.round:
            self._record.pop("val_round", None)
            super()._record_figures(server, round, figures)
        else:
            self._late_figures = figures | {"val_round": round}
