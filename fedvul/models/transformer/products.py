"""Matrices are multiplied by the fastest code at hand.

torch multiplies with Intel's MKL, which is slow on AMD processors. There the compiled kernel does it, or without one,
NumPy's OpenBLAS. The choice goes by the processor and never by a timing, so that a machine always rounds the same way.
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
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

from fedvul.models import kernels

#: With fewer multiplications than this, the call costs more than the product, and torch's call is the cheapest.
_SMALL = 1 << 18
#: Up to so many rows, it pays to swap the factors where that spares the kernel from transposing the right one.
_FEW_ROWS = 16


def linear(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Does what `torch.nn.functional.linear` does, for a matrix of rows. `bias` is broadcast to the result."""
    if (
        rows.numel() * weight.shape[0] >= _SMALL
        and rows.dim() == 2
        and rows.is_cpu
        and weight.is_cpu
        and rows.dtype == weight.dtype == (weight if bias is None else bias).dtype == torch.float32
        and avoids_mkl()
        and not torch.is_autocast_enabled("cpu")
        and not is_in_torch_dispatch_mode()  # such as the counter of FLOPs, which sees only torch's products
        # With more threads, the pools of torch and OpenBLAS would each spin while the other works.
        and (kernels.library() or (torch.get_num_threads() == 1 and _openblas()))
    ):
        return _Linear.apply(rows, weight, bias)
    return torch.nn.functional.linear(rows, weight, bias)


@cache
def avoids_mkl() -> bool:
    description = Path("/proc/cpuinfo")
    processor = description.read_text() if description.exists() else platform.processor()
    return "AuthenticAMD" in processor and torch.backends.mkl.is_available()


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


def _multiply(left: Tensor, right: Tensor, start: Tensor | None = None) -> Tensor:
    """Returns start + left @ right."""
    if torch.is_grad_enabled():  # for a second derivative
        return linear(left, right.T, start)
    (rows, depth), (right_rows, columns) = left.shape, right.shape
    if not kernels.library() or depth != right_rows:  # NumPy says what is wrong with the shapes.
        product = left.new_empty(rows, columns)
        with _one_thread(), np.errstate(all="ignore"):  # as in torch, an overflow shows in the loss
            np.matmul(left.numpy(force=True), right.numpy(force=True), out=product.numpy())
        return product if start is None else product.add_(start)
    if rows <= _FEW_ROWS < columns and right.stride(1) != 1:
        product = _multiply(right.T, left.T).T.contiguous()
        return product if start is None else product.add_(start)
    product = left.new_empty(rows, columns)
    if start is not None and (start := start.expand(rows, columns)).stride(1) != 1:
        start = start.contiguous()
    workers = kernels.workers_for(rows * depth * columns // 16)  # A vector does 16 multiplications at once.
    kernels.run("multiply", workers, product, start, left, right, rows, depth, columns)
    return product


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(rows if weight.requires_grad else None, weight)
        ctx.bias_shape = None if bias is None else bias.shape
        return _multiply(rows, weight.T, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (rows, weight), needed, gradient = ctx.saved_tensors, ctx.needs_input_grad, gradient.contiguous()
        d_weight = None
        if needed[1]:  # It is laid out as the weight is, since sums of unlike layouts are slow.
            d_weight = _multiply(gradient.T, rows) if weight.stride(1) == 1 else _multiply(rows.T, gradient).T
        d_bias = gradient.sum_to_size(ctx.bias_shape) if needed[2] else None
        return _multiply(gradient, weight) if needed[0] else None, d_weight, d_bias
