"""The fast forward pass has no padding, and computes the last layer for the pooled token alone."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from fedvul.models.batch import Batch, to_device
from fedvul.models.transformer.attention import attend, attend_from_one_token
from fedvul.models.transformer.dense import affine, dense, is_affine
from fedvul.models.transformer.families import Family
from fedvul.models.transformer.frozen import FrozenLayers
from fedvul.models.transformer.reach import EVERYWHERE, Reach
from fedvul.models.transformer.rotary import Rotation
from fedvul.models.transformer.spans import Spans


@dataclass(frozen=True)
class _Attention:
    """A family's `layer` sees one layer's attention through this object."""

    lengths: np.ndarray
    heads: int
    bias: Tensor | None
    reach: Reach
    rotations: tuple[Rotation, Rotation] | None  # of the queries and of the keys
    prefix: Tensor | None = None  # [keys and values, virtual tokens, width]
    pooled_rows: Tensor | None = None

    def for_pooled(self, rows: Tensor) -> "_Attention":
        """Returns the attention of one row of each sequence, which must be a row that sees all of it."""
        rotations = self.rotations and (self.rotations[0].at(rows), self.rotations[1])
        return replace(self, bias=None, reach=EVERYWHERE, rotations=rotations, pooled_rows=rows)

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
        queries = self.lengths if self.pooled_rows is None else np.ones_like(keys)
        query, key, value = (rows.unflatten(1, (-1, query.shape[1] // self.heads)) for rows in (query, key, value))
        if self.rotations:
            query, key = self.rotations[0].turn(query), self.rotations[1].turn(key)
        return attend(query, key, value, Spans(queries, keys), self.bias, rate, self.reach).flatten(1)


def pooled_states(
    family: Family,
    batch: Batch,
    prompt: Tensor | None,
    prefixes: Tensor | None,
    checkpointing: bool,
    frozen: FrozenLayers | None = None,
) -> Tensor:
    """Returns a state for each sequence. A `prompt` joins the tokens; `prefixes` join each layer's keys and values."""
    prompted = 0 if prompt is None else len(prompt)
    prefixed = 0 if prefixes is None else prefixes.shape[2]
    lengths, depths = batch.lengths + prompted, range(frozen.depth if frozen else 0, len(family.layers))
    if frozen:
        states = frozen.states(batch, prefixed, lambda some: _lower_states(family, some, depths.start, prefixed))
    else:
        states = _embedded(family, batch, prompt, prefixed)

    attentions = _attentions(family, depths, lengths, prefixed, batch.device)
    if prefixes is not None:
        attentions = [replace(one, prefix=prefix) for one, prefix in zip(attentions, prefixes, strict=True)]
    starts, reach = lengths.cumsum() - lengths, attentions[-1].reach
    pooled_rows = batch.tensor(starts + prompted if family.pooling == "first" else starts + lengths - 1)
    shortcut = {"first": reach == EVERYWHERE, "last": reach.behind is None, "mean": False}[family.pooling]
    if shortcut:
        attentions[-1] = attentions[-1].for_pooled(pooled_rows)

    for depth, attention in zip(depths, attentions, strict=True):
        if checkpointing and torch.is_grad_enabled():
            states = checkpoint(family.layer, family.layers[depth], states, attention, use_reentrant=False)
        else:
            states = family.layer(family.layers[depth], states, attention)

    if family.pooling == "mean":
        sequences = family.finish(states).split(lengths.tolist())
        return torch.stack([sequence[prompted:].mean(0) for sequence in sequences])
    return family.finish(states if shortcut else states.index_select(0, pooled_rows))


def _embedded(family: Family, batch: Batch, prompt: Tensor | None, first_position: int) -> Tensor:
    lengths, words = batch.lengths, family.model.get_input_embeddings()(batch.ids)
    if prompt is not None:
        words, lengths = _prepend(prompt, words, lengths), lengths + len(prompt)
    return family.embed(words, batch.tensor(_positions(lengths) + first_position))


def _lower_states(family: Family, batch: Batch, layers: int, first_position: int) -> Tensor:
    states = _embedded(family, batch, None, first_position)
    for depth, attention in enumerate(_attentions(family, range(layers), batch.lengths, 0, batch.device)):
        states = family.layer(family.layers[depth], states, attention)
    return states


def _attentions(
    family: Family, depths: range, lengths: np.ndarray, prefixed: int, device: torch.device
) -> list[_Attention]:
    """Returns each layer's attention. Its masks and angles are worked out once for each kind of layer."""
    longest = int(lengths.max()) + prefixed
    bias = family.bias(longest, device)
    bias = None if bias is None else bias[:, prefixed:]

    def of_kind(kind: str) -> _Attention:
        rotations = None
        if table := family.rotation(kind, torch.arange(longest, device=device)):
            queries, keys = _positions(lengths) + prefixed, _positions(lengths + prefixed)
            rotations = table.at(to_device(queries, device)), table.at(to_device(keys, device))
        return _Attention(
            lengths, family.config.num_attention_heads, bias, family.reach(kind).within(longest), rotations
        )

    kinds = {kind: of_kind(kind) for kind in set(map(family.kind, depths))}
    return [kinds[family.kind(depth)] for depth in depths]


def _positions(lengths: np.ndarray) -> np.ndarray:
    return np.arange(lengths.sum()) - np.repeat(lengths.cumsum() - lengths, lengths)


def _prepend(extra: Tensor, rows: Tensor, lengths: np.ndarray) -> Tensor:
    """Returns packed `rows` with `extra` in front of every sequence."""
    positions = _positions(lengths + len(extra))
    own = positions >= len(extra)
    source = np.where(own, len(extra) - 1 + own.cumsum(), positions)
    return torch.cat([extra.to(rows.dtype), rows]).index_select(0, to_device(source, rows.device))
