"""Privacy needs noise and samples that no other party can predict."""

import os
import secrets

import numpy as np
import torch

from fedvul.core.tensors import Tensors


class Randomness:
    """The operating system supplies it, since all parties know the run's seed. A simulation passes a `seed`."""

    def __init__(self, seed: int | None) -> None:
        self._seeded = None if seed is None else torch.Generator().manual_seed(seed)

    def sample(self, size: int, rate: float) -> np.ndarray:
        """Draws each index below `size`, independently with probability `rate`."""
        return np.flatnonzero(self._uniform(size).numpy() < rate)

    def noisy(self, tensors: Tensors, deviation: float) -> Tensors:
        """Returns the tensors with independent Gaussian noise on every entry."""
        return {
            name: tensor.add(self._normal(tensor.numel()).view(tensor.shape).to(tensor), alpha=deviation)
            for name, tensor in tensors.items()
        }

    def conceal_dropout(self) -> None:
        """Seeds dropout in secret, since an example's masks depend on its place in the sample.

        If they were known, one more example would change every other's gradient, and move the sum by more than the
        clip.
        """
        if not self._seeded:
            torch.manual_seed(secrets.randbits(63))

    def _uniform(self, count: int) -> torch.Tensor:
        if self._seeded:
            return torch.rand(count, dtype=torch.float64, generator=self._seeded)
        bits = np.frombuffer(os.urandom(8 * count), np.uint64) >> np.uint64(12)
        return torch.from_numpy((bits + 0.5) * 2.0**-52)  # never 0 or 1

    def _normal(self, count: int) -> torch.Tensor:
        if self._seeded:
            return torch.randn(count, generator=self._seeded)
        return torch.special.ndtri(self._uniform(count))
