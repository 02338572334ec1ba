"""This model starts from a function's length, and learns only what the kinds of its tokens add to that.

It reads no name of a project's own, since names say little about another project's code.
"""

from dataclasses import dataclass
from functools import lru_cache
from zlib import crc32

import numpy as np
from torch import nn

from fedvul.analysis.c.lexer import token_texts
from fedvul.analysis.c.vocabulary import INTEGER_TYPES, LIBRARY_FUNCTIONS, is_macro, is_name
from fedvul.core.fields import option
from fedvul.data.features import Encoded, Encoder
from fedvul.models.base import Network, Output, register_model
from fedvul.models.batch import Batch
from fedvul.models.hashing import HashedNgrams
from fedvul.models.light.ngram import BagModel, NgramNetwork
from fedvul.models.peft.base import Scheme

#: A function of so many tokens gets no offset.
_USUAL_LENGTH = 300
#: The mean of few features is drawn toward zero, as if there were so many more of no weight.
_PRIOR = 5
#: The mean is multiplied by this, which gives a usual function about unit length.
_GAIN = 10


def kind_of(token: str) -> str:
    """Keeps operators, keywords, the C library's names, 0 and 1, and gives any other token's kind."""
    if token[-1] in "\"'":
        return "string" if token[-1] == '"' else "character"
    if token[0].isdigit():
        return token if token in ("0", "1") else "hexadecimal" if token[:2] in ("0x", "0X") else "number"
    if not is_name(token) or token in LIBRARY_FUNCTIONS or token in INTEGER_TYPES:
        return token
    return "macro" if is_macro(token) and len(token) > 2 else "name"


@lru_cache(maxsize=1 << 16)
def _hash(token: str) -> int:
    return crc32(kind_of(token).encode(errors="replace"))


@dataclass(frozen=True)
class HashedKinds:
    """This encoder gives every run of `order` kinds as one of 2 ** `bits` ids. They are sorted, and keep repeats."""

    order: int
    bits: int

    def encode(self, texts: list[str]) -> list[Encoded]:
        return [Encoded([self._ids(text)]) for text in texts]

    def fingerprint(self) -> str:
        return repr(self)

    def _ids(self, text: str) -> np.ndarray:
        kinds = np.array(list(map(_hash, token_texts(text))), np.uint64)
        runs = HashedNgrams(self.order, self.bits).runs(kinds)[-1]
        return np.sort(runs) if len(runs) else np.zeros(1, np.int32)


class KindsNetwork(NgramNetwork):
    def __init__(self, buckets: int, classes: int, order: int, slope: float) -> None:
        super().__init__(buckets, classes)
        self.order, self.slope = order, slope

    def forward(self, batch: Batch) -> Output:
        ids, starts = np.concatenate(batch.sequences), batch.lengths.cumsum() - batch.lengths
        is_new = np.diff(ids, prepend=-1) != 0  # A run counts once, however often a function repeats it.
        is_new[starts] = True
        counts, runs = np.add.reduceat(is_new, starts, dtype=int), batch.tensor(ids[is_new].astype(np.int64))
        owners = batch.tensor(np.repeat(np.arange(len(counts)), counts))
        sums = self.bias.new_zeros(len(counts), len(self.bias)).index_add(0, owners, self.weight.index_select(0, runs))
        means = sums * batch.tensor(_GAIN / (counts[:, None].astype(np.float32) + _PRIOR))
        offsets = batch.tensor(
            self.slope * np.log((batch.lengths[:, None] + self.order) / _USUAL_LENGTH, dtype=np.float32)
        )
        logits = nn.functional.pad(means + offsets + self.bias, (1, 0))
        return Output(logits, logits.softmax(-1))


@register_model("kinds")
@dataclass
class Kinds(BagModel):
    """A fixed offset for length, plus a mean over the runs of token kinds in a function. Needs no download."""

    order: int = option(3, "The number of tokens in a run.", at_least=1, at_most=8)
    bits: int = option(16, "Runs are hashed into 2 ** bits buckets.", at_least=4, at_most=26)
    length_slope: float = option(0.5, "The log-odds grow by this times the logarithm of the tokens.", at_least=0)

    defaults = {
        "train.optimizer.type": "SGD",
        "train.optimizer.lr": 0.1,
        "train.optimizer.weight_decay": 0.004,
        "dataloader.batch_size": 64,
        "federate.total_round_num": 30,
    }

    def encoder(self, scheme: Scheme) -> Encoder:
        return HashedKinds(self.order, self.bits)

    def network(self, scheme: Scheme, classes: int) -> Network:
        return KindsNetwork(1 << self.bits, classes, self.order, self.length_slope)
