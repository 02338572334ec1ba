"""On a CPU, one compiled kernel does all of attention, with its reach, its grouped heads and its dropout."""

import sys
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from fedvul.models import kernels
from fedvul.models.dropout import Masks
from fedvul.models.transformer.dropped_attention import blocks
from fedvul.models.transformer.reach import Reach
from fedvul.models.transformer.spans import Spans

#: The kernel takes so many queries at a time.
_BLOCK = 48
#: The kernel reads a mask in whole vectors, and so up to so many bytes beyond its end.
_OVERHANG = 16


def is_compiled(query: Tensor, rate: float) -> bool:
    """Returns whether the kernel is to be used. Whoever turns torch's fused attention off gets none of this either."""
    # Apple's processors have matrix units, which only torch's products reach.
    if not query.is_cpu or sys.platform == "darwin" or not torch.backends.cuda.flash_sdp_enabled():
        return False
    # Without dropout, torch has a fused kernel that multiplies in bfloat16.
    halved = query.dtype == torch.bfloat16 or torch.is_autocast_enabled("cpu")
    return (bool(rate) if halved else query.dtype == torch.float32) and kernels.library() is not None


def attend_compiled(
    query: Tensor, key: Tensor, value: Tensor, spans: Spans, bias: Tensor | None, rate: float, reach: Reach
) -> Tensor:
    """Does what `attention.attend` does, in float32. It drops the same weights as `attend_with_dropout`."""
    _check_shapes(query, key, value, spans, bias)
    # Computing the weights again costs one product more, so they are saved where a mask has to be saved anyway.
    saving = bool(rate) and torch.is_grad_enabled()
    bias = None if bias is None else bias.float()
    return _Attention.apply(query.float(), key.float(), value.float(), bias, spans, rate, reach, saving)


def _check_shapes(query: Tensor, key: Tensor, value: Tensor, spans: Spans, bias: Tensor | None) -> None:
    """The kernel trusts these, and would otherwise read beyond a tensor."""
    (queries, heads, width), (keys, groups, _) = query.shape, key.shape
    fits = key.shape == value.shape == (keys, groups, width) and heads % groups == 0
    fits &= (queries, keys) == (spans.queries.sum(), spans.keys.sum()) and all(spans.queries <= spans.keys)
    if not fits or (bias is not None and np.less(bias.shape, (heads, spans.queries.max(), spans.keys.max())).any()):
        raise ValueError("The queries, keys, values, spans and bias of attention do not fit together.")


def _table(spans: Spans, heads: int) -> tuple[Tensor, int, int]:
    """Returns a `Head` of attention.c for each head of each sequence, and the sizes of the mask and of the weights."""
    table, mask, weights = [], 0, 0
    for (group, queries), (_, keys), _ in blocks(spans, heads):
        rows, columns = queries.stop - queries.start, keys.stop - keys.start
        for _ in range(heads)[group]:
            table.append((queries.start, rows, keys.start, columns, mask, weights))
            mask, weights = mask + rows * columns, weights + rows * _row_length(columns)
        mask += -mask % 4  # `attend_with_dropout` draws whole 64-bit numbers for each of its blocks.
    return torch.tensor(table), mask, weights


def _row_length(keys: int) -> int:
    return keys + -keys % 32 + 16


def _by_rows(rows: Tensor) -> Tensor:
    """Returns a tensor in which each row's heads lie end to end."""
    return rows if rows.stride()[1:] == (rows.shape[2], 1) else rows.clone(memory_format=torch.contiguous_format)


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Tensor:
        *packed, bias, ctx.spans, rate, ctx.reach, saving = inputs
        table, mask_size, weights_size = _table(ctx.spans, packed[0].shape[1])
        masks = Masks(rate) if rate else None
        mask, ctx.scale = (masks.draw_only((mask_size + _OVERHANG,)), masks.scale) if masks else (None, 1.0)
        context, weights = packed[0].new_empty(packed[0].shape), packed[0].new_empty(weights_size) if saving else None
        ctx.save_for_backward(*(saved := (*packed, context, bias, table, mask, weights)))
        _run(ctx, saved, [None] * 5)
        return context

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        query, key, value, _, bias, *_ = saved = ctx.saved_tensors
        inputs = zip((query, key, value), ctx.needs_input_grad, strict=False)
        gradients = [rows.new_empty(rows.shape) if needed else None for rows, needed in inputs]
        d_bias = bias.new_zeros(bias.shape) if ctx.needs_input_grad[3] else None
        _run(ctx, saved, [_by_rows(gradient), *gradients, None if d_bias is None else d_bias.flatten(0, 1)])
        return *gradients, d_bias, None, None, None, None


def _run(ctx: Any, saved: tuple[Any, ...], gradients: list[Tensor | None]) -> None:
    """Lays out the `Attention` of attention.c. With the gradient of the context, it runs the backward pass."""
    *packed, bias, table, mask, weights = saved
    (_, heads, width), spans = packed[0].shape, ctx.spans
    longest = int(spans.keys.max())
    workers = kernels.workers_for(int(spans.queries @ spans.keys) * heads)
    length, padded_width = _row_length(longest), width + -width % 32
    scratch = packed[0].new_empty(workers, 5 * length * padded_width + _BLOCK * (2 * length + padded_width))
    kernels.run(
        "attend", workers, table, len(spans.keys), heads, heads // packed[1].shape[1], width,
        *(longest if side is None else side for side in ctx.reach), _BLOCK, *map(_by_rows, packed),
        None if bias is None else bias.flatten(0, 1).contiguous(), 0 if bias is None else bias.shape[1],
        mask, ctx.scale, weights, scratch, *gradients,
    )  # fmt: skip
