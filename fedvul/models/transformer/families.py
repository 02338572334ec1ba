"""A family describes one transformer architecture: where its modules are, and a layer's arithmetic on packed tokens.

A layer works with the stock modules, so any adapter that peft wraps around them applies on both forward passes.
"""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Protocol

import torch
from torch import Tensor, nn

from fedvul.models.dropout import dropout
from fedvul.models.transformer.dense import dense


class LayerAttention(Protocol):
    def wanted(self, rows: Tensor) -> Tensor:
        """Returns the rows whose output this layer must give, which in the last layer are only the pooled ones."""

    def over(self, states: Tensor, query: Tensor, key: nn.Module, value: nn.Module, rate: float) -> Tensor:
        """Attends to the keys and values that these two layers would make of `states`."""

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, rate: float) -> Tensor: ...


@dataclass(frozen=True)
class Targets:
    """Adapters wrap these modules, which are given as suffixes of their names."""

    query_value: tuple[str, ...]
    key_value: tuple[str, ...]
    outputs: tuple[str, ...]  # the projections back into the residual stream


class Family:
    layers_path: ClassVar[str]  #: where the body keeps its list of layers
    pooling: ClassVar[Literal["first", "last", "mean"]]
    targets: ClassVar[Targets]
    #: The config has these names for its dropout rates.
    dropouts: ClassVar[tuple[str, ...]]
    attention_dropouts: ClassVar[tuple[str, ...]]
    #: This transformers class holds the architecture with a head, and `peft_task` is peft's name for that.
    loader: ClassVar[str] = "AutoModelForSequenceClassification"
    peft_task: ClassVar[str] = "SEQ_CLS"

    def __init__(self, model: Any) -> None:
        self.model, self.config, self.body = model, model.config, model.base_model
        self.layers: Any = self.body.get_submodule(self.layers_path)

    @staticmethod
    def prepare(config: Any) -> None:
        """Completes the checkpoint's config, before any dropout rate in it is replaced."""

    @staticmethod
    def positions(config: Any) -> int | None:
        return config.max_position_embeddings

    @property
    def key_width(self) -> int:
        return self.config.hidden_size

    def key_value_outputs(self, layer: Any) -> tuple[tuple[nn.Module, int], tuple[nn.Module, int]]:
        """Returns, for keys and for values, the module that computes them and the column where they start."""
        raise NotImplementedError

    def embed(self, words: Tensor, positions: Tensor) -> Tensor:
        raise NotImplementedError

    def bias(self, length: int, device: torch.device) -> Tensor | None:
        """Returns the attention bias as [heads, length, length]. Decoders, which pool last, are causal."""
        if self.pooling != "last":
            return None
        future = torch.full((length, length), -torch.inf, device=device).triu(1)
        return future.expand(self.config.num_attention_heads, -1, -1)

    def layer(self, layer: Any, states: Tensor, attention: LayerAttention) -> Tensor:
        raise NotImplementedError

    def finish(self, states: Tensor) -> Tensor:
        return states

    def head(self, pooled: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the logits, and what the last linear layer read (before dropout)."""
        return self.model.score(pooled), pooled

    def rate(self, rate: float) -> float:
        return rate if self.model.training else 0.0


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
        inner = layer.intermediate.intermediate_act_fn(dense(layer.intermediate.dense, states))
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


_FAMILIES = {"bert": Bert, "roberta": Roberta, "xlm-roberta": Roberta, "gpt2": Gpt2, "opt": Opt, "t5": T5}


def family_of(config: Any) -> type[Family] | None:
    """Returns the family, or None for an architecture or unusual variant that only its own forward pass can run."""
    unusual = (
        getattr(config, "layerdrop", 0)
        or getattr(config, "add_cross_attention", False)
        or getattr(config, "position_embedding_type", "absolute") != "absolute"
        or ("bert" in config.model_type and getattr(config, "is_decoder", False))
    )
    return None if unusual else _FAMILIES.get(config.model_type)


def _through(module: nn.Module | None, states: Tensor) -> Tensor:
    return states if module is None else module(states)
