"""OPT is a decoder whose norms come before or after each block, by its size."""

from typing import Any

from torch import Tensor, nn

from fedvul.models.dropout import dropout
from fedvul.models.transformer.dense import dense
from fedvul.models.transformer.families.base import Family, LayerAttention, Targets


class Opt(Family):
    layers_path = "decoder.layers"
    pooling = "last"
    targets = Targets(("q_proj", "v_proj"), ("k_proj", "v_proj"), ("out_proj", "fc2"))
    dropouts = ("dropout",)
    attention_dropouts = ("attention_dropout",)

    def key_value_outputs(self, layer: Any) -> tuple[tuple[nn.Module, int], tuple[nn.Module, int]]:
        return (layer.self_attn.k_proj, 0), (layer.self_attn.v_proj, 0)

    def embed(self, words: Tensor, positions: Tensor) -> Tensor:
        decoder = self.body.decoder
        table = decoder.embed_positions
        return _through(decoder.project_in, words) + nn.functional.embedding(positions + table.offset, table.weight)

    def layer(self, layer: Any, states: Tensor, attention: LayerAttention) -> Tensor:
        own = layer.self_attn
        norms = (layer.self_attn_layer_norm, layer.final_layer_norm)
        before, after = (norms, (None, None)) if layer.do_layer_norm_before else ((None, None), norms)
        normed = _through(before[0], states)
        query = dense(own.q_proj, attention.wanted(normed)) * own.scaling
        context = attention.over(normed, query, own.k_proj, own.v_proj, self.rate(own.dropout))
        states = attention.wanted(states) + dropout(dense(own.out_proj, context), layer.dropout, layer.training)
        states = _through(after[0], states)
        inner = layer.activation_fn(dense(layer.fc1, _through(before[1], states)))
        return _through(after[1], states + dropout(dense(layer.fc2, inner), layer.dropout, layer.training))

    def finish(self, states: Tensor) -> Tensor:
        return _through(self.body.decoder.project_out, _through(self.body.decoder.final_layer_norm, states))


def _through(module: nn.Module | None, states: Tensor) -> Tensor:
    return states if module is None else module(states)
