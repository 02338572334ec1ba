"""ModernBERT is an encoder with rotary positions and gated feed-forward layers, and most of its attention is local."""

from typing import Any

import torch
from torch import Tensor, nn

from fedvul.models.transformer.dense import dense
from fedvul.models.transformer.families.base import Family, LayerAttention, Targets
from fedvul.models.transformer.reach import EVERYWHERE, Reach
from fedvul.models.transformer.rotary import Rotation


class ModernBert(Family):
    layers_path = "layers"
    targets = Targets(("Wqkv",), ("Wqkv",), ("attn.Wo", "mlp.Wo"))
    dropouts = ("embedding_dropout", "mlp_dropout", "classifier_dropout")
    attention_dropouts = ("attention_dropout",)

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self.pooling = "mean" if self.config.classifier_pooling == "mean" else "first"

    def key_value_outputs(self, layer: Any) -> tuple[tuple[nn.Module, int], tuple[nn.Module, int]]:
        return (layer.attn.Wqkv, self.key_width), (layer.attn.Wqkv, 2 * self.key_width)

    def embed(self, words: Tensor, positions: Tensor) -> Tensor:
        return self.body.embeddings.drop(self.body.embeddings.norm(words))

    def kind(self, depth: int) -> str:
        return self.config.layer_types[depth]

    def reach(self, kind: str) -> Reach:
        return Reach(*[self.config.sliding_window] * 2) if kind == "sliding_attention" else EVERYWHERE

    def rotation(self, kind: str, positions: Tensor) -> Rotation:
        return Rotation.of(*self.body.rotary_emb(positions.to(torch.float32), positions[None], kind))

    def layer(self, layer: Any, states: Tensor, attention: LayerAttention) -> Tensor:
        own, mlp = layer.attn, layer.mlp
        query, key, value = dense(own.Wqkv, layer.attn_norm(states)).chunk(3, dim=-1)
        context = attention(attention.wanted(query) * own.head_dim**-0.5, key, value, self.rate(own.attention_dropout))
        states = attention.wanted(states) + own.out_drop(dense(own.Wo, context))
        inner, gate = dense(mlp.Wi, layer.mlp_norm(states)).chunk(2, dim=-1)
        return states + dense(mlp.Wo, mlp.drop(mlp.act(inner) * gate))

    def finish(self, states: Tensor) -> Tensor:
        return self.body.final_norm(states)

    def head(self, pooled: Tensor) -> tuple[Tensor, Tensor]:
        features = self.model.head(pooled)
        return self.model.classifier(self.model.drop(features)), features
