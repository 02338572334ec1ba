"""A reach says how far a token can see, which makes attention causal, local or both."""

from typing import NamedTuple

import torch


class Reach(NamedTuple):
    """These are counts of tokens on either side of a query, and None is no limit."""

    behind: int | None = None
    ahead: int | None = None

    def within(self, longest: int) -> "Reach":
        """Drops the windows that hold the whole of any sequence up to this length."""
        return Reach(*(None if side and side >= longest - 1 else side for side in self))

    def allows(self, offsets: torch.Tensor) -> torch.Tensor:
        """Says which keys are seen, from each one's position less its query's."""
        behind, ahead = (torch.inf if side is None else side for side in self)
        return (offsets >= -behind) & (offsets <= ahead)

    def bias(self, queries: int, keys: int, device: torch.device) -> torch.Tensor:
        """Returns a mask to add to the scores, as [queries, keys]. The queries are the last of the keys' positions."""
        positions = torch.arange(keys, device=device)
        return torch.where(self.allows(positions - positions[keys - queries :, None]), 0.0, -torch.inf)


EVERYWHERE, CAUSAL = Reach(), Reach(ahead=0)
