"""A model has learned from a site only if that site trained in the exported round or an earlier one."""

from collections.abc import Mapping, Sequence
from typing import Any

from fedvul.core.events import on
from fedvul.handlers.protocol.events import ModelStepped
from fedvul.results.run_folder import RunFolder
from fedvul.results.status.sent import sent_messages
from fedvul.results.wording import listed

_SIZES = "client_samples"


class SizeLog:
    @on(ModelStepped)
    def note(self, event: ModelStepped) -> None:
        """A restarted server knows only the sites that join again, so each round's record keeps their sizes."""
        event.record[_SIZES] = [event.server.members[site].samples for site in event.record["clients"]]


def contributors(history: Sequence[Mapping[str, Any]], until: int, sizes: Mapping[int, int]) -> dict[int, int]:
    """Returns the size of each site that trained up to a round. `sizes` serves for records that lack them."""
    found: dict[int, int] = {}
    for record in history[:until]:
        known = record.get(_SIZES) or [sizes.get(site, 0) for site in record["clients"]]
        found.update(zip(record["clients"], known, strict=True))
    return found


def left_out_warning(names: Sequence[str], round: int) -> str:
    return (
        f"Round {round} was chosen on validation data, and {listed(names)} had not trained by then. The model has "
        "learned nothing from that data, and its card does not count it."
    )


def joined_in(folder: RunFolder) -> int:
    """Returns the round in which a site first joined, from its log of what it sent."""
    return next((message["round"] for message in sent_messages(folder.sent)), 0)
