"""BERT and RoBERTa are encoders that classify from their first token."""

from typing import Any

from torch import Tensor, nn

from fedvul.models.transformer.activation import activate
from fedvul.models.transformer.dense import dense
from fedvul.models.transformer.families.base import Family, LayerAttention, Targets


class Bert(Family):
    layers_path = "encoder.layer"
    pooling = "first"
    targets = Targets(("query", "value"), ("key", "value"), ("output.dense",))
    dropouts = ("hidden_dropout_prob",)
    attention_dropouts = ("attention_probs_dropout_prob",)

    def key_value_outputs(self, layer: Any) -> tuple[tuple[nn.Module, int], tuple[nn.Module, int]]:
        return (layer.attention.self.key, 0), (layer.attention.self.value, 0)

    def embed(self, words: Tensor, positions: Tensor) -> Tensor:
        tables = self.body.embeddings
        summed = words + tables.token_type_embeddings.weight[0] + tables.position_embeddings(positions)
        return tables.dropout(tables.LayerNorm(summed))

    def layer(self, layer: Any, states: Tensor, attention: LayerAttention) -> Tensor:
        own, wanted = layer.attention.self, attention.wanted(states)
        query = dense(own.query, wanted) * own.attention_head_size**-0.5
        context = attention.over(states, query, own.key, own.value, self.rate(own.dropout.p))
        states = self._add_and_norm(layer.attention.output, context, wanted)
        inner = activate(layer.intermediate.intermediate_act_fn, dense(layer.intermediate.dense, states))
        return self._add_and_norm(layer.output, inner, states)

    @staticmethod
    def _add_and_norm(output: Any, rows: Tensor, residual: Tensor) -> Tensor:
        return output.LayerNorm(output.dropout(dense(output.dense, rows)) + residual)

    def head(self, pooled: Tensor) -> tuple[Tensor, Tensor]:
        features = self.body.pooler(pooled[:, None])
        return self.model.classifier(self.model.dropout(features)), features


class Roberta(Bert):
    """RoBERTa is BERT with positions that start after the padding index, so two of its 514 cannot be used."""

    @staticmethod
    def positions(config: Any) -> int | None:
        return config.max_position_embeddings - config.pad_token_id - 1

    def embed(self, words: Tensor, positions: Tensor) -> Tensor:
        return super().embed(words, positions + self.config.pad_token_id + 1)

    def head(self, pooled: Tensor) -> tuple[Tensor, Tensor]:
        head = self.model.classifier
        features = head.dense(head.dropout(pooled)).tanh()
        return head.out_proj(head.dropout(features)), features
