"""The server adds up the counts that its clients report of a model's results on their data."""

from dataclasses import dataclass, field

from fedvul.core.errors import Refused
from fedvul.core.progress import log
from fedvul.core.tensors import Tensors
from fedvul.handlers.protocol.checks import check_counts
from fedvul.models.tasks.problem import Counts, add_counts
from fedvul.workers.server import Server


@dataclass(eq=False)
class PendingValidation:
    round: int
    model: Tensors
    awaited: set[int]
    counts: Counts = field(default_factory=dict)

    def include(self, server: Server, client: int, counts: Counts) -> None:
        if client not in self.awaited:
            log.warning("Refused the counts of %s: they were not asked for.", server.name_of(client))
            return
        self.awaited.remove(client)
        self.counts = add_counts(self.counts, usable_counts(server, client, counts))


def usable_counts(server: Server, client: int, counts: Counts) -> Counts:
    """Returns the counts, or none if they fail their checks. A client with no data sends none either."""
    try:
        if counts:
            check_counts(counts, server.blank_tally)
    except Refused as fault:
        log.warning("Refused the counts of %s: %s.", server.name_of(client), fault)
        return {}
    return counts
