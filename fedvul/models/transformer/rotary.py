"""Rotary positions turn each query and key by angles that grow with its position (Su et al., 2021)."""

from typing import Any, NamedTuple

import torch
from torch import Tensor


class Rotation(NamedTuple):
    """Both tensors are [rows, 1, half of a head's width]. Column i of a head turns with column i + half."""

    cos: Tensor
    sin: Tensor

    @classmethod
    def of(cls, cos: Tensor, sin: Tensor) -> "Rotation":
        """Takes the tables of transformers, which are [1, rows, width] and hold each angle twice."""
        return cls(*(table[0, :, None].chunk(2, -1)[0].contiguous() for table in (cos, sin)))

    def at(self, rows: Tensor) -> "Rotation":
        return Rotation(self.cos[rows], self.sin[rows])

    def turn(self, heads: Tensor) -> Tensor:
        return _Turn.apply(heads, self.cos, self.sin)


class _Turn(torch.autograd.Function):
    """The stock form copies the heads five times, and more on the way back. The gradient is the opposite turn."""

    @staticmethod
    def forward(ctx: Any, heads: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        ctx.save_for_backward(cos, sin)
        halves = heads.to(torch.promote_types(heads.dtype, cos.dtype)).unflatten(-1, (2, -1))
        turned = halves * cos[:, :, None]
        turned[:, :, 0].addcmul_(halves[:, :, 1], sin, value=-1)
        turned[:, :, 1].addcmul_(halves[:, :, 0], sin)
        return turned.flatten(2).to(heads.dtype)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        cos, sin = ctx.saved_tensors
        return _Turn.apply(gradient, cos, -sin), None, None
