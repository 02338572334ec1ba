"""Each party splits its update into one share a party, and sends the server the sum of the shares that it holds.

All shares but a party's own are uniform, so they travel as the seeds of their key streams.
"""

import numpy as np
import torch

from fedvul.core.errors import Refused
from fedvul.handlers.method import register_method
from fedvul.handlers.secure.base import Party, SecureAggregation
from fedvul.handlers.secure.ciphers import KEY_BYTES, key_stream, new_key
from fedvul.handlers.secure.fixed_point import VectorLayout
from fedvul.handlers.secure.phases import Abandoned, Exchange, PhasedRounds


@register_method("secret_sharing")
class SecretSharing(SecureAggregation):
    """Additive secret sharing, as in FederatedScope: a round needs every client. Joins by federate.use_ss."""

    is_companion = True
    switches = {"federate.use_ss": True}

    def deal(self, party: Party) -> tuple[dict[int, bytes], bytes]:
        party.seeds = {slot: new_key() for slot in party.roster}
        return party.seeds, b""

    def conceal(self, party: Party, vector: np.ndarray, layout: VectorLayout) -> torch.Tensor:
        self.require_enough(party, len(party.received))
        for slot, seed in party.received.items():
            if len(seed) != KEY_BYTES:
                raise Refused("another client's share is malformed")
            if slot != party.slot:
                vector -= key_stream(party.seeds[slot], len(vector))
                vector += key_stream(seed, len(vector))
        return torch.from_numpy(vector)

    def recover_sum(self, rounds: PhasedRounds) -> Exchange[np.ndarray]:
        if missing := len(rounds.boxes) - len(rounds.survivors):
            raise Abandoned(f"the shares that {missing} of {len(rounds.boxes)} clients hold are missing")
        yield from ()
        return rounds.total
