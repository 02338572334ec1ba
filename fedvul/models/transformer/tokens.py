"""A pretrained tokenizer serves as the encoder of functions."""

import hashlib
from typing import Any

from fedvul.core.errors import InputError
from fedvul.data.features import Encoded
from fedvul.models.base import ModelSettings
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
