"""The methods that spend a privacy budget build on these classes."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedvul.core.codec import wire_type
from fedvul.core.errors import InputError, Refused
from fedvul.core.events import on
from fedvul.core.fields import client_state, option, scratch, section, server_state
from fedvul.core.messages import SERVER
from fedvul.core.progress import log
from fedvul.core.streams import stream_seed
from fedvul.handlers.method import Method
from fedvul.handlers.privacy.ledger import FOLDER, Ledger, Terms
from fedvul.handlers.privacy.randomness import Randomness
from fedvul.handlers.protocol.events import Joining, ModelStepped, ShouldStop, TaskOffered, TaskPrepared
from fedvul.workers.client import Client
from fedvul.workers.server import FederationSettings, Server
from fedvul.workers.worker import Received, Worker

_LEFT = "releases_left"


@wire_type("budget_left")
@dataclass(frozen=True)
class BudgetLeft:
    releases: int


@dataclass
class Accounted(Method):
    """Such a method keeps a ledger for each site, and ends the run before a round that any could not pay for."""

    releases: int = option(
        0, "The tasks that a site's budget is spread over; 0 is federate.total_round_num.", at_least=0, per_client=True
    )
    run: Any = section("")
    federate: FederationSettings = section("federate")
    #: These sites have ended the run early. A restarted server must know, since they may have left with the model.
    ended_by: list[int] = server_state(list)

    is_defence = True

    @property
    def seeded(self) -> bool:
        return self.federate.mode != "distributed"

    def randomness(self, worker: Worker, draw: int = 0) -> Randomness:
        seed = stream_seed(worker.seed, self.name, worker.address, worker.round, draw) if self.seeded else None
        return Randomness(seed, worker.host.device) if isinstance(worker, Client) else Randomness(seed)

    def open_ledger(self, file: str, client: int, terms: Terms, paid: int) -> Ledger:
        """Opens a ledger, which may be ahead of `paid`, the checkpoint's count of releases, but never behind it."""
        if not (self.run.outdir and Path(self.run.outdir).is_dir()):
            raise InputError(
                f"{self.label} keeps its ledgers in outdir, and there is no folder {self.run.outdir!r} where client "
                f"{client} runs. On a cluster, choose an outdir that every node can reach."
            )
        path, allowed = Path(self.run.outdir, FOLDER, f"{file}.json"), self.releases or self.federate.total_round_num
        if len((ledger := Ledger.open(path, client, terms, allowed, self.seeded)).releases) < paid:
            raise InputError(
                f"The privacy ledger {path} is missing or out of date: the run has made at least {paid} releases on "
                "it. Restore the latest copy, or the budget would be spent twice."
            )
        return ledger

    def has_spent_all(self, server: Server, client: int) -> bool:
        raise NotImplementedError

    @on(ModelStepped)
    def note_spent(self, event: ModelStepped) -> None:
        if not self.seeded and (server := event.server).round < self.federate.total_round_num:
            self.ended_by = [client for client in server.clients if self.has_spent_all(server, client)]

    @on(ShouldStop)
    def stop_within_budget(self, event: ShouldStop) -> bool:
        server = event.server
        spent = [client for client in server.clients if self.has_spent_all(server, client)]
        spent += [client for client in self.ended_by if client in server.roster and client not in server.members]
        if spent and server.round < self.federate.total_round_num:
            who = server.name_of(spent[0])
            log.warning("Stopping after round %d: %s has spent its privacy budget.", server.round, who)
        event.spent.extend(spent)
        return event.out_of_patience or bool(spent)


@dataclass
class AccountedBySite(Accounted):
    """The site adds the noise and keeps its own ledger, so it relies on nothing that the server does."""

    paid: int | None = client_state()
    ledger: Ledger = scratch()
    noise: Randomness = scratch()

    def terms(self, client: Client) -> Terms:
        raise NotImplementedError

    def check_site(self, client: Client) -> None:
        """Refuses a model that this method cannot protect."""

    @on(Joining)
    def declare_budget(self, event: Joining) -> None:
        self.check_site(event.client)
        ledger, round = self._own_ledger(event.client), event.client.round
        if round > 1 and not (self.seeded or ledger.releases):
            log.warning(
                "Joining in round %d with a whole privacy budget. If this site has trained in this run under another "
                "outdir, stop it and copy that ledger to %s.",
                *(round, ledger.path),
            )
        event.facts[_LEFT] = ledger.left_after(round)

    @on(TaskPrepared)
    def count_task(self, event: TaskPrepared) -> None:
        if isinstance((facts := event.server.members[event.task.client].facts).get(_LEFT), int):
            facts[_LEFT] -= 1

    @on(BudgetLeft)
    def correct_count(self, event: Received[BudgetLeft, Worker]) -> None:
        """Takes the site's own count, since a task that a restarted server repeats is free if its answer was kept."""
        if isinstance(server := event.worker, Server) and event.sender in server.members:
            server.members[event.sender].facts[_LEFT] = event.payload.releases

    def has_spent_all(self, server: Server, client: int) -> bool:
        return isinstance(left := server.members[client].facts.get(_LEFT), int) and left <= 0

    @on(TaskOffered, order=1)  # after any other reason to decline
    def pay_first(self, event: TaskOffered) -> None:
        client, draw = event.client, event.order.draw
        self.ledger, self.noise = self._own_ledger(client), self.randomness(client, draw)
        if not self.ledger.charge(client.round, draw):
            raise Refused("it has spent its privacy budget")
        self.paid = len(self.ledger.releases)
        if not self.seeded:
            client.send(SERVER, BudgetLeft(self.ledger.left_after(client.round)))

    def _own_ledger(self, client: Client) -> Ledger:
        # A deployed site is told its number by the server, which must not open a fresh ledger by telling another.
        file = f"client_{client.address}" if self.seeded else "site"
        return self.open_ledger(file, client.address, self.terms(client), self.paid or 0)
