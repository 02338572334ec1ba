"""The end of a deployment: every site gets the chosen model, and can say what it scores there."""

from dataclasses import dataclass

from fedvul.core.events import on
from fedvul.core.messages import Lost, Silence
from fedvul.core.progress import log
from fedvul.handlers.protocol.messages import Join, Outcome, Scored
from fedvul.handlers.protocol.poll import Poll
from fedvul.trainer.problem import Counts
from fedvul.workers.server import Server
from fedvul.workers.worker import Received


@dataclass(frozen=True)
class _TimeUp:
    pass


class Closing:
    def __init__(self) -> None:
        self.poll = Poll(0, {}, set())
        self.shared: dict[int, Counts] = {}
        self._outcome: Outcome | None = None
        self._lost: set[int] = set()

    def begin(self, server: Server, outcome: Outcome) -> None:
        """Also for sites that missed a deadline: they are slow, but still there."""
        self._outcome = outcome
        for client in sorted(server.members.keys() - self._lost):
            self._hand_over(server, client)
        if server.settings.round_deadline:
            server.schedule(server.settings.round_deadline, _TimeUp())

    @on(Join)
    def welcome_back(self, event: Received[Join, Server]) -> None:
        self._lost.discard(event.sender)
        if self._outcome and event.sender in event.worker.members and event.sender not in self.shared:
            self._hand_over(event.worker, event.sender)

    @on(Lost)
    def stop_waiting(self, event: Received[Lost, Server]) -> None:
        self._lost.add(event.payload.client)
        self.poll.awaited.discard(event.payload.client)

    @on(_TimeUp)
    @on(Silence)
    def give_up(self, event: Received[_TimeUp | Silence, Server]) -> None:
        if self.poll.awaited:
            log.warning("Ending without %s.", ", ".join(map(event.worker.name_of, sorted(self.poll.awaited))))
            self.poll.awaited.clear()

    @on(Scored)
    def count(self, event: Received[Scored, Server]) -> None:
        if self.poll.include(event.worker, event.sender, event.payload.counts):
            self.shared[event.sender] = event.payload.counts

    def _hand_over(self, server: Server, client: int) -> None:
        self.poll.awaited.add(client)
        server.send(client, self._outcome)
