"""At the end of a deployment every site gets the chosen model, and can say what it scores there."""

from collections.abc import Callable, MutableMapping
from dataclasses import dataclass

from fedvul.core.errors import Refused
from fedvul.core.events import on
from fedvul.core.messages import Lost, Silence
from fedvul.core.progress import log
from fedvul.handlers.protocol.checks import check_counts
from fedvul.handlers.protocol.messages import Join, Scored
from fedvul.handlers.protocol.tracking import usable_counts
from fedvul.models.tasks.problem import Counts
from fedvul.results.metrics.length_bands import BANDS, blank_bands, covers
from fedvul.workers.server import Server
from fedvul.workers.worker import Received


@dataclass(frozen=True)
class _DeliveryDeadline:
    """The server sends itself this when the sites have had federate.round_deadline to answer."""


class ModelDelivery:
    def __init__(self, receipts: MutableMapping[int, Counts]) -> None:
        """`receipts` has an entry for each site that has the model: its test counts, or none if it kept them."""
        self.receipts = receipts
        self.awaited: set[int] = set()
        self._outcome_for: Callable[[int], object] | None = None
        self._lost: set[int] = set()

    def begin(self, server: Server, outcome_for: Callable[[int], object]) -> None:
        """Sends each site its outcome, even one that missed a deadline: it is slow, but still there."""
        self._outcome_for = outcome_for
        self.awaited = set(server.roster) - self._lost - self.receipts.keys()
        for client in sorted(self.awaited & server.members.keys()):
            server.send(client, outcome_for(client))
        if server.settings.round_deadline:
            server.schedule(server.settings.round_deadline, _DeliveryDeadline())

    @on(Join)
    def resend_on_join(self, event: Received[Join, Server]) -> None:
        self._lost.discard(event.sender)
        if self._outcome_for and event.sender in event.worker.members:
            self.awaited.add(event.sender)
            event.reply(self._outcome_for(event.sender))

    @on(Lost)
    def stop_waiting(self, event: Received[Lost, Server]) -> None:
        self._lost.add(event.payload.client)
        self.awaited.discard(event.payload.client)

    @on(_DeliveryDeadline)
    @on(Silence)
    def give_up(self, event: Received[_DeliveryDeadline | Silence, Server]) -> None:
        silent = event.payload.clients if isinstance(event.payload, Silence) else self.awaited
        if left := self.awaited.intersection(silent):
            log.warning("Ending without %s.", ", ".join(map(event.worker.name_of, sorted(left))))
            self.awaited -= left

    @on(Scored)
    def count(self, event: Received[Scored, Server]) -> None:
        if event.sender in self.awaited:
            self.awaited.remove(event.sender)
            self.receipts[event.sender] = _usable(event.worker, event.sender, event.payload.counts)


def _usable(server: Server, site: int, sent: Counts) -> Counts:
    """Checks the counts by bands apart from the others, which are of use without them."""
    counts = usable_counts(server, site, {name: array for name, array in sent.items() if name != BANDS})
    if not (BANDS in sent and "scores" in counts):
        return counts
    try:
        check_counts({BANDS: sent[BANDS]}, {BANDS: blank_bands()})
        if not covers(sent[BANDS], counts["scores"]):
            raise Refused("they are not of the same functions as its score histogram")
    except Refused as fault:
        log.warning("Refused the counts by length of %s: %s.", server.name_of(site), fault)
        return counts
    return counts | {BANDS: sent[BANDS]}
