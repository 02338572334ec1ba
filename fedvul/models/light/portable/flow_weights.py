"""The flow model scores a function by its likeliest fact, or by another cause."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from fedvul.analysis.facts.weights import built_in_weights
from fedvul.core.cache import digest
from fedvul.core.fields import option
from fedvul.data.encoding import Encoded, Encoder
from fedvul.data.flow_weights import buckets_of
from fedvul.models.light.portable.base import Arrays, Portable, Shapes, add_runs, against_safe, lengths_of

#: A starting logit is passed as an id, in so many steps a unit from minus this limit, which stands for no fact.
_STEPS, _LIMIT = 1024, 31


@dataclass(frozen=True)
class StartAndFeatures:
    """This encoder gives a fact's starting logit, and then the hash of each of its features."""

    start: Mapping[str, float]
    bits: int

    def encode(self, texts: list[str]) -> list[Encoded]:
        return [Encoded([self._ids(*text.split("\n"))]) for text in texts]

    def fingerprint(self) -> str:
        return f"flow features in {self.bits} bits, from {digest(sorted(self.start.items()))}"

    def _ids(self, group: str, *features: str) -> list[int]:
        logit = sum(self.start.get(feature, 0.0) for feature in features) if group else -_LIMIT
        steps = round((max(-_LIMIT, min(logit, _LIMIT)) + _LIMIT) * _STEPS)
        return [steps, *buckets_of(group, features, 1 << self.bits)]


def starts_of(sequences: Sequence[np.ndarray]) -> np.ndarray:
    return np.array([ids[0] for ids in sequences], np.float32) / _STEPS - _LIMIT


@dataclass
class PortableFlowWeights(Portable):
    start: dict[str, float] = option({}, "The weight that each feature starts from; `{}` is the built-in ones.")
    bits: int = option(18, "Features are hashed into 2 ** bits buckets.", at_least=16, at_most=26)

    def encoder(self, scheme: object = None) -> Encoder:
        return StartAndFeatures(self._start, self.bits)

    def shapes(self, classes: int) -> Shapes:
        return {"weight": (1 << self.bits,), "bias": (1,)}

    def logits(self, tensors: Arrays, sequences: Sequence[np.ndarray]) -> np.ndarray:
        changes, bias = tensors["weight"][np.concatenate([ids[1:] for ids in sequences]), None], tensors["bias"]
        facts = add_runs(starts_of(sequences)[:, None], changes, lengths_of(sequences) - 1)
        return against_safe(np.logaddexp(facts + np.logaddexp(0, bias), bias))

    @property
    def _start(self) -> dict[str, float]:
        return dict(self.start or built_in_weights().of_feature)
