"""GELU has a compiled kernel, since torch's backward pass of it is slow."""

from typing import Any

import torch
from torch import Tensor, nn

from fedvul.models import kernels
from fedvul.models.transformer.dense import has_hooks


def activate(function: nn.Module, values: Tensor) -> Tensor:
    """Returns `function(values)`, by the kernel if that is transformers' exact GELU."""
    is_gelu = type(function).__name__ == "GELUActivation" and not has_hooks(function)
    return _Gelu.apply(values) if is_gelu and kernels.cover(values) else function(values)


class _Gelu(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor) -> Tensor:
        ctx.save_for_backward(values)
        return _run(values, None)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        (values,) = ctx.saved_tensors
        if torch.is_grad_enabled():  # for a second derivative
            return torch.ops.aten.gelu_backward(gradient, values)
        return _run(values, gradient.contiguous())


def _run(values: Tensor, gradient: Tensor | None) -> Tensor:
    result, count = values.new_empty(values.shape), values.numel()
    kernels.run("gelu", kernels.workers_for(count), result, values.contiguous(), gradient, count)
    return result
