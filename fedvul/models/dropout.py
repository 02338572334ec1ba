"""Dropout is drawn from raw 16-bit random words, which on a CPU costs a fraction of torch's Bernoulli draws."""

from math import prod
from typing import Any

import numpy as np
import torch
from torch import nn

_WORDS = 1 << 16


class Masks:
    """This source of dropout masks is seeded from torch's generator, so seeding and checkpointing work as usual."""

    def __init__(self, rate: float) -> None:
        self._bits = np.random.SFC64(int(torch.randint(1 << 62, ())))
        self._cut = min(round(rate * _WORDS), _WORDS - 1)
        self.scale = _WORDS / (_WORDS - self._cut)  # for the rate as rounded, so that the mean is kept exactly

    def draw(self, shape: tuple[int, ...]) -> torch.Tensor:
        """Returns a mask of bytes, with 1 to keep and 0 to drop."""
        size = prod(shape)
        words = self._bits.random_raw(-(-size // 4)).view(np.uint16)[:size]
        return torch.from_numpy((words >= self._cut).view(np.uint8)).view(shape)


class _Drop(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: torch.Tensor, rate: float) -> torch.Tensor:
        masks = Masks(rate)
        keep, ctx.scale = masks.draw(values.shape), masks.scale
        ctx.save_for_backward(keep)
        return keep.to(values.dtype).mul_(values).mul_(ctx.scale)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None]:
        return ctx.saved_tensors[0].to(gradient.dtype).mul_(gradient).mul_(ctx.scale), None


def dropout(values: torch.Tensor, rate: float, training: bool) -> torch.Tensor:
    if training and rate and values.is_cpu:
        return _Drop.apply(values, rate)
    return nn.functional.dropout(values, rate, training)


class CheapDropout(nn.Dropout):
    def forward(self, values: torch.Tensor) -> torch.Tensor:
        return dropout(values, self.p, self.training)


def cheapen_dropout(network: nn.Module) -> None:
    for name, module in list(network.named_modules()):
        if type(module) is nn.Dropout:
            network.set_submodule(name, CheapDropout(module.p))
