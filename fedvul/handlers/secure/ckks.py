"""One party makes the round's key and seals it for the others. The server adds, and a party decrypts the sum.

CKKS is approximate, and a decryption's noise beside its ciphertext gives the key away (Li and Micciancio, 2021). Here
the values are whole numbers and the noise is far below 1/2, so the rounded sum is exact and carries none of it.
"""

from typing import Any

import numpy as np
import torch

from fedvul.core.errors import Refused, require
from fedvul.core.fields import scratch
from fedvul.handlers.method import register_method
from fedvul.handlers.secure.base import Party, SecureAggregation
from fedvul.handlers.secure.fixed_point import VectorLayout
from fedvul.handlers.secure.messages import Boxes, Deal, PublicKeys, Reveal, Revealed
from fedvul.handlers.secure.phases import Abandoned, Exchange, PhasedRounds, Query

#: SEAL accepts these only at 128-bit security or more. Of the first prime's 60 bits, 22 hold noise and 36 the value.
_DEGREE, _PRIME_BITS, _SCALE_BITS = 4096, [60, 40], 22
_SLOTS = _DEGREE // 2
#: A row holds a ciphertext's length, two polynomials and headers. All are padded, so that an update has one shape.
_ROW_BYTES = 4 + 2 * 8 * _DEGREE + 508
#: Parts other than the delta can be large, so each of their numbers takes two slots.
_LOW_BITS = 26


@register_method("ckks")
class Ckks(SecureAggregation):
    """Homomorphic aggregation: the server adds encrypted updates, and never holds the key (Cheon et al., 2017)."""

    keyless: Any = scratch()

    has_one_dealer = True
    update_expansion = 9
    delta_bits = 36

    def __post_init__(self) -> None:
        require("he", self.label, "tenseal", "cryptography")

    def deal(self, party: Party) -> tuple[dict[int, bytes], bytes]:
        import tenseal

        context = tenseal.context(
            tenseal.SCHEME_TYPE.CKKS, _DEGREE, coeff_mod_bit_sizes=_PRIME_BITS,
            encryption_type=tenseal.ENCRYPTION_TYPE.SYMMETRIC, n_threads=1,
        )  # fmt: skip
        with_key, keyless = (
            context.serialize(save_secret_key=secret, save_galois_keys=False, save_relin_keys=False)
            for secret in (True, False)
        )
        return dict.fromkeys(party.roster, with_key), keyless

    def conceal(self, party: Party, vector: np.ndarray, layout: VectorLayout) -> torch.Tensor:
        import tenseal

        self.require_enough(party, len(party.roster))
        context, (delta, rest) = _own_context(party), np.split(vector, [layout.delta_size])
        values = np.concatenate([delta, rest % (1 << _LOW_BITS), rest >> _LOW_BITS])
        chunks = np.pad(values, (0, -len(values) % _SLOTS)).reshape(-1, _SLOTS).astype(np.float64)
        return _pack([tenseal.ckks_vector(context, chunk, 2.0**_SCALE_BITS) for chunk in chunks])

    def reveal(self, party: Party, request: Reveal) -> dict[int, bytes]:
        self.require_enough(party, len(request.survivors))
        if request.total is None:
            raise Refused("there is no sum to decrypt")
        chunks = [np.rint(vector.decrypt()) for vector in _unpack(request.total, _own_context(party))]
        return {party.slot: np.concatenate(chunks).astype("<i8").tobytes()}

    def gather_boxes(self, attempt: str, roster: dict[int, PublicKeys]) -> Exchange[dict[int, Boxes]]:
        def is_valid(boxes: Boxes) -> bool:
            try:
                self.keyless = _context(boxes.for_server)
            except Refused:
                return False
            return boxes.fit(roster, most_bytes=4 * _ROW_BYTES) and not self.keyless.has_secret_key()

        for slot in roster:
            if boxes := (yield Query([Deal(slot, attempt, roster)], Boxes, is_valid)):
                return boxes
        raise Abandoned("no client is left to make a key")

    def template(self, layout: VectorLayout) -> torch.Tensor:
        rows = -(-(2 * layout.size - layout.delta_size) // _SLOTS)
        return torch.empty(rows, _ROW_BYTES, dtype=torch.uint8, device="meta")

    def add(self, total: Any, hidden: torch.Tensor) -> Any:
        vectors = _unpack(hidden, self.keyless)
        try:
            return [vector.add_(other) for vector, other in zip(vectors, total, strict=True)] if total else vectors
        except (ValueError, RuntimeError) as error:
            raise Refused("its ciphertexts cannot be added to the others") from error

    def recover_sum(self, rounds: PhasedRounds) -> Exchange[np.ndarray]:
        survivors, total, layout = sorted(rounds.survivors), _pack(rounds.total), rounds.layout

        def is_valid(reply: Revealed) -> bool:
            return len(reply.content.get(reply.slot, b"")) == 8 * _SLOTS * len(total)

        for slot in survivors:
            if replies := (yield Query([Reveal(slot, rounds.attempt, survivors, total)], Revealed, is_valid)):
                ends = [layout.delta_size, layout.size, 2 * layout.size - layout.delta_size]
                delta, low, high, _ = np.split(np.frombuffer(replies[slot].content[slot], "<i8"), ends)
                return np.concatenate([delta, low + (high << _LOW_BITS)])
        raise Abandoned("no client is left to decrypt the sum")


def _context(blob: bytes) -> Any:
    import tenseal

    try:
        return tenseal.context_from(blob, n_threads=1)
    except (ValueError, RuntimeError) as error:
        raise Refused("the round's key is malformed") from error


def _own_context(party: Party) -> Any:
    context = _context(next(iter(party.received.values()), b""))
    if not context.has_secret_key():
        raise Refused("the round's key is missing")
    return context


def _pack(vectors: list[Any]) -> torch.Tensor:
    rows = np.zeros((len(vectors), _ROW_BYTES), np.uint8)
    for row, vector in zip(rows, vectors, strict=True):
        blob = vector.serialize()
        row[: 4 + len(blob)] = np.frombuffer(len(blob).to_bytes(4, "little") + blob, np.uint8)
    return torch.from_numpy(rows)


def _unpack(rows: torch.Tensor, context: Any) -> list[Any]:
    import tenseal

    blobs = (row[4 : 4 + int.from_bytes(row[:4].tobytes(), "little")].tobytes() for row in rows.numpy())
    try:
        vectors = [tenseal.ckks_vector_from(context, blob) for blob in blobs]
    except (ValueError, RuntimeError) as error:
        raise Refused("a ciphertext is malformed") from error
    if any(vector.size() != _SLOTS for vector in vectors):
        raise Refused("a ciphertext is malformed")
    return vectors
