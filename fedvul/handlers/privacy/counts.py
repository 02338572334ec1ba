"""A deployed site chooses for itself how much its validation and test counts show."""

from typing import Literal

from fedvul.core.errors import Refused
from fedvul.core.events import on
from fedvul.core.progress import log
from fedvul.handlers.protocol.client_side import validate_model
from fedvul.handlers.protocol.events import CountsLeaving, Joining
from fedvul.handlers.protocol.messages import WITHHOLDS_COUNTS, Declined, Validation
from fedvul.handlers.secure.base import SecureAggregation
from fedvul.handlers.secure.fixed_point import CountLayout
from fedvul.handlers.secure.messages import HIDES_COUNTS, HiddenCounts, ValidateHidden
from fedvul.models.tasks.problem import Counts, Problem
from fedvul.workers.client import Client
from fedvul.workers.worker import Received


class SharedCounts:
    """Coarse counts have the form of exact ones, and any client may send none, so any release's server takes both."""

    def __init__(self, way: Literal["send", "summed", "withhold"], least: int) -> None:
        self._way, self._least = way, least
        self._has_warned = False

    def coarse(self, problem: Problem, counts: Counts) -> Counts:
        return problem.coarsened(counts, self._least) if counts and self._least > 1 else counts

    @on(Joining)
    def declare(self, event: Joining) -> None:
        """A site with nothing to add stays out of a hidden sum, where it would only seem to hide the others."""
        client, scheme = event.client, _scheme(event.client)
        if not len(val := client.data.val):
            return
        # Whether any counts are left depends on the labels alone, so any weights will do.
        too_few = self._least > 1 and not self.coarse(client.problem, client.problem.tally(client.host.infer(val), val))
        if too_few:
            log.warning("This site's %d validation examples fill no group of distribute.min_group.", len(val))
        if too_few or self._way == "withhold" or (self._way == "summed" and not scheme):
            event.facts[WITHHOLDS_COUNTS] = True
        elif scheme:
            event.facts[HIDES_COUNTS] = True

    @on(CountsLeaving)
    def limit(self, event: CountsLeaving) -> None:
        allowed = dict(self.coarse(event.client.problem, event.counts)) if self._way == "send" else {}
        event.counts.clear()
        event.counts.update(allowed)
        if allowed and _scheme(event.client) and not self._has_warned:
            self._has_warned = True
            log.warning(
                "The server asks for validation counts outside a hidden sum, as an earlier release does, so it sees "
                "this site's. Set distribute.val_counts summed to keep them."
            )

    @on(ValidateHidden)
    def hide(self, event: Received[ValidateHidden, Client]) -> None:
        client, request = event.worker, event.payload
        counts = self.coarse(client.problem, validate_model(client, request.model))
        if not request.briefing:
            event.reply(Validation({}))
            return
        try:
            if not (counts and self._way != "withhold" and (scheme := _scheme(client))):
                raise Refused("it has no counts to send")
            party, layout = scheme.briefed(request.slot, request.briefing), CountLayout(counts)
            event.reply(HiddenCounts(request.slot, scheme.conceal_once(party, layout.of_counts(counts), layout)))
        except Refused as fault:
            event.reply(Declined(request.slot, str(fault)))


def _scheme(client: Client) -> SecureAggregation | None:
    return next((method for method in client.methods if isinstance(method, SecureAggregation)), None)
