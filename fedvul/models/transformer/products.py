"""Matrices are multiplied by the faster of the two libraries at hand.

torch multiplies with Intel's MKL, which on AMD processors reaches about three quarters of the rate of NumPy's OpenBLAS.
The choice goes by the processor and never by a timing, so that a machine always rounds the same way.
"""

import platform
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from threadpoolctl import ThreadpoolController
from torch import Tensor


def linear(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Does what `torch.nn.functional.linear` does, for a matrix of rows."""
    plain = rows.is_cpu and rows.dtype == weight.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    # With more threads, the two libraries' pools would each spin while the other works.
    if not (plain and torch.get_num_threads() == 1 and prefers_openblas()):
        return torch.nn.functional.linear(rows, weight, bias)
    product = _Linear.apply(rows, weight)
    return product if bias is None else product.add_(bias)


@cache
def prefers_openblas() -> bool:
    description = Path("/proc/cpuinfo")
    processor = description.read_text() if description.exists() else platform.processor()
    return "AuthenticAMD" in processor and torch.backends.mkl.is_available() and bool(_openblas())


@cache
def _openblas() -> list[Any]:
    return ThreadpoolController().select(internal_api="openblas").lib_controllers


@contextmanager
def _one_thread() -> Iterator[None]:
    """Limits OpenBLAS to one thread. threadpoolctl's own `limit` takes longer than a small product."""
    before = [(library, library.get_num_threads()) for library in _openblas()]
    for library, _ in before:
        library.set_num_threads(1)
    try:
        yield
    finally:
        for library, threads in before:
            library.set_num_threads(threads)


def _multiply(left: Tensor, right: Tensor) -> Tensor:
    product = left.new_empty(len(left), right.shape[1])
    with _one_thread(), np.errstate(all="ignore"):  # as in torch, an overflow shows in the loss
        np.matmul(left.numpy(force=True), right.numpy(force=True), out=product.numpy())
    return product


# This is an operator, and not a plain function, so that torch's profiler and its counter of FLOPs see it.
torch.library.define("fedvul::multiply", "(Tensor left, Tensor right) -> Tensor")
torch.library.impl("fedvul::multiply", "cpu", _multiply)
multiply = torch.ops.fedvul.multiply


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(rows if weight.requires_grad else None, weight)
        return multiply(rows, weight.T)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None]:
        """Computes the gradients with `_Linear` itself, so that they can be differentiated again."""
        (rows, weight), gradient = ctx.saved_tensors, gradient.contiguous()
        return (
            _Linear.apply(gradient, weight.T) if ctx.needs_input_grad[0] else None,
            _Linear.apply(gradient.T, rows.T) if ctx.needs_input_grad[1] else None,
        )
