"""A key is split into shares, of which any `threshold` give it back and fewer say nothing (Shamir, 1979)."""

import math
import secrets
from collections.abc import Iterable, Mapping
from functools import lru_cache, reduce

from fedvul.handlers.secure.ciphers import KEY_BYTES

PRIME = 2**256 + 297
SHARE_BYTES = 33


def split(key: bytes, holders: Iterable[int], threshold: int) -> dict[int, bytes]:
    """Returns a share for each holder. Holders are numbered from 0, and the key is the polynomial's value at -1."""
    coefficients = [*(secrets.randbelow(PRIME) for _ in range(threshold - 1)), int.from_bytes(key, "big")]

    def value(point: int) -> int:
        return reduce(lambda total, coefficient: (total * point + coefficient) % PRIME, coefficients)

    return {holder: value(holder + 1).to_bytes(SHARE_BYTES, "big") for holder in holders}


def combine(shares: Mapping[int, bytes]) -> bytes:
    """Returns the key. With too few shares or a false one, the result is some other key."""
    terms = zip(_lagrange(tuple(shares)), shares.values(), strict=True)
    key = sum(factor * int.from_bytes(share, "big") for factor, share in terms) % PRIME
    return key.to_bytes(SHARE_BYTES, "big")[-KEY_BYTES:]


@lru_cache(maxsize=1)  # a round recovers every key from the same holders
def _lagrange(holders: tuple[int, ...]) -> list[int]:
    return [
        math.prod(other + 1 for other in holders if other != own)
        * pow(math.prod(other - own for other in holders if other != own), -1, PRIME)
        % PRIME
        for own in holders
    ]
