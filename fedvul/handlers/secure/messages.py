"""A round of secure aggregation exchanges these payloads. A party is a task, and is known by its slot."""

from dataclasses import dataclass

import torch

from fedvul.core.codec import wire_type
from fedvul.handlers.protocol.messages import Validate

#: This part of a task holds its `Briefing`, and an update has no other part.
HIDDEN = "hidden"
#: Only a site that joins with this fact gets a `ValidateHidden`, since an earlier release would refuse one.
HIDES_COUNTS = "hides_counts"


@wire_type("secure_invite")
@dataclass(frozen=True)
class Invite:
    slot: int
    attempt: str  # random, so that a round that a restarted server plays again shares no message with the first try


@wire_type("secure_keys")
@dataclass(frozen=True)
class PublicKeys:
    slot: int
    for_boxes: bytes
    for_masks: bytes  # a second pair, since the server learns the private half if the party drops out


@wire_type("secure_deal")
@dataclass(frozen=True)
class Deal:
    slot: int
    attempt: str
    roster: dict[int, PublicKeys]


@wire_type("secure_boxes")
@dataclass(frozen=True)
class Boxes:
    slot: int
    sealed: dict[int, bytes]  # one for each party, which alone can open it
    for_server: bytes

    def fit(self, roster: dict[int, PublicKeys], most_bytes: int) -> bool:
        """Checks that each party has a box of modest size. A huge one would make a task too large for its receiver."""
        return self.sealed.keys() == roster.keys() and all(len(box) <= most_bytes for box in self.sealed.values())


@wire_type("secure_briefing")
@dataclass(frozen=True)
class Briefing:
    attempt: str
    roster: dict[int, PublicKeys]
    boxes: dict[int, bytes]  # by who dealt them
    shares: dict[str, float]  # of each part, in the mean


@wire_type("secure_reveal")
@dataclass(frozen=True)
class Reveal:
    slot: int
    attempt: str
    survivors: list[int]  # whose updates are in the sum
    total: torch.Tensor | None = None


@wire_type("secure_revealed")
@dataclass(frozen=True)
class Revealed:
    slot: int
    content: dict[int, bytes]


@wire_type("secure_evaluate")
@dataclass(frozen=True)
class ValidateHidden(Validate):
    slot: int
    briefing: Briefing | None  # With none, there is no sum to hide the counts in, and the site keeps them.


@wire_type("secure_metrics")
@dataclass(frozen=True)
class HiddenCounts:
    slot: int
    vector: torch.Tensor
