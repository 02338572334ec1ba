"""GPT-2 is a decoder with one layer for queries, keys and values."""

from typing import Any

from torch import Tensor, nn

from fedvul.models.transformer.dense import dense
from fedvul.models.transformer.families.base import Family, LayerAttention, Targets


class Gpt2(Family):
    layers_path = "h"
    pooling = "last"
    targets = Targets(("c_attn",), ("c_attn",), ("attn.c_proj", "mlp.c_proj"))
    dropouts = ("resid_pdrop", "embd_pdrop")
    attention_dropouts = ("attn_pdrop",)

    def key_value_outputs(self, layer: Any) -> tuple[tuple[nn.Module, int], tuple[nn.Module, int]]:
        return (layer.attn.c_attn, self.key_width), (layer.attn.c_attn, 2 * self.key_width)

    def embed(self, words: Tensor, positions: Tensor) -> Tensor:
        return self.body.drop(words + self.body.wpe(positions))

    def layer(self, layer: Any, states: Tensor, attention: LayerAttention) -> Tensor:
        own, mlp = layer.attn, layer.mlp
        scale = own.head_dim**-0.5 if own.scale_attn_weights else 1.0
        scale /= own.layer_idx + 1 if own.scale_attn_by_inverse_layer_idx else 1
        query, key, value = dense(own.c_attn, layer.ln_1(states)).chunk(3, dim=-1)
        context = attention(attention.wanted(query) * scale, key, value, self.rate(own.attn_dropout.p))
        states = attention.wanted(states) + own.resid_dropout(dense(own.c_proj, context))
        inner = dense(mlp.c_fc, layer.ln_2(states))
        fused = self.config.activation_function == "gelu_new"  # the same formula in one kernel instead of eight
        inner = nn.functional.gelu(inner, approximate="tanh") if fused else mlp.act(inner)
        return states + mlp.dropout(dense(mlp.c_proj, inner))

    def finish(self, states: Tensor) -> Tensor:
        return self.body.ln_f(states)
