"""In attention over packed tokens each sequence attends to itself alone, and no padding is computed on a CPU."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad, scaled_dot_product_attention

from fedvul.models.batch import to_device
from fedvul.models.dropout import dropout
from fedvul.models.transformer.compiled_attention import attend_compiled, is_compiled
from fedvul.models.transformer.dense import Affine
from fedvul.models.transformer.dropped_attention import attend_with_dropout
from fedvul.models.transformer.reach import CAUSAL, EVERYWHERE, Reach
from fedvul.models.transformer.spans import Spans

#: Local attention takes so many queries at a time.
_BAND = 64


def attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    spans: Spans,
    bias: Tensor | None,
    rate: float,
    reach: Reach = EVERYWHERE,
) -> Tensor:
    """Takes and gives [rows, heads, width], where a head of the keys may serve a group of the queries' heads.

    `query` is already scaled. Each sequence gets the top left of `bias`, or if there is none, sees within `reach`.
    """
    if is_compiled(query, rate):
        return attend_compiled(query, key, value, spans, bias, rate, reach)
    fused, aligned = not (rate and query.is_cpu), len(query) == len(key)
    if key.shape[1] < query.shape[1] and not (fused and query.is_cpu):
        key, value = (rows.repeat_interleave(query.shape[1] // key.shape[1], 1) for rows in (key, value))
    if fused and aligned and (band := _narrow_band(spans, reach)):
        return _attend_in_bands(query, key, value, spans, band, rate)
    causal = fused and aligned and reach == CAUSAL
    if reach != EVERYWHERE and not causal:
        bias = reach.bias(spans.queries.max(), spans.keys.max(), query.device).expand(query.shape[1], -1, -1)
    if not fused:
        return attend_with_dropout(query, key, value, spans, bias, rate)
    return (attend_each if query.is_cpu else attend_padded)(query, key, value, spans, bias, rate, causal)


def attend_each(
    query: Tensor, key: Tensor, value: Tensor, spans: Spans, bias: Tensor | None, rate: float, causal: bool
) -> Tensor:
    """Attends with one fused kernel for each sequence, which suits a CPU."""
    queries, keys, contexts = spans.queries.tolist(), spans.keys.tolist(), []
    for piece in zip(query.split(queries), key.split(keys), value.split(keys), strict=True):
        mask = None if bias is None else bias[None, :, : len(piece[0]), : len(piece[1])].to(query.dtype)
        q, k, v = (rows.transpose(0, 1)[None] for rows in piece)
        contexts.append(_fused(q, k, v, mask, rate, causal)[0].transpose(0, 1))
    return torch.cat(contexts)


def attend_padded(
    query: Tensor, key: Tensor, value: Tensor, spans: Spans, bias: Tensor | None, rate: float, causal: bool
) -> Tensor:
    """Attends with one fused kernel for the batch, which suits a GPU. Every index is worked out on the CPU."""
    (query_rows, real_queries), (key_rows, real_keys) = _grid(spans.queries), _grid(spans.keys)
    # Causal attention never reaches the padding, and without a mask a GPU can use its fastest kernel.
    mask = None if causal else to_device(real_keys[:, None, None, :], query.device)
    if mask is not None and bias is not None:
        corner = bias[None, :, : real_queries.shape[1], : real_keys.shape[1]].to(query.dtype)
        mask = torch.where(mask, corner, -torch.inf)
    q, k, v = (
        rows[to_device(index, query.device)].transpose(1, 2)
        for rows, index in ((query, query_rows), (key, key_rows), (value, key_rows))
    )
    context = _fused(q, k, v, mask, rate, causal)
    return context.transpose(1, 2).flatten(0, 1)[to_device(np.flatnonzero(real_queries), query.device)]


def attend_from_one_token(query: Tensor, key: Affine, value: Affine, lengths: np.ndarray, rate: float) -> Tensor:
    """Does what `attend` does for one query a sequence, without computing the keys and values.

    Since q . (W x) = (W' q) . x and sum p (W x) = W (sum p x), both layers act on the few queries' side instead.
    """
    foreign = np.repeat(~np.eye(len(query), dtype=bool), lengths, axis=1)[:, None]
    weights = key.dotted_with(query).float().masked_fill(to_device(foreign, query.device), -torch.inf).softmax(-1)
    return value.summed_by(dropout(weights, rate, training=True))


def _narrow_band(spans: Spans, reach: Reach) -> tuple[int, int] | None:
    """Returns the reach, if it is so short that bands around the diagonal are less work than whole matrices."""
    if reach.behind is None or reach.ahead is None:
        return None
    in_bands = spans.keys.sum() * (reach.behind + _BAND + reach.ahead)
    return (reach.behind, reach.ahead) if in_bands < 0.8 * np.square(spans.keys).sum() else None


def _attend_in_bands(
    query: Tensor, key: Tensor, value: Tensor, spans: Spans, band: tuple[int, int], rate: float
) -> Tensor:
    """Cuts the packed queries into equal blocks, each with the keys around it. The mask keeps sequences apart."""
    (behind, ahead), spare = band, -len(query) % _BAND
    size = behind + _BAND + ahead
    owners = np.pad(np.repeat(np.arange(len(spans.keys)), spans.keys), (behind, spare + ahead), constant_values=-1)
    around = to_device(owners, query.device).unfold(0, size, _BAND)[:, None, None]
    columns = torch.arange(size, device=query.device)
    near = Reach(behind, ahead).allows(columns - columns[behind : behind + _BAND, None])
    mask = near & (around == around[..., behind : behind + _BAND].mT)
    q = pad(query, (0, 0, 0, 0, 0, spare)).unflatten(0, (-1, _BAND)).transpose(1, 2)
    k, v = (pad(rows, (0, 0, 0, 0, behind, spare + ahead)).unfold(0, size, _BAND).mT for rows in (key, value))
    return _fused(q, k, v, mask, rate, causal=False).transpose(1, 2).flatten(0, 1)[: len(query)]


def _fused(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, rate: float, causal: bool) -> Tensor:
    grouped = key.shape[1] < query.shape[1]
    return scaled_dot_product_attention(query, key, value, mask, rate, causal, scale=1.0, enable_gqa=grouped)


def _grid(lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    columns = np.arange(lengths.max())
    starts = lengths.cumsum() - lengths
    return starts[:, None] + np.minimum(columns, lengths[:, None] - 1), columns < lengths[:, None]
