"""T5 has relative positions, which it adds to the attention scores."""

from typing import Any

import torch
from torch import Tensor, nn

from fedvul.models.transformer.dense import dense
from fedvul.models.transformer.families.base import Family, LayerAttention, Targets


class T5(Family):
    """T5 runs its encoder alone, mean-pooled, since the decoder would more than double the cost."""

    layers_path = "encoder.block"
    pooling = "mean"
    targets = Targets(("q", "v"), ("k", "v"), ("o", "wo"))
    dropouts = ("dropout_rate",)
    attention_dropouts = ("attention_dropout_rate",)  # fedvul's own name: transformers has one rate for both
    loader = "AutoModelForTokenClassification"
    peft_task = "TOKEN_CLS"

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        for layer in self.layers:
            layer.layer[0].SelfAttention.dropout = self.config.attention_dropout_rate

    @staticmethod
    def prepare(config: Any) -> None:
        config.attention_dropout_rate = config.dropout_rate

    @staticmethod
    def positions(config: Any) -> int | None:
        return getattr(config, "n_positions", None)

    @property
    def key_width(self) -> int:
        return self.config.num_heads * self.config.d_kv

    def key_value_outputs(self, layer: Any) -> tuple[tuple[nn.Module, int], tuple[nn.Module, int]]:
        return (layer.layer[0].SelfAttention.k, 0), (layer.layer[0].SelfAttention.v, 0)

    def embed(self, words: Tensor, positions: Tensor) -> Tensor:
        return self.body.encoder.dropout(words)

    def bias(self, length: int, device: torch.device) -> Tensor | None:
        return self.layers[0].layer[0].SelfAttention.compute_bias(length, length)[0].contiguous()

    def layer(self, layer: Any, states: Tensor, attention: LayerAttention) -> Tensor:
        mixing, feed_forward = layer.layer
        own, normed = mixing.SelfAttention, mixing.layer_norm(states)
        context = attention.over(normed, dense(own.q, normed), own.k, own.v, self.rate(own.dropout))
        states = states + mixing.dropout(dense(own.o, context))
        mlp, normed = feed_forward.DenseReluDense, feed_forward.layer_norm(states)
        if self.config.is_gated_act:
            inner = mlp.act(dense(mlp.wi_0, normed)) * dense(mlp.wi_1, normed)
        else:
            inner = mlp.act(dense(mlp.wi, normed))
        return states + feed_forward.dropout(dense(mlp.wo, mlp.dropout(inner)))

    def finish(self, states: Tensor) -> Tensor:
        return self.body.encoder.dropout(self.body.encoder.final_layer_norm(states))

    def head(self, pooled: Tensor) -> tuple[Tensor, Tensor]:
        return self.model.classifier(self.model.dropout(pooled)), pooled
