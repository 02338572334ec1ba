"""Privacy noise and secret samples are drawn here."""

import os
import secrets
from functools import cached_property

import numpy as np
import torch

from fedvul.core.tensors import Tensors
from fedvul.handlers.privacy.chacha import KEY_BYTES, keystream

_CPU = torch.device("cpu")
#: A GPU draws so many values from one key, which bounds the memory that the cipher takes.
_VALUES_A_KEY = 1 << 23


class Randomness:
    """The operating system supplies it, since all parties know the run's seed. A simulation passes a `seed`.

    Noise is drawn on `device`. A GPU takes only fresh keys from the operating system, and stretches them itself.
    """

    def __init__(self, seed: int | None, device: torch.device = _CPU) -> None:
        self._seeded = None if seed is None else torch.Generator().manual_seed(seed)
        self._device = device

    def sample(self, size: int, rate: float) -> np.ndarray:
        """Draws each index below `size`, independently with probability `rate`."""
        return np.flatnonzero(self._uniform(size).numpy() < rate)

    def noisy(self, tensors: Tensors, deviation: float) -> Tensors:
        """Returns the tensors with independent Gaussian noise on every entry."""
        sizes = [tensor.numel() for tensor in tensors.values()]
        on_cpu = self._device.type == "cpu"
        draws = map(self._normal, sizes) if on_cpu else self.normal_on_device(sum(sizes)).split(sizes)
        return {
            name: tensor.add(draw.view(tensor.shape).to(tensor), alpha=deviation)
            for (name, tensor), draw in zip(tensors.items(), draws, strict=True)
        }

    def normal_on_device(self, count: int) -> torch.Tensor:
        """Draws standard normal values with the device's own operations, and never waits for it."""
        values = torch.empty(count, device=self._device)
        if self._seeded:
            return values.normal_(generator=self._seeded_on_device)
        for part in values.split(_VALUES_A_KEY):
            words = keystream(os.urandom(KEY_BYTES), len(part) // 8 + 1, self._device).flatten().view(torch.int64)
            part.copy_(torch.special.ndtri(_open_unit((words[: len(part)] & ((1 << 52) - 1)).double())))
        return values

    def conceal_dropout(self) -> None:
        """Seeds dropout in secret, since an example's masks depend on its place in the sample.

        If they were known, one more example would change every other's gradient, and move the sum by more than the
        clip.
        """
        if not self._seeded:
            torch.manual_seed(secrets.randbits(63))

    @cached_property
    def _seeded_on_device(self) -> torch.Generator:
        return torch.Generator(self._device).manual_seed(int(torch.randint(1 << 62, (), generator=self._seeded)))

    def _uniform(self, count: int) -> torch.Tensor:
        if self._seeded:
            return torch.rand(count, dtype=torch.float64, generator=self._seeded)
        bits = np.frombuffer(os.urandom(8 * count), np.uint64) >> np.uint64(12)
        return _open_unit(torch.from_numpy(bits.astype(np.float64)))

    def _normal(self, count: int) -> torch.Tensor:
        if self._seeded:
            return torch.randn(count, generator=self._seeded)
        return torch.special.ndtri(self._uniform(count))


def _open_unit(bits: torch.Tensor) -> torch.Tensor:
    """Spreads whole numbers of 52 bits evenly between 0 and 1, reaching neither."""
    return (bits + 0.5) * 2.0**-52
