"""The server's part in a round is to select clients, send tasks, sum the updates, step the model and validate it."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from fedvul.core.codec import payload_bytes
from fedvul.core.errors import Refused, RunError
from fedvul.core.events import on
from fedvul.core.fields import scratch, server_state
from fedvul.core.messages import Lost, Silence
from fedvul.core.progress import log
from fedvul.core.tensors import Tensors
from fedvul.handlers.protocol import events
from fedvul.handlers.protocol.aggregation import Aggregation
from fedvul.handlers.protocol.checks import check_update
from fedvul.handlers.protocol.events import Task
from fedvul.handlers.protocol.membership import Membership
from fedvul.handlers.protocol.messages import Deadline, Declined, Join, NextStage, Train, Update, Validate, Validation
from fedvul.handlers.protocol.selection import BestRound
from fedvul.handlers.protocol.tracking import InTaskOrder, OpenTask, OpenTasks, PendingValidation
from fedvul.workers.server import Server
from fedvul.workers.worker import Received


@dataclass(frozen=True)
class RoundsOver:
    """No round follows, and the server's state is still that of the last one's end."""

    server: Server


@dataclass
class ServerRounds:
    """In synchronous rounds, every task is answered or given up before the model moves."""

    validate_every: int
    spill_folder: Path | None = None
    best: BestRound = server_state(BestRound)
    finished: bool = scratch(bool)

    name = "rounds"

    def __post_init__(self) -> None:
        self._membership, self._open, self._sums = Membership(), OpenTasks(), Aggregation()
        self._begun = False
        self._validation: PendingValidation | None = None
        self._record: dict[str, Any] = {}
        self._slots = 0  # this round's tasks
        self._draws: Counter[int] = Counter()  # the same, by client

    @on(Join)
    def admit(self, event: Received[Join, Server]) -> None:
        server = event.worker
        if self._membership.admit(server, event.sender, event.payload) and server.stage:
            server.send(event.sender, NextStage(server.stage, server.frozen))
        self._begin_when_ready(server)

    @on(Lost)
    def go_on_without(self, event: Received[Lost, Server]) -> None:
        self._give_up(event.worker, event.payload.client, event.payload.reason)
        self._begin_when_ready(event.worker)

    @on(Silence)
    def stop_waiting(self, event: Received[Silence, Server]) -> None:
        server, awaited = event.worker, self._awaited_clients()
        for client in event.payload.clients:
            if client in awaited or client not in server.members:
                self._give_up(server, client, "its answer was not what was asked for")
        self._begin_when_ready(server)

    @on(Deadline)
    def enforce_deadline(self, event: Received[Deadline, Server]) -> None:
        server, awaited = event.worker, event.payload.awaited
        if self._validation and awaited == self._validation.round:
            late = sorted(self._validation.awaited)
        else:
            late = [entry.task.client] if isinstance(awaited, tuple) and (entry := self._open.get(*awaited)) else []
        for client in late:
            self._give_up(server, client, f"it missed federate.round_deadline, {server.settings.round_deadline:g} s")

    @on(Update)
    def collect(self, event: Received[Update, Server]) -> None:
        server, update = event.worker, event.payload
        self._membership.mark(server, event.sender, present=True)
        if self.finished:
            return
        try:
            entry = self._open.close(event.sender, event.round, update.slot)
        except Refused as fault:
            self._sums.reject(server, event.sender, fault)
            return
        server.response_times[event.sender] = server.time - entry.sent_at
        self._sums.totals["bytes_up"] += payload_bytes(update)
        try:
            check_update(update, entry.expected, server.members[event.sender].samples)
            server.tell(events.UpdateArrived(server, entry.task, update.parts))
        except Refused as fault:
            self._sums.reject(server, event.sender, fault)
            self._end_task(server, entry.task, None)
        else:
            self._end_task(server, entry.task, update)

    @on(Declined)
    def note_declined(self, event: Received[Declined, Server]) -> None:
        server = event.worker
        self._membership.mark(server, event.sender, present=True)
        with suppress(Refused):  # the task has been given up already
            entry = self._open.close(event.sender, event.round, event.payload.slot)
            self._sums.reject(server, event.sender, event.payload.as_clause(), has_come=False)
            self._end_task(server, entry.task, None)

    @on(Validation)
    def count(self, event: Received[Validation, Server]) -> None:
        server = event.worker
        self._membership.mark(server, event.sender, present=True)
        if self._validation and event.round == self._validation.round:
            self._validation.include(server, event.sender, event.payload.counts)
            self._judge_when_all_in(server)

    def is_over(self, server: Server) -> bool:
        """Returns whether no round is left. A run that is over needs no quorum to be concluded again."""
        if over := server.round >= server.settings.total_round_num or self._what_ends(server) == "run":
            self._choose_if_unvalidated(server)
        return over

    def _choose_if_unvalidated(self, server: Server) -> None:
        """Takes the latest model if training ends before any validation. That choice is in no checkpoint."""
        if not self.best.round:
            self.best.consider(server.round, server.problem.judge({}), server.whole_model, server.settings.early_stop)

    def _what_ends(self, server: Server) -> Literal["run", "stage", None]:
        question = events.ShouldStop(server, self.best.out_of_patience(server.settings.early_stop))
        if not (server.ask(question) or server.round >= server.stages[server.stage].last_round):
            return None
        last = server.stage == len(server.stages) - 1 or server.round >= server.settings.total_round_num
        return "run" if last or question.spent else "stage"

    def _begin_when_ready(self, server: Server) -> None:
        if not (self._begun or self.finished) and self._membership.ready(server):
            self._begun = True
            self._next_round(server)

    def _awaited_clients(self) -> set[int]:
        return self._open.clients() | (self._validation.awaited if self._validation else set())

    def _give_up(self, server: Server, client: int, reason: str) -> None:
        """Leaves the client out until it is heard from again."""
        self._membership.mark(server, client, present=False)
        if self.finished:
            return
        if self._validation and client in self._validation.awaited:
            log.warning("Validating without %s: %s.", server.name_of(client), reason)
            self._validation.awaited.remove(client)
            self._judge_when_all_in(server)
        for task in self._open.of(client):
            if self._open.discard(task.round, task.slot):
                self._sums.reject(server, client, reason, has_come=False)
                self._end_task(server, task, None)

    def _next_round(self, server: Server) -> None:
        if ending := self._what_ends(server):
            if ending == "run":
                server.tell(RoundsOver(server))
            self._validation = None
            self._choose_if_unvalidated(server)
            if ending == "run":
                self.finished = True
                return
            self._next_stage(server)
        self._membership.require_quorum(server)
        server.round += 1
        self._sums, self._record, self._rng = Aggregation(), {}, server.stream("select")
        self._slots, self._draws = 0, Counter()
        server.tell(events.RoundStarted(server))
        self._open_round(server)

    def _next_stage(self, server: Server) -> None:
        plan, best = server.stages[server.stage + 1], self.best
        log.info("Stage %d, %s, starts from round %d.", server.stage + 2, plan.name, best.round)
        server.buffers = {name: best.model[name] for name in server.buffers}
        trained = {name: best.model[name] for name in server.model}
        server.model = server.begin_stage(trained, plan.initial)
        for client in sorted(server.members):
            server.send(client, NextStage(server.stage, server.frozen))

    def _open_round(self, server: Server) -> None:
        self._order = InTaskOrder(self.spill_folder)
        idle = sorted(server.clients)  # a copy, since a sampler may shuffle it
        self._start_tasks(server, server.settings.clients_a_round(len(server.roster)), idle)

    def _start_tasks(self, server: Server, count: int, idle: list[int]) -> None:
        selection = events.SelectClients(server, min(count, len(idle)), idle, self._rng)
        chosen = [int(client) for client in server.ask(selection)]
        if not chosen or not self._membership.are_present(chosen):
            raise RunError(f"The handler of SelectClients chose {chosen}. It must choose from server.clients.")
        for client in chosen:
            self._dispatch(server, client, len(chosen))

    def _dispatch(self, server: Server, client: int, tasks: int) -> None:
        slot, self._slots = self._slots, self._slots + 1
        base = server.ask(events.Dispatch(server, slot, client, tasks))
        task = Task(server.round, slot, client, base)
        server.tell(prepared := events.TaskPrepared(server, task, {}, {"delta": base, "buffers": server.buffers}))
        # A client that shares nothing learns nothing from the others, not even their class sizes.
        class_counts = self._membership.class_counts if base else {}
        order = Train(slot, self._draws[client], base, server.buffers, class_counts, prepared.parts)
        self._draws[client] += 1
        self._send_task(server, prepared, order)

    def _send_task(self, server: Server, prepared: events.TaskPrepared, order: Train) -> None:
        self._open.add(OpenTask(prepared.task, prepared.expected, server.time))
        self._sums.totals["bytes_down"] += payload_bytes(order)
        server.send(prepared.task.client, order)
        self._set_deadline(server, Deadline((server.round, order.slot)))

    def _set_deadline(self, server: Server, timer: object) -> None:
        if server.settings.round_deadline:
            server.schedule(server.settings.round_deadline, timer)

    def _end_task(self, server: Server, task: Task, update: Update | None) -> None:
        """Ends a task, with a valid update or with none, and steps the model after the round's last."""
        for ready in self._order.admit(task, update):
            self._sums.fold(server, *ready)
        if not self._open:
            self._require_quorum(server, len(self._sums.clients))
            self._record = self._sums.step(server)
            self._validate(server)

    def _require_quorum(self, server: Server, usable: int) -> None:
        if usable < (needed := server.settings.quorum_of(self._slots)):
            raise RunError(
                f"The quorum is lost: round {server.round} has {usable} usable updates of {self._slots}, and "
                f"federate.quorum needs {needed} ({'; '.join(self._sums.rejections[-5:])})."
            )

    def _validate(self, server: Server) -> None:
        last = server.round >= server.stages[server.stage].last_round
        due = last or (self.validate_every > 0 and server.round % self.validate_every == 0)
        if validators := set(server.ask(events.Evaluate(server, due))):
            self._gather_counts(server, PendingValidation(server.round, server.whole_model, validators))
        else:
            self._finish(server)

    def _gather_counts(self, server: Server, pending: PendingValidation) -> None:
        self._validation = pending
        for client in sorted(pending.awaited):
            model = server.ask(events.ModelToValidate(server, client, pending.model))
            server.send(client, self._validation_request(server, client, model))
        self._set_deadline(server, Deadline(server.round))
        self._judge_when_all_in(server)

    def _validation_request(self, server: Server, client: int, model: Tensors) -> Validate:
        return Validate(model)

    def _judge_when_all_in(self, server: Server) -> None:
        if (done := self._validation) and not done.awaited:
            self._validation, verdict = None, server.problem.judge(done.counts)
            if verdict.merit is not None or self.best.merit is None:  # A round without counts displaces none.
                self.best.consider(done.round, verdict, done.model, server.settings.early_stop)
            self._record_figures(server, done.round, {f"val_{name}": value for name, value in verdict.figures.items()})

    def _record_figures(self, server: Server, round: int, figures: dict[str, Any]) -> None:
        self._record |= figures
        self._finish(server)

    def _finish(self, server: Server) -> None:
        server.tell(events.RoundFinished(server, self._record))
        self._next_round(server)
