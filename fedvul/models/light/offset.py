"""This model takes a function's length as a fixed offset, so that it learns only what length does not say."""

from dataclasses import dataclass
from functools import lru_cache
from itertools import repeat
from zlib import crc32

import numpy as np
from torch import nn

from fedvul.analysis.code import language_in, tokens_of
from fedvul.analysis.language import language_named
from fedvul.analysis.languages.c.vocabulary import INTEGER_TYPES, is_macro
from fedvul.core.fields import option
from fedvul.data.features import Encoded, Encoder
from fedvul.models.base import Network, Output, register_model
from fedvul.models.batch import Batch
from fedvul.models.hashing import HashedNgrams
from fedvul.models.light.ngram import BagModel, NgramNetwork
from fedvul.models.peft.base import Scheme

#: A function of so many tokens gets no offset.
_USUAL_LENGTH = 300


def kind_of(token: str, family: str = "c") -> str:
    """Keeps operators, keywords, the language's library functions, 0 and 1, and gives any other token's kind."""
    language, is_c = language_named(family), family == "c"
    if token[-1] in ("\"'" if is_c else "\"'`"):
        return "character" if is_c and token[-1] == "'" else "string"
    if token[0].isdigit():
        return token if token in ("0", "1") else "hexadecimal" if token[:2] in ("0x", "0X") else "number"
    if not language.is_name(token) or token in language.library_functions or (is_c and token in INTEGER_TYPES):
        return token
    return "macro" if is_macro(token) and len(token) > 2 else "name"


@lru_cache(maxsize=1 << 16)
def _hashes(token: str, family: str) -> tuple[int, int]:
    """Hashes a token and its kind. The space keeps a kind apart from a token of the same spelling."""
    return crc32(token.encode(errors="replace")), crc32(f" {kind_of(token, family)}".encode(errors="replace"))


@dataclass(frozen=True)
class CountAndRuns:
    """This encoder gives the number of tokens, and then the set of runs of tokens and of their kinds, as hashed ids."""

    order: int
    kinds: int
    bits: int

    def encode(self, texts: list[str]) -> list[Encoded]:
        return [Encoded([self._ids(text)]) for text in texts]

    def fingerprint(self) -> str:
        return repr(self)

    def _ids(self, text: str) -> np.ndarray:
        hashes = map(_hashes, tokens_of(text) or ["?"], repeat(language_in(text).family))
        words, kinds = np.array(list(hashes), np.uint64).T
        runs = HashedNgrams(self.order, self.bits).runs(words)
        runs += HashedNgrams(self.kinds, self.bits).runs(kinds)[-1:] if self.kinds else []
        # The count stays within the ids, since other code takes every entry for one.
        return np.append(min(len(words), (1 << self.bits) - 1), np.unique(np.concatenate(runs)))


class OffsetNetwork(NgramNetwork):
    def __init__(self, buckets: int, classes: int, slope: float) -> None:
        super().__init__(buckets, classes)
        self.slope = slope

    def forward(self, batch: Batch) -> Output:
        tokens = np.array([ids[:1] for ids in batch.sequences], np.float32)
        learned = super().forward(Batch([[ids[1:]] for ids in batch.sequences], batch.targets, batch.device)).logits
        logits = learned + nn.functional.pad(
            batch.tensor(self.slope * np.log(tokens / _USUAL_LENGTH)).expand(-1, len(self.bias)), (1, 0)
        )
        return Output(logits, logits.softmax(-1))


@register_model("offset")
@dataclass
class Offset(BagModel):
    """Logistic regression on runs of tokens and of their kinds, with a fixed offset for length. Needs no download."""

    slope: float = option(0.5, "The log-odds grow by this times the logarithm of the number of tokens.", at_least=0)
    order: int = option(2, "The longest run of tokens that is a feature.", at_least=1, at_most=8)
    kinds: int = option(3, "Runs of so many kinds of token are features too; 0 is none.", at_least=0, at_most=8)
    bits: int = option(18, "Features are hashed into 2 ** bits buckets.", at_least=14, at_most=26)

    defaults = {
        "train.optimizer.type": "SGD",
        "train.optimizer.lr": 0.2,
        "train.optimizer.weight_decay": 0.0004,
        "dataloader.batch_size": 64,
        "federate.total_round_num": 30,
    }

    def encoder(self, scheme: Scheme) -> Encoder:
        return CountAndRuns(self.order, self.kinds, self.bits)

    def network(self, scheme: Scheme, classes: int) -> Network:
        return OffsetNetwork(1 << self.bits, classes, self.slope)
