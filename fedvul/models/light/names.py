"""This model reads only a function's names. No bracket, keyword or position is a feature, so layout tells it nothing.

Nor is an operator or a number, so it cannot see a fix that only changes those, such as `<=` to `<`.
"""

import re
import zlib
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

import numpy as np
import torch
from torch import nn

from fedvul.analysis.code import language_in, tokens_of
from fedvul.analysis.language import language_named
from fedvul.core.fields import option
from fedvul.data.features import Encoded, Encoder
from fedvul.models.base import Network, Output, register_model
from fedvul.models.batch import Batch
from fedvul.models.light.ngram import BagModel, NgramNetwork
from fedvul.models.peft.base import Scheme

# This matches an acronym, a word with or without a capital, or a number. Letters outside ASCII count as lower case.
_WORD = re.compile(r"[A-Z]+(?![^\W\d_A-Z])|[A-Z]?[^\W\d_A-Z]+|\d+")


@lru_cache(maxsize=1 << 16)
def _hashes(token: str, family: str) -> tuple[int, ...]:
    """Hashes a name's features: `getURL_len` gives itself, get, url and len, and the pairs "get url" and "url len"."""
    if not language_named(family).is_name(token):
        return ()
    words = [word.lower() for word in _WORD.findall(token)]
    features = [f"={token}", *words, *map(" ".join, pairwise(words))]
    return tuple(zlib.crc32(feature.encode(errors="replace")) for feature in features)


@dataclass(frozen=True)
class HashedNames:
    """This encoder gives the set of names, of their words and of word pairs in a name, among 2 ** `bits` ids."""

    bits: int

    def encode(self, texts: list[str]) -> list[Encoded]:
        return [Encoded([self._ids(text)]) for text in texts]

    def fingerprint(self) -> str:
        return repr(self)

    def _ids(self, text: str) -> list[int]:
        """Returns the sorted ids. A text without names has the id 0 alone."""
        shift, family = 32 - self.bits, language_in(text).family
        return sorted({value >> shift for token in set(tokens_of(text)) for value in _hashes(token, family)}) or [0]


class NamesNetwork(NgramNetwork):
    """The network takes a mean of the features' weights, in which each counts by the softmax of its gate."""

    def __init__(self, buckets: int, classes: int, gain: float) -> None:
        super().__init__(buckets, classes)
        self.gate = nn.Parameter(torch.zeros(buckets, 1))
        self.gain = gain

    def forward(self, batch: Batch) -> Output:
        owners = batch.tensor(np.repeat(np.arange(len(batch.lengths)), batch.lengths))
        shares = (self.gain * self.gate.index_select(0, batch.ids)).clamp(-30, 30).exp()
        terms = torch.cat([shares, shares * self.weight.index_select(0, batch.ids)], dim=1)
        sums = terms.new_zeros(len(batch.lengths), terms.shape[1]).index_add(0, owners, terms)
        # The mean of few features is drawn toward zero. The factor gives a usual function about unit length.
        counts = batch.lengths[:, None].astype(np.float32)
        margins = sums[:, 1:] / sums[:, :1] * batch.tensor(10 * counts / (counts + 8)) + self.bias
        logits = nn.functional.pad(margins, (1, 0))
        return Output(logits, logits.softmax(-1))


@register_model("names")
@dataclass
class Names(BagModel):
    """A gated mean over the hashed names in a function and the words within them. Needs no download."""

    bits: int = option(18, "Features are hashed into 2 ** bits buckets.", at_least=4, at_most=26)
    gate_gain: float = option(2.0, "Multiplies the gates; 0 is a plain mean, and a linear model.", at_least=0)

    defaults = {
        "train.optimizer.lr": 0.02,
        "train.optimizer.eps": 1e-3,  # with the usual 1e-8, Adam moves a name seen once as far as a common one
        "dataloader.batch_size": 32,
        "federate.total_round_num": 30,
    }

    def encoder(self, scheme: Scheme) -> Encoder:
        return HashedNames(self.bits)

    def network(self, scheme: Scheme, classes: int) -> Network:
        return NamesNetwork(1 << self.bits, classes, self.gate_gain)
