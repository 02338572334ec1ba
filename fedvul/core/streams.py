"""Random streams are keyed by purpose, so that no result depends on the order in which work happens."""

import hashlib

import numpy as np


def stream_seed(seed: int, purpose: str, *key: int | str) -> int:
    """Returns a 63-bit seed that depends on every argument and on nothing else."""
    text = "\0".join(map(str, (seed, purpose, *key)))
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8], "little") >> 1


def stream(seed: int, purpose: str, *key: int | str) -> np.random.Generator:
    """Returns random numbers that depend on the seed, the purpose and the key, and on nothing else."""
    return np.random.default_rng(stream_seed(seed, purpose, *key))
