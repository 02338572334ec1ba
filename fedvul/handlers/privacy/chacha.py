"""ChaCha20 in tensor operations lets a GPU stretch a secret key into random bits, as Linux does on the CPU.

torch's own generators are not cryptographic: some of their output gives away the rest.
"""

import numpy as np
import torch

from fedvul.models.batch import to_device

KEY_BYTES = 32
_CONSTANT, _NONCE_AND_COUNTER = b"expand 32-byte k", bytes(16)


def keystream(key: bytes, blocks: int, device: torch.device) -> torch.Tensor:
    """Returns the first blocks of RFC 8439's stream, as 16 int32 words each. The nonce is 0, so a key serves once."""
    words = np.frombuffer(_CONSTANT + key + _NONCE_AND_COUNTER, "<i4").astype(np.int32)
    start = to_device(words, device)[:, None].repeat(1, blocks)
    start[12] = torch.arange(blocks, dtype=torch.int32, device=device)
    a, b, c, d = start.clone().split(4)
    for turn in (-1, 1) * 10:
        for left, right, mixed, bits in ((a, b, d, 16), (c, d, b, 12), (a, b, d, 8), (c, d, b, 7)):
            _rotate(mixed.bitwise_xor_(left.add_(right)), bits)
        # Shifting the rows makes the diagonals the next round's columns, and shifting them back restores the columns.
        b, c, d = b.roll(turn, 0), c.roll(2, 0), d.roll(-turn, 0)
    return torch.cat([a, b, c, d]).add_(start).T.contiguous()


def _rotate(words: torch.Tensor, bits: int) -> None:
    wrapped = (words >> (32 - bits)).bitwise_and_((1 << bits) - 1)  # The shift copies the sign, and the mask clears it.
    words.bitwise_left_shift_(bits).bitwise_or_(wrapped)
