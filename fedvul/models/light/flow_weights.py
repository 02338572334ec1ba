"""This model learns which flow facts are flaws. A function is vulnerable by its likeliest fact, or for another cause.

Most fixes repair something that no fact describes. The other cause takes up those, so that a fact's probability remains
that of being a flaw itself, and a scan can report it from one half as it does with the built-in weights.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn.functional import softplus

from fedvul.analysis.facts.weights import built_in_weights
from fedvul.core.cache import digest
from fedvul.core.errors import InputError
from fedvul.core.fields import option, section
from fedvul.data.features import Encoded, Encoder
from fedvul.data.flow_weights import buckets_of
from fedvul.data.settings import DataSettings
from fedvul.models.base import Network, Output, register_model
from fedvul.models.batch import Batch
from fedvul.models.light.ngram import BagModel
from fedvul.models.peft.base import Scheme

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


class FlowNetwork(Network):
    is_light = True

    def __init__(self, buckets: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(buckets))  # It holds changes, so weight decay leads back to the start.
        self.bias = nn.Parameter(torch.zeros(1))  # the log-odds of a flaw that no fact describes

    def forward(self, batch: Batch) -> Output:
        start = np.array([ids[0] for ids in batch.sequences], np.float32) / _STEPS - _LIMIT
        buckets = batch.tensor(np.concatenate([ids[1:] for ids in batch.sequences], dtype=np.int64))
        owners = batch.tensor(np.repeat(np.arange(len(start)), batch.lengths - 1))
        facts = batch.tensor(start).index_add(0, owners, self.weight.index_select(0, buckets))
        # The odds that either holds are the sum of their odds and their product.
        margins = torch.logaddexp(facts + softplus(self.bias), self.bias)
        logits = nn.functional.pad(margins[:, None], (1, 0))
        return Output(logits, logits.softmax(-1))


@register_model("flow_weights")
@dataclass
class FlowWeights(BagModel):
    """Learns which flow facts are flaws, from the built-in weights on. A scan uses it for flow evidence."""

    data: DataSettings = section("data")
    start: dict[str, float] = option({}, "The weight that each feature starts from; `{}` is the built-in ones.")
    bits: int = option(18, "Features are hashed into 2 ** bits buckets.", at_least=16, at_most=26)

    defaults = {
        "data.representation": "facts",
        "train.optimizer.lr": 0.1,
        "train.optimizer.eps": 1e-3,
        "train.optimizer.weight_decay": 0.01,
        "dataloader.batch_size": 128,
        "federate.total_round_num": 30,
        "eval.freq": 0,  # ROC-AUC stops rising once the order is right, which is before a fact has crossed zero.
    }

    def check(self, scheme: Scheme) -> None:
        super().check(scheme)
        if self.data.representation != "facts" or self.data.task != "binary":
            raise InputError("model.type flow_weights needs data.representation facts and data.task binary.")

    def resolved(self) -> dict[str, Any]:
        """An export keeps its starting weights, since those of a later release may differ."""
        return {"flow_weights.start": self._start}

    def encoder(self, scheme: Scheme) -> Encoder:
        return StartAndFeatures(self._start, self.bits)

    def network(self, scheme: Scheme, classes: int) -> Network:
        return FlowNetwork(1 << self.bits)

    @property
    def _start(self) -> dict[str, float]:
        return dict(self.start or built_in_weights().of_feature)
