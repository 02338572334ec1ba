"""The server's part: select, dispatch, fold, step, validate, and again."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fedvul.core.codec import payload_bytes
from fedvul.core.errors import RunError
from fedvul.core.events import on
from fedvul.core.fields import scratch, server_state
from fedvul.core.progress import log
from fedvul.core.tensors import RunningMean, non_finite
from fedvul.handlers.method import Needs
from fedvul.handlers.protocol import events
from fedvul.handlers.protocol.collector import Collector
from fedvul.handlers.protocol.events import Contribution, Task
from fedvul.handlers.protocol.messages import Join, NextStage, Parts, Train, Update, Validate, Validation
from fedvul.handlers.protocol.selection import BestRound
from fedvul.trainer.problem import Counts, Verdict, add_counts
from fedvul.workers.server import Member, Server
from fedvul.workers.worker import Received


@dataclass
class _Round:
    collector: Collector
    clients: list[int] = field(default_factory=list)
    totals: Counter[str] = field(default_factory=Counter)
    loss_sum: float = 0.0
    updates: list[Contribution] = field(default_factory=list)
    deltas: RunningMean = field(default_factory=RunningMean)
    buffers: RunningMean = field(default_factory=RunningMean)
    record: dict[str, Any] = field(default_factory=dict)
    validators: set[int] = field(default_factory=set)
    counts: Counts = field(default_factory=dict)


@dataclass
class ServerRounds:
    validate_every: int
    spill_folder: Path | None = None
    best: BestRound = server_state(BestRound)
    finished: bool = scratch(bool)
    census: Counts = scratch(dict)

    name = "rounds"

    def __post_init__(self) -> None:
        self._round = _Round(Collector())

    @on(Join)
    def admit(self, event: Received[Join, Server]) -> None:
        server, join = event.worker, event.payload
        if event.sender in server.members or event.sender not in server.clients:
            log.warning("Ignored a join from client %d, which is unknown or has joined already.", event.sender)
            return
        server.members[event.sender] = Member(join.samples, join.facts)
        self.census = add_counts(self.census, join.census)
        if len(server.members) == len(server.clients):
            self._next_round(server)

    @on(Update)
    def collect(self, event: Received[Update, Server]) -> None:
        server, collector = event.worker, self._round.collector
        if collector.admits(event.sender, event.round, event.payload):
            self._round.totals["bytes_up"] += payload_bytes(event.payload)
            for task, update in collector.take(event.payload):
                self._fold(server, task, update)
            if collector.complete:
                self._step(server)
                self._validate(server)

    @on(Validation)
    def count(self, event: Received[Validation, Server]) -> None:
        server, current = event.worker, self._round
        if event.round != server.round or event.sender not in current.validators:
            log.warning("Ignored validation counts from client %d, which were not asked for.", event.sender)
            return
        current.validators.remove(event.sender)
        current.counts = add_counts(current.counts, event.payload.counts)
        if not current.validators:
            verdict = self._consider(server, current.counts)
            current.record |= {f"val_{name}": value for name, value in verdict.figures.items()}
            self._finish(server)

    def _consider(self, server: Server, counts: Counts) -> Verdict:
        verdict = server.problem.judge(counts)
        self.best.consider(server.round, verdict, server.model | server.buffers, server.settings.early_stop)
        return verdict

    def _next_stage(self, server: Server) -> None:
        plan, best = server.stages[server.stage + 1], self.best
        log.info("Stage %d, %s, starts from round %d.", server.stage + 2, plan.name, best.round)
        server.buffers = {name: best.model[name] for name in server.buffers}
        trained = {name: best.model[name] for name in server.model}
        server.model = server.begin_stage(trained, plan.initial)
        for client in server.clients:
            server.send(client, NextStage(server.frozen))

    def _next_round(self, server: Server) -> None:
        settings = server.settings
        stop = server.ask(events.ShouldStop(server, self.best.out_of_patience(settings.early_stop)))
        if stop or server.round >= server.stages[server.stage].last_round:
            if not self.best.round:  # resumed with fewer rounds, and ended before any validation
                self._consider(server, {})
            if server.stage == len(server.stages) - 1 or server.round >= settings.total_round_num:
                self.finished = True
                return
            self._next_stage(server)
        server.round += 1
        self._round = current = _Round(Collector(self.spill_folder))
        server.tell(events.RoundStarted(server))
        chosen = server.ask(events.SelectClients(server, settings.clients_a_round(len(server.clients))))
        current.clients = [int(client) for client in chosen]
        if not current.clients or not server.members.keys() >= set(current.clients):
            raise RunError(f"The handler of SelectClients chose {current.clients}. It must choose from server.clients.")
        draws: Counter[int] = Counter()
        for slot, client in enumerate(current.clients):
            self._dispatch(server, slot, client, draws[client])
            draws[client] += 1

    def _dispatch(self, server: Server, slot: int, client: int, draw: int) -> None:
        base = server.ask(events.Dispatch(server, slot, client, len(self._round.clients)))
        task = Task(server.round, slot, client, base)
        parts: Parts = {}
        expected = {"delta": base, "buffers": server.buffers}
        server.tell(events.TaskPrepared(server, task, parts, expected))
        self._round.collector.expect(task, expected, server.members[client].samples)
        # A client that shares nothing learns nothing from the others, not even their class sizes.
        order = Train(slot, draw, base, server.buffers, self.census if base else {}, parts)
        self._round.totals["bytes_down"] += payload_bytes(order)
        server.send(client, order)

    def _fold(self, server: Server, task: Task, update: Update) -> None:
        current = self._round
        contribution = Contribution(task, update.parts, server.ask(events.Weigh(server, task, update.weight)))
        server.tell(events.UpdateReceived(server, contribution))
        if any(Needs.INDIVIDUAL_UPDATES in method.needs for method in server.methods):
            current.updates.append(contribution)
        else:
            current.deltas.include(contribution.delta, contribution.weight)
        current.buffers.include(update.parts["buffers"], contribution.weight)
        current.totals.update(updates=1, samples=update.samples, steps=update.steps)
        current.loss_sum += update.loss_sum

    def _step(self, server: Server) -> None:
        current, totals = self._round, self._round.totals
        if not totals["updates"]:
            raise RunError(f"Round {server.round} has no usable update ({current.collector.rejections[-1]}).")
        delta = server.ask(events.Aggregate(server, current.updates, current.deltas))
        previous, stepped = server.model, server.ask(events.StepGlobal(server, delta))
        if broken := non_finite(stepped):
            raise RunError(f"Round {server.round} made {broken} non-finite. Lower the server's learning rate.")
        server.model, server.buffers = stepped, current.buffers.result()
        current.record = {
            "round": server.round,
            "clients": current.clients,
            "train_samples": totals["samples"],
            "train_steps": totals["steps"],
            "train_avg_loss": current.loss_sum / totals["samples"] if totals["steps"] else None,
            "bytes_up": totals["bytes_up"],
            "bytes_down": totals["bytes_down"],
        }
        if len(server.stages) > 1:
            current.record["stage"] = server.stages[server.stage].name
        if current.collector.rejections:
            current.record["rejected"] = list(current.collector.rejections)
        server.tell(events.ModelStepped(server, previous, delta, current.record))

    def _validate(self, server: Server) -> None:
        last = server.round >= server.stages[server.stage].last_round
        due = last or (self.validate_every > 0 and server.round % self.validate_every == 0)
        self._round.validators = set(server.ask(events.Evaluate(server, due)))
        request = Validate(server.model | server.buffers)
        for client in sorted(self._round.validators):
            server.send(client, request)
        if not self._round.validators:
            self._finish(server)

    def _finish(self, server: Server) -> None:
        server.tell(events.RoundFinished(server, self._round.record))
        self._next_round(server)
