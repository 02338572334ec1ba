"""The model `transformer` takes any hub model or folder, and some well-known checkpoints have aliases."""

import hashlib
from contextlib import nullcontext
from copy import deepcopy
from functools import cached_property
from typing import Any, ClassVar

import torch

from fedvul.core.errors import InputError, require
from fedvul.data.features import Encoded, Encoder
from fedvul.models.base import Model, ModelSettings, Network, register_model
from fedvul.models.dropout import cheapen_dropout
from fedvul.models.peft.base import Scheme
from fedvul.models.transformer import compact
from fedvul.models.transformer.checkpoint import commit_of, empty_model, read_config, read_model, read_tokenizer
from fedvul.models.transformer.classifier import Classifier
from fedvul.models.transformer.families import family_of
from fedvul.models.windows import Windowing

_PROBE = 'int f(char *s) {\n\treturn strcmp(s, "</s> [SEP] <pad>") >= 0x1F;  // na\u00efve\n}'


def refuse_without_room(length: int, reserved: int) -> None:
    if length <= reserved:
        raise InputError(
            f"model.max_length {length} leaves no room for code: special tokens and the virtual tokens of "
            f"peft.method take at least {reserved}. Raise it."
        )


class SubwordEncoder:
    def __init__(self, tokenizer: Any, settings: ModelSettings, length: int, virtual_tokens: int) -> None:
        self._tokenizer, self._special = tokenizer, set(tokenizer.all_special_ids)
        bare, framed = self._ids(["a"])[0], tokenizer("a")["input_ids"]
        start = next(index for index in range(len(framed)) if framed[index : index + len(bare)] == bare)
        before, after = tuple(framed[:start]), tuple(framed[start + len(bare) :])
        reserved = len(before) + len(after) + virtual_tokens
        refuse_without_room(length, reserved)
        self._windowing = Windowing(length - reserved, settings.long_functions, settings.max_windows, before, after)
        self._blank = [] if before or after else self._ids([" "])[0] or bare  # a sequence is never empty

    def encode(self, texts: list[str]) -> list[Encoded]:
        return [self._windowing.fit(ids or self._blank) for ids in self._ids(texts)]

    def fingerprint(self) -> str:
        """Hashes behaviour as well as vocabulary, since library upgrades have changed how white space is read."""
        identity = (sorted(self._tokenizer.get_vocab().items()), self._ids([_PROBE]), self._windowing)
        return hashlib.sha256(repr(identity).encode()).hexdigest()

    def _ids(self, texts: list[str]) -> list[list[int]]:
        # In source code, "</s>" and "[SEP]" are ordinary text.
        options = {"add_special_tokens": False, "split_special_tokens": True, "return_attention_mask": False}
        rows = self._tokenizer(texts, return_token_type_ids=False, verbose=False, **options)["input_ids"]
        if (unknown := self._tokenizer.unk_token_id) is None:
            return rows
        # T5 matches them all the same, since they are pieces of its vocabulary.
        return [[unknown if token in self._special else token for token in row] for row in rows]


USUAL_LENGTH = 512
_RECIPE = {"train.optimizer.lr": 3e-5, "dataloader.batch_size": 8, "federate.total_round_num": 10}


@register_model("transformer")
class Transformer(Model):
    """Any hub model or folder, named by model.pretrained."""

    defaults = _RECIPE
    #: An alias knows its checkpoint's length, and so refuses a longer one without a download.
    known_positions: ClassVar[int | None] = None
    _precision = "float32"

    def check(self, scheme: Scheme) -> None:
        if not self.settings.pretrained:
            raise InputError(f"model.type {self.name} needs model.pretrained: a hub name or a folder.")
        if self.settings.pretrained == self.defaults.get("model.pretrained"):
            self._refuse_beyond(self.settings.max_length, self.known_positions)
        refuse_without_room(self.settings.max_length or USUAL_LENGTH, scheme.extra_positions)
        if (kind := self.settings.quantization) != "none":
            if not compact.freezes_backbone(scheme):
                raise InputError(
                    f"model.quantization {kind} needs a frozen backbone, and peft.method {scheme.name} may train it. "
                    "Use lora, loha, ia3, ptuning_v1, ptuning_v2 or head."
                )
            require("quantization", f"model.quantization {kind}", "bitsandbytes")

    def resolved(self) -> dict[str, Any]:
        return {"model.max_length": self._length, "model.revision": self._commit}

    def expect_precision(self, precision: str) -> None:
        self._precision = precision

    def encoder(self, scheme: Scheme) -> Encoder:
        length = self._length  # first, so that a wrong name is blamed on the config and not on the tokenizer
        return SubwordEncoder(self._tokenizer, self.settings, length, scheme.extra_positions)

    def network(self, scheme: Scheme, classes: int) -> Network:
        quantized = self.settings.quantization != "none"
        halved = compact.freezes_backbone(scheme) and (quantized or self._precision == "bfloat16")
        config = self._config_for(classes)
        with compact.reading_in_bfloat16() if halved else nullcontext():
            model, new_names = read_model(self.settings.pretrained, config, self._commit)
        self._refuse_misfits(model)
        if quantized:
            compact.quantize(model.base_model, self.settings.quantization)
        network = Classifier(model, new_names, fast=self.settings.fast_path)
        if network.family is None:
            with compact.InFloat32() if halved else nullcontext():
                network.try_padding([item.sequences[0] for item in self.encoder(scheme).encode(["a", "a b " * 8])])
        if scheme.peft.layers:
            network.adapt_only_top(scheme.peft.layers)
        with compact.adapters_in_float32(model), network.watching_for_changes(f"peft.method {scheme.name}"):
            scheme.apply(network)
        if network.frozen and any(tensor.requires_grad for tensor in network.frozen.weights().values()):
            raise InputError(f"peft.method {scheme.name} trains below the top layers. Unset peft.layers.")
        if network.fast:
            cheapen_dropout(network)
        return network

    def skeleton(self, scheme: Scheme) -> Classifier:
        """Builds the network from its config alone, with no values. A plug-in's scheme counts as training it all."""
        network = Classifier(empty_model(self.settings.pretrained, self._config_for(2)), set(), self.settings.fast_path)
        if scheme.peft.layers:
            network.adapt_only_top(scheme.peft.layers)
        if compact.is_built_in(scheme):
            with torch.device("meta"):
                scheme.apply(network)
        return network

    def _config_for(self, classes: int) -> Any:
        config = deepcopy(self._config)
        config.num_labels, config.use_cache = classes, False
        if getattr(config, "pad_token_id", None) is None:
            config.pad_token_id = self._tokenizer.pad_token_id or self._tokenizer.eos_token_id or 0
        self._replace_dropout(config)
        return config

    @cached_property
    def _config(self) -> Any:
        return read_config(self.settings.pretrained, self._commit)

    @cached_property
    def _commit(self) -> str:
        """The config, tokenizer and weights all come from this commit, even if the hub's branch moves meanwhile."""
        return commit_of(self.settings.pretrained, self.settings.revision)

    @cached_property
    def _tokenizer(self) -> Any:
        return read_tokenizer(self.settings.pretrained, self._commit)

    @cached_property
    def _length(self) -> int:
        if family := family_of(self._config):
            positions = family.positions(self._config)
        else:
            limits = (getattr(self._config, "max_position_embeddings", None), self._tokenizer.model_max_length)
            positions = min((limit for limit in limits if limit and limit > 0), default=None)  # XLNet states -1
        self._refuse_beyond(self.settings.max_length, positions)
        return self.settings.max_length or min(USUAL_LENGTH, positions or USUAL_LENGTH)

    def _refuse_misfits(self, model: Any) -> None:
        """Refuses ids or positions beyond their tables, which would fail only at the first function that has one."""
        if self._tokenizer.vocab_size > (rows := len(model.get_input_embeddings().weight)):
            raise InputError(
                f"model.pretrained: {self.settings.pretrained} has a tokenizer of {self._tokenizer.vocab_size} tokens "
                f"and embeddings for {rows}. Check that its files belong together."
            )
        for name, table in model.named_modules():
            if name.endswith(".position_embeddings") and getattr(table, "padding_idx", None) is not None:
                self._refuse_beyond(self._length, len(table.weight) - table.padding_idx - 1)  # as in RoBERTa

    def _refuse_beyond(self, length: int, positions: int | None) -> None:
        if positions and length > positions:
            raise InputError(
                f"model.max_length {length} is beyond the {positions} positions of "
                f"model.pretrained {self.settings.pretrained}. Lower it; model.long_functions windows sees the rest."
            )

    def _replace_dropout(self, config: Any) -> None:
        if family := family_of(config):
            family.prepare(config)
        for key in ("dropout", "attention_dropout"):
            if (rate := getattr(self.settings, key)) is None:
                continue
            if family is None:
                raise InputError(
                    f"model.{key}: fedvul does not know a {config.model_type} model's name for that rate. Unset it, "
                    "and change the rate in the config.json of a copy."
                )
            if rate and not getattr(family, f"{key}s"):
                raise InputError(f"model.{key}: a {config.model_type} model has no such dropout. Unset it.")
            config.update(dict.fromkeys(getattr(family, f"{key}s"), rate))


def _alias(name: str, checkpoint: str, positions: int, about: str = "as in the VulFed study") -> None:
    attributes = {
        "__doc__": f"{checkpoint}, {about}.",
        "__module__": __name__,
        "defaults": _RECIPE | {"model.pretrained": checkpoint},
        "known_positions": positions,
    }
    register_model(name)(type(name.title(), (Transformer,), attributes))


_alias("bert", "google-bert/bert-base-uncased", 512)
_alias("codebert", "microsoft/codebert-base", 512)
_alias("gpt2", "openai-community/gpt2", 1024)
_alias("opt", "facebook/opt-125m", 2048)
_alias("t5", "google-t5/t5-small", 512)
_alias("codet5", "Salesforce/codet5-small", 512)
_alias("modernbert", "answerdotai/ModernBERT-base", 8192, "an encoder that was pretrained on code too")
_alias("smollm2", "HuggingFaceTB/SmolLM2-135M", 8192, "a small decoder of the Llama family")
