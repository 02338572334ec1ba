"""This model learns which flow facts are flaws. A function is vulnerable by its likeliest fact, or for another cause.

Most fixes repair something that no fact describes. The other cause takes up those, so that a fact's probability remains
that of being a flaw itself, and a scan can report it from one half as it does with the built-in weights.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn.functional import softplus

from fedvul.core.errors import InputError
from fedvul.core.fields import section
from fedvul.data.settings import DataSettings
from fedvul.models.base import Network, Output, register_model
from fedvul.models.batch import Batch
from fedvul.models.light.ngram import BagModel
from fedvul.models.light.portable.flow_weights import PortableFlowWeights, starts_of
from fedvul.models.peft.base import Scheme


class FlowNetwork(Network):
    is_light = True

    def __init__(self, buckets: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(buckets))  # It holds changes, so weight decay leads back to the start.
        self.bias = nn.Parameter(torch.zeros(1))  # the log-odds of a flaw that no fact describes

    def forward(self, batch: Batch) -> Output:
        start = starts_of(batch.sequences)
        buckets = batch.tensor(np.concatenate([ids[1:] for ids in batch.sequences], dtype=np.int64))
        owners = batch.tensor(np.repeat(np.arange(len(start)), batch.lengths - 1))
        facts = batch.tensor(start).index_add(0, owners, self.weight.index_select(0, buckets))
        # The odds that either holds are the sum of their odds and their product.
        margins = torch.logaddexp(facts + softplus(self.bias), self.bias)
        logits = nn.functional.pad(margins[:, None], (1, 0))
        return Output(logits, logits.softmax(-1))


@register_model("flow_weights")
@dataclass
class FlowWeights(PortableFlowWeights, BagModel):
    """Learns which flow facts are flaws, from the built-in weights on. A scan uses it for flow evidence."""

    data: DataSettings = section("data")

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

    def network(self, scheme: Scheme, classes: int) -> Network:
        return FlowNetwork(1 << self.bits)
