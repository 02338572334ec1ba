"""The fast forward pass has no padding, and computes the last layer for the pooled token alone."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from fedvul.models.batch import Batch, to_device
from fedvul.models.transformer.attention import Spans, attend, attend_from_one_token
from fedvul.models.transformer.dense import affine, dense, is_affine
from fedvul.models.transformer.families import Family


@dataclass(frozen=True)
class _Attention:
    """A family's `layer` sees one layer's attention through this object."""

    lengths: np.ndarray
    heads: int
    bias: Tensor | None
    prefix: Tensor | None  # [keys and values, virtual tokens, width]
    pooled_rows: Tensor | None

    def wanted(self, rows: Tensor) -> Tensor:
        return rows if self.pooled_rows is None else rows.index_select(0, self.pooled_rows)

    def over(self, states: Tensor, query: Tensor, key: nn.Module, value: nn.Module, rate: float) -> Tensor:
        few_queries = self.pooled_rows is not None and len(query) * self.heads < query.shape[1]
        if not (few_queries and self.prefix is None and is_affine(key) and is_affine(value)):
            return self(query, dense(key, states), dense(value, states), rate)
        query = query.unflatten(1, (self.heads, -1))
        return attend_from_one_token(query, affine(key, states), affine(value, states), self.lengths, rate).flatten(1)

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, rate: float) -> Tensor:
        keys = self.lengths
        if self.prefix is not None:
            key, value = _prepend(self.prefix[0], key, keys), _prepend(self.prefix[1], value, keys)
            keys = keys + self.prefix.shape[1]
        # A pooled token sees its whole sequence, being the first of an encoder or the last of a decoder.
        queries, bias = (self.lengths, self.bias) if self.pooled_rows is None else (np.ones_like(keys), None)
        query, key, value = (rows.unflatten(1, (self.heads, -1)) for rows in (query, key, value))
        return attend(query, key, value, Spans(queries, keys), bias, rate).flatten(1)


def pooled_states(
    family: Family, batch: Batch, prompt: Tensor | None, prefixes: Tensor | None, checkpointing: bool
) -> Tensor:
    """Returns a state for each sequence. A `prompt` joins the tokens; `prefixes` join each layer's keys and values."""
    lengths, words = batch.lengths, family.model.get_input_embeddings()(batch.ids)
    prompted = 0 if prompt is None else len(prompt)
    prefixed = 0 if prefixes is None else prefixes.shape[2]
    if prompt is not None:
        words, lengths = _prepend(prompt, words, lengths), lengths + prompted
    starts = lengths.cumsum() - lengths
    states = family.embed(words, batch.tensor(_positions(lengths) + prefixed))
    bias = family.bias(int(lengths.max()) + prefixed, batch.device)
    bias = None if bias is None else bias[:, prefixed:]
    pooled_rows = batch.tensor(starts + prompted if family.pooling == "first" else starts + lengths - 1)

    heads = family.config.num_attention_heads
    for depth, layer in enumerate(family.layers):
        shortcut = depth == len(family.layers) - 1 and family.pooling != "mean"
        prefix = None if prefixes is None else prefixes[depth]
        attention = _Attention(lengths, heads, bias, prefix, pooled_rows if shortcut else None)
        if checkpointing and torch.is_grad_enabled():
            states = checkpoint(family.layer, layer, states, attention, use_reentrant=False)
        else:
            states = family.layer(layer, states, attention)

    states = family.finish(states)
    if family.pooling == "mean":
        return torch.stack([sequence[prompted:].mean(0) for sequence in states.split(lengths.tolist())])
    return states


def _positions(lengths: np.ndarray) -> np.ndarray:
    return np.arange(lengths.sum()) - np.repeat(lengths.cumsum() - lengths, lengths)


def _prepend(extra: Tensor, rows: Tensor, lengths: np.ndarray) -> Tensor:
    """Returns packed `rows` with `extra` in front of every sequence."""
    positions = _positions(lengths + len(extra))
    own = positions >= len(extra)
    source = np.where(own, len(extra) - 1 + own.cumsum(), positions)
    return torch.cat([extra.to(rows.dtype), rows]).index_select(0, to_device(source, rows.device))
