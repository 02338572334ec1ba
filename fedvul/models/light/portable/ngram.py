"""The n-gram model is a logistic regression on the set of a function's n-grams."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedvul.core.fields import option
from fedvul.data.encoding import Encoder
from fedvul.models.hashing import HashedNgrams
from fedvul.models.light.portable.base import Arrays, Portable, Shapes, against_safe, lengths_of, sum_runs


def linear_logits(tensors: Arrays, sequences: Sequence[np.ndarray]) -> np.ndarray:
    lengths = lengths_of(sequences)
    sums = sum_runs(tensors["weight"][np.concatenate(sequences)], lengths)
    return against_safe(sums * lengths[:, None].astype(np.float32) ** -0.5 + tensors["bias"])


@dataclass
class PortableNgram(Portable):
    order: int = option(2, "The longest run of tokens that is a feature.", at_least=1, at_most=8)
    bits: int = option(18, "Features are hashed into 2 ** bits buckets.", at_least=4, at_most=26)

    def encoder(self, scheme: object = None) -> Encoder:
        return HashedNgrams(self.order, self.bits)

    def shapes(self, classes: int) -> Shapes:
        return {"weight": (1 << self.bits, classes - 1), "bias": (classes - 1,)}

    def logits(self, tensors: Arrays, sequences: Sequence[np.ndarray]) -> np.ndarray:
        return linear_logits(tensors, sequences)
