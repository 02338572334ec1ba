"""The validation counts of the sites that offer it are summed as updates are, with keys of their own."""

from dataclasses import dataclass

from fedvul.core.errors import Refused
from fedvul.core.progress import log
from fedvul.core.tensors import Tensors
from fedvul.handlers.protocol import events
from fedvul.handlers.protocol.checks import check_counts
from fedvul.handlers.protocol.messages import Validate
from fedvul.handlers.protocol.tracking import PendingValidation
from fedvul.handlers.secure.fixed_point import CountLayout
from fedvul.handlers.secure.messages import HIDES_COUNTS, HiddenCounts, ValidateHidden
from fedvul.handlers.secure.phases import Abandoned, Exchange, PhasedRounds, Query
from fedvul.models.tasks.problem import Counts
from fedvul.workers.server import Server


@dataclass
class SummedCountRounds(PhasedRounds):
    """The other sites validate after that sum. One that offers to hide its counts is never asked for plain ones."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._summing_counts = False

    def _gather_counts(self, server: Server, pending: PendingValidation) -> None:
        if hiding := [client for client in sorted(pending.awaited) if _hides_counts(server, client)]:
            self._advance(server, self._sum_and_go_on(server, pending, hiding))
        else:
            super()._gather_counts(server, pending)

    def _sum_and_go_on(self, server: Server, pending: PendingValidation, hiding: list[int]) -> Exchange[None]:
        self._summing_counts = True
        try:
            pending.counts = yield from self._sum_counts(server, pending, hiding)
        except (Abandoned, Refused) as reason:
            log.warning("Round %d is judged without the hidden validation counts: %s.", server.round, reason)
            self._record["unsummed_clients"] = hiding
        self._summing_counts = False
        pending.awaited.intersection_update(server.clients)
        super()._gather_counts(server, pending)

    def _sum_counts(self, server: Server, pending: PendingValidation, hiding: list[int]) -> Exchange[Counts]:
        self._begin_sum(server, dict(enumerate(hiding)), layout := CountLayout(server.blank_tally))
        if len(hiding) < (fewest := self._scheme.secure.min_clients):
            raise Abandoned(f"their sum would hold {len(hiding)} of the {fewest} sites that secure.min_clients needs")
        requests, template = [], self._scheme.template(layout)
        for slot in (yield from self._agree_on_keys()):
            model = server.ask(events.ModelToValidate(server, hiding[slot], pending.model))
            requests.append(ValidateHidden(model, slot, self._briefing(slot, {})))
            pending.awaited.remove(hiding[slot])

        def add(reply: HiddenCounts) -> bool:
            if (reply.vector.shape, reply.vector.dtype) != (template.shape, template.dtype):
                return False
            try:
                self.total = self._scheme.add(self.total, reply.vector)
            except Refused:
                return False
            return True

        self.survivors = dict.fromkeys((yield Query(requests, HiddenCounts, add)))
        counts = layout.counts((yield from self._recover()))
        check_counts(counts, server.blank_tally)
        return counts

    def _validation_request(self, server: Server, client: int, model: Tensors) -> Validate:
        return ValidateHidden(model, 0, None) if _hides_counts(server, client) else Validate(model)

    def _note_loss(self, server: Server, client: int, fault: str) -> None:
        doing = "Revealing the sum" if self.survivors else "Validating"
        log.warning("%s without %s: %s.", doing, server.name_of(client), fault)


def _hides_counts(server: Server, client: int) -> bool:
    return client in server.members and server.members[client].facts.get(HIDES_COUNTS) is True
