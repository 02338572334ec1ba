"""Where the compiled kernel is not in use, attention with dropout on a CPU is made of torch's operations."""

from collections.abc import Iterator
from typing import Any

import torch
from torch.autograd.function import once_differentiable

from fedvul.models.dropout import Masks
from fedvul.models.transformer.spans import Spans

#: Heads are taken together up to this many scores, so that a block stays in the core's cache.
_BLOCK = 1 << 18


def attend_with_dropout(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, spans: Spans, bias: torch.Tensor | None, rate: float
) -> torch.Tensor:
    """Does what `attention.attend` does, on a CPU and with as many key heads as query heads."""
    exact = torch.promote_types(query.dtype, torch.float32)
    with torch.autocast("cpu", enabled=False):
        return _DroppedAttention.apply(query.to(exact), key.to(exact), value.to(exact), bias, spans, rate)


def blocks(spans: Spans, heads: int) -> Iterator[tuple[tuple[slice, slice], tuple[slice, slice], tuple[slice, ...]]]:
    """Yields, for each block, the slices of its queries, its keys and its bias, with the heads first."""
    for queries, keys in spans:
        rows, columns = queries.stop - queries.start, keys.stop - keys.start
        step = max(1, _BLOCK // (rows * columns))
        for first in range(0, heads, step):
            group = slice(first, first + step)
            yield (group, queries), (group, keys), (group, slice(rows), slice(columns))


class _DroppedAttention(torch.autograd.Function):
    """With dropout, torch's CPU attention leaves its fused kernel; this keeps one matrix and a byte mask a block."""

    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> torch.Tensor:
        *packed, bias, ctx.spans, rate = inputs
        query, key, value = (rows.transpose(0, 1) for rows in packed)
        masks = Masks(rate)
        context = torch.empty_like(packed[0])
        kept: list[torch.Tensor] = []
        for queries, keys, corner in blocks(ctx.spans, len(query)):
            scores = torch.bmm(query[queries], key[keys].mT)
            if bias is not None:
                scores += bias[corner]
            weights = torch.softmax(scores, -1, out=scores)
            keep = masks.draw(weights.shape)
            context.transpose(0, 1)[queries] = torch.bmm(keep.to(weights.dtype).mul_(weights), value[keys])
            kept += weights, keep
        ctx.scale = masks.scale
        ctx.save_for_backward(*packed, bias, context.mul_(masks.scale), *kept)
        return context

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        saved = ctx.saved_tensors
        packed, bias, context, kept = saved[:3], saved[3], saved[4], saved[5:]
        query, key, value = (rows.transpose(0, 1) for rows in packed)
        d_query, d_key, d_value = (torch.empty_like(rows) for rows in (query, key, value))
        d_bias = torch.zeros_like(bias) if ctx.needs_input_grad[3] else None
        # Softmax's backward pass subtracts, in each row, the weighted mean of the weights' gradients. That mean
        # equals gradient . context, which is far cheaper to take here than over the matrix.
        means = (gradient * context).sum(-1, keepdim=True).transpose(0, 1)
        upstream = (gradient * ctx.scale).transpose(0, 1)
        saved_blocks = zip(blocks(ctx.spans, len(query)), kept[::2], kept[1::2], strict=True)
        for (queries, keys, corner), weights, keep in saved_blocks:
            dropped = keep.to(weights.dtype).mul_(weights)
            d_value[keys] = torch.bmm(upstream[queries].mT, dropped).mT
            d_scores = torch.bmm(upstream[queries], value[keys].mT).mul_(dropped)
            d_scores.addcmul_(weights, means[queries], value=-1)
            d_query[queries] = torch.bmm(d_scores, key[keys])
            if ctx.needs_input_grad[1]:  # not below the first adapter
                d_key[keys] = torch.bmm(query[queries].mT, d_scores).mT
            if d_bias is not None:
                d_bias[corner] += d_scores
        return d_query.transpose(0, 1), d_key.transpose(0, 1), d_value.transpose(0, 1), d_bias, None, None
