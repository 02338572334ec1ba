"""A federated result is compared with these two baselines, which use the same trainer and splits as any run."""

from dataclasses import dataclass

from fedvul.core.codec import wire_type
from fedvul.core.events import on
from fedvul.core.fields import client_state, section, server_state
from fedvul.core.messages import SERVER
from fedvul.handlers.method import Method, Needs, register_method
from fedvul.handlers.protocol.events import SelectClients, ShouldStop, StageEnding, Validated
from fedvul.handlers.protocol.selection import BestRound
from fedvul.workers.server import EarlyStopSettings, Server
from fedvul.workers.worker import Received


@register_method("global")
class Global(Method):
    """All training data pooled in one place: what sharing code would give."""

    needs = {Needs.SYNCHRONOUS_ROUNDS}
    is_baseline = True
    pools_data = True


@wire_type("converged")
@dataclass(frozen=True)
class Converged:
    """A client tells the server with this that it has stopped early."""


@register_method("local")
@dataclass
class Local(Method):
    """Each client alone, in every round, choosing its round and threshold on its own validation data."""

    early_stop: EarlyStopSettings = section("early_stop")
    best: BestRound = client_state(BestRound)
    converged: list[int] = server_state(list)

    needs = {Needs.SYNCHRONOUS_ROUNDS}
    is_baseline = True
    isolates_clients = True

    def keeps_private(self, tensor_name: str) -> bool:
        return True

    @on(SelectClients)
    def select_all(self, event: SelectClients) -> list[int]:
        return sorted(set(event.server.clients).difference(self.converged))

    @on(Validated)
    def keep_own_best(self, event: Validated) -> None:
        client = event.client
        if not self.best.out_of_patience(self.early_stop):
            self.best.consider(client.round, client.problem.judge(event.counts), event.model, self.early_stop)
            if self.best.out_of_patience(self.early_stop):
                client.send(SERVER, Converged())

    @on(StageEnding)
    def go_on_from_own_best(self, event: StageEnding) -> None:
        event.kept.update(self.best.model)

    @on(Converged)
    def note_converged(self, event: Received[Converged, Server]) -> None:
        self.converged.append(event.sender)

    @on(ShouldStop)
    def stop_when_all_have(self, event: ShouldStop) -> bool:
        return set(self.converged).issuperset(event.server.clients)
