"""In attention over packed tokens each sequence attends to itself alone, and no padding is computed on a CPU."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.nn.functional import scaled_dot_product_attention

from fedvul.models.batch import to_device
from fedvul.models.dropout import Masks, dropout
from fedvul.models.transformer.dense import Affine
from fedvul.models.transformer.products import linear

#: Heads are taken together up to this many scores, so that a block stays in the core's cache.
_BLOCK = 1 << 18


@dataclass(frozen=True)
class Spans:
    """Spans say how many of the packed query rows and key rows belong to each sequence."""

    queries: np.ndarray
    keys: np.ndarray

    def __iter__(self) -> Iterator[tuple[slice, slice]]:
        ends = zip(self.queries.cumsum().tolist(), self.keys.cumsum().tolist(), strict=True)
        query_start = key_start = 0
        for query_end, key_end in ends:
            yield slice(query_start, query_end), slice(key_start, key_end)
            query_start, key_start = query_end, key_end


def attend(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, spans: Spans, bias: torch.Tensor | None, rate: float
) -> torch.Tensor:
    """Takes and gives [rows, heads, width]. `query` is already scaled; each sequence gets the top left of `bias`."""
    if not query.is_cpu:
        return attend_padded(query, key, value, spans, bias, rate)
    if rate:
        exact = torch.promote_types(query.dtype, torch.float32)
        with torch.autocast("cpu", enabled=False):
            return _DroppedAttention.apply(query.to(exact), key.to(exact), value.to(exact), bias, spans, rate)
    queries, keys, contexts = spans.queries.tolist(), spans.keys.tolist(), []
    for piece in zip(query.split(queries), key.split(keys), value.split(keys), strict=True):
        mask = None if bias is None else bias[None, :, : len(piece[0]), : len(piece[1])].to(query.dtype)
        q, k, v = (rows.transpose(0, 1)[None] for rows in piece)
        contexts.append(scaled_dot_product_attention(q, k, v, attn_mask=mask, scale=1.0)[0].transpose(0, 1))
    return torch.cat(contexts)


def attend_padded(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, spans: Spans, bias: torch.Tensor | None, rate: float
) -> torch.Tensor:
    """Attends with one fused kernel for the batch, which suits a GPU. Every index is worked out on the CPU."""
    (query_rows, real_queries), (key_rows, real_keys) = _grid(spans.queries), _grid(spans.keys)
    mask = to_device(real_keys[:, None, None, :], query.device)
    if bias is not None:
        corner = bias[None, :, : real_queries.shape[1], : real_keys.shape[1]].to(query.dtype)
        mask = torch.where(mask, corner, -torch.inf)
    q, k, v = (
        rows[to_device(index, query.device)].transpose(1, 2)
        for rows, index in ((query, query_rows), (key, key_rows), (value, key_rows))
    )
    context = scaled_dot_product_attention(q, k, v, attn_mask=mask, dropout_p=rate, scale=1.0)
    return context.transpose(1, 2).flatten(0, 1)[to_device(np.flatnonzero(real_queries), query.device)]


def attend_from_one_token(
    query: torch.Tensor, key: Affine, value: Affine, lengths: np.ndarray, rate: float
) -> torch.Tensor:
    """Does what `attend` does for one query a sequence, without computing the keys and values.

    Since q . (W x) = (W' q) . x and sum p (W x) = W (sum p x), both layers act on the few queries' side instead.
    """
    (key_rows, key_weight), (value_rows, value_weight) = key.as_one_product(), value.as_one_product()
    sequences, heads, width = query.shape
    probes = torch.einsum("shw,hwf->shf", query, key_weight.view(heads, width, -1))
    scores = linear(probes.flatten(0, 1), key_rows).view(sequences, heads, -1)
    foreign = np.repeat(~np.eye(sequences, dtype=bool), lengths, axis=1)[:, None]
    weights = scores.float().masked_fill(to_device(foreign, query.device), -torch.inf).softmax(-1)
    means = linear(dropout(weights, rate, training=True).flatten(0, 1), value_rows.T)
    return torch.einsum("shf,hwf->shw", means.view(sequences, heads, -1), value_weight.view(heads, width, -1))


def _grid(lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    columns = np.arange(lengths.max())
    starts = lengths.cumsum() - lengths
    return starts[:, None] + np.minimum(columns, lengths[:, None] - 1), columns < lengths[:, None]


def _blocks(spans: Spans, heads: int) -> Iterator[tuple[tuple[slice, slice], tuple[slice, slice], tuple[slice, ...]]]:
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
        for queries, keys, corner in _blocks(ctx.spans, len(query)):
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
        blocks = zip(_blocks(ctx.spans, len(query)), kept[::2], kept[1::2], strict=True)
        for (queries, keys, corner), weights, keep in blocks:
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
