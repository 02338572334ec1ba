"""The model `transformer` takes any hub model or folder, and the six checkpoints of the VulFed study have aliases."""

import hashlib
from copy import deepcopy
from functools import cached_property
from typing import Any, ClassVar

from fedvul.core.errors import InputError
from fedvul.data.features import Encoded, Encoder
from fedvul.models.base import Model, ModelSettings, Network, register_model
from fedvul.models.dropout import cheapen_dropout
from fedvul.models.peft.base import Scheme
from fedvul.models.transformer.checkpoint import read_config, read_model, read_tokenizer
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

    def check(self, scheme: Scheme) -> None:
        if not self.settings.pretrained:
            raise InputError(f"model.type {self.name} needs model.pretrained: a hub name or a folder.")
        if self.settings.pretrained == self.defaults.get("model.pretrained"):
            self._refuse_beyond(self.settings.max_length, self.known_positions)
        refuse_without_room(self.settings.max_length or USUAL_LENGTH, scheme.extra_positions)

    def resolved(self) -> dict[str, Any]:
        return {"model.max_length": self._length}

    def encoder(self, scheme: Scheme) -> Encoder:
        length = self._length  # first, so that a wrong name is blamed on the config and not on the tokenizer
        return SubwordEncoder(self._tokenizer, self.settings, length, scheme.extra_positions)

    def network(self, scheme: Scheme, classes: int) -> Network:
        config = deepcopy(self._config)
        config.num_labels, config.use_cache = classes, False
        if getattr(config, "pad_token_id", None) is None:
            config.pad_token_id = self._tokenizer.pad_token_id or self._tokenizer.eos_token_id or 0
        self._replace_dropout(config)
        network = Classifier(*read_model(self.settings.pretrained, config), fast=self.settings.fast_path)
        self._refuse_misfits(network.model)
        if network.family is None:
            network.try_padding([item.sequences[0] for item in self.encoder(scheme).encode(["a", "a b " * 8])])
        if scheme.peft.layers:
            network.adapt_only_top(scheme.peft.layers)
        scheme.apply(network)
        if network.frozen and any(tensor.requires_grad for tensor in network.frozen.weights().values()):
            raise InputError(f"peft.method {scheme.name} trains below the top layers. Unset peft.layers.")
        if network.fast:
            cheapen_dropout(network)
        return network

    @cached_property
    def _config(self) -> Any:
        return read_config(self.settings.pretrained)

    @cached_property
    def _tokenizer(self) -> Any:
        return read_tokenizer(self.settings.pretrained)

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


def _alias(name: str, checkpoint: str, positions: int) -> None:
    attributes = {
        "__doc__": f"{checkpoint}, as in the VulFed study.",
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
