"""In attention over packed tokens each sequence attends to itself alone, and no padding is computed on a CPU."""

import numpy as np
import torch
from torch.nn.functional import scaled_dot_product_attention

from fedvul.models.batch import to_device
from fedvul.models.dropout import dropout
from fedvul.models.transformer.dense import Affine
from fedvul.models.transformer.dropped_attention import attend_with_dropout
from fedvul.models.transformer.products import linear
from fedvul.models.transformer.spans import Spans


def attend(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, spans: Spans, bias: torch.Tensor | None, rate: float
) -> torch.Tensor:
    """Takes and gives [rows, heads, width]. `query` is already scaled; each sequence gets the top left of `bias`."""
    if not query.is_cpu:
        return attend_padded(query, key, value, spans, bias, rate)
    if rate:
        return attend_with_dropout(query, key, value, spans, bias, rate)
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
