"""Each pair of parties agrees on a mask, which one adds and the other subtracts.

Each also adds a mask of its own. The server later learns, of each party, either that mask or the key to its pairwise
ones, and never both: so an update that arrives after its sender was given up stays hidden.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch

from fedvul.core.fields import option
from fedvul.handlers.method import register_method
from fedvul.handlers.secure import shamir
from fedvul.handlers.secure.base import Party, SecureAggregation
from fedvul.handlers.secure.ciphers import agree, key_stream, new_key
from fedvul.handlers.secure.fixed_point import VectorLayout
from fedvul.handlers.secure.messages import PublicKeys, Reveal, Revealed
from fedvul.handlers.secure.phases import Abandoned, Exchange, PhasedRounds, Query


@register_method("masking")
@dataclass
class Masking(SecureAggregation):
    """Secure aggregation by pairwise masks, which survives clients that drop out (Bonawitz et al., 2017)."""

    threshold: float = option(
        0.66,
        "The share of a round's clients that must stay to its end; fewer can recover no key.",
        above=0.5,
        at_most=1,
    )

    def fewest(self, roster: int) -> int:
        return max(self.secure.min_clients, math.ceil(self.threshold * roster - 1e-9))

    def deal(self, party: Party) -> tuple[dict[int, bytes], bytes]:
        party.seeds, threshold = {party.slot: new_key()}, self.fewest(len(party.roster))
        of_seed = shamir.split(party.seeds[party.slot], party.roster, threshold)
        of_key = shamir.split(party.mask_key, party.roster, threshold)
        return {slot: of_seed[slot] + of_key[slot] for slot in party.roster}, b""

    def conceal(self, party: Party, vector: np.ndarray, layout: VectorLayout) -> torch.Tensor:
        self.require_enough(party, len(party.received))
        vector += key_stream(party.seeds[party.slot], len(vector))
        peers = (party.roster[slot] for slot in party.received if slot != party.slot)
        _add_pairwise_masks(vector, party.slot, party.mask_key, peers, party.attempt)
        return torch.from_numpy(vector)

    def reveal(self, party: Party, request: Reveal) -> dict[int, bytes]:
        self.require_enough(party, len(survivors := party.received.keys() & request.survivors))
        of_seed, of_key = slice(shamir.SHARE_BYTES), slice(shamir.SHARE_BYTES, None)
        return {slot: shares[of_seed if slot in survivors else of_key] for slot, shares in party.received.items()}

    def recover_sum(self, rounds: PhasedRounds) -> Exchange[np.ndarray]:
        survivors, dealers, total = sorted(rounds.survivors), rounds.boxes.keys(), rounds.total

        def is_valid(reply: Revealed) -> bool:
            return reply.content.keys() == dealers and set(map(len, reply.content.values())) == {shamir.SHARE_BYTES}

        replies = yield Query([Reveal(slot, rounds.attempt, survivors) for slot in survivors], Revealed, is_valid)
        if len(replies) < (needed := self.fewest(len(rounds.roster))):
            raise Abandoned(f"{len(replies)} clients are left to unmask the sum, and {needed} are needed")
        for slot in dealers:
            secret = shamir.combine({holder: replies[holder].content[slot] for holder in list(replies)[:needed]})
            if slot in rounds.survivors:
                total -= key_stream(secret, len(total))
            else:  # what its own update would have cancelled
                _add_pairwise_masks(total, slot, secret, (rounds.roster[other] for other in survivors), rounds.attempt)
        return total


def _add_pairwise_masks(vector: np.ndarray, slot: int, key: bytes, peers: Iterable[PublicKeys], attempt: str) -> None:
    for peer in peers:
        mask = key_stream(agree(key, peer.for_masks, f"mask {attempt}"), len(vector))
        (np.add if slot < peer.slot else np.subtract)(vector, mask, out=vector)
