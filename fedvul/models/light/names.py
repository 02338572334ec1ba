"""This model reads only a function's names. No bracket, keyword or position is a feature, so layout tells it nothing.

Nor is an operator or a number, so it cannot see a fix that only changes those, such as `<=` to `<`.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from fedvul.models.base import Network, Output, register_model
from fedvul.models.batch import Batch
from fedvul.models.light.ngram import BagModel, NgramNetwork
from fedvul.models.light.portable.names import GATE_LIMIT, PortableNames, scales_of
from fedvul.models.peft.base import Scheme


class NamesNetwork(NgramNetwork):
    """The network takes a mean of the features' weights, in which each counts by the softmax of its gate."""

    def __init__(self, buckets: int, classes: int, gain: float) -> None:
        super().__init__(buckets, classes)
        self.gate = nn.Parameter(torch.zeros(buckets, 1))
        self.gain = gain

    def forward(self, batch: Batch) -> Output:
        owners = batch.tensor(np.repeat(np.arange(len(batch.lengths)), batch.lengths))
        shares = (self.gain * self.gate.index_select(0, batch.ids)).clamp(-GATE_LIMIT, GATE_LIMIT).exp()
        terms = torch.cat([shares, shares * self.weight.index_select(0, batch.ids)], dim=1)
        sums = terms.new_zeros(len(batch.lengths), terms.shape[1]).index_add(0, owners, terms)
        margins = sums[:, 1:] / sums[:, :1] * batch.tensor(scales_of(batch.lengths)) + self.bias
        logits = nn.functional.pad(margins, (1, 0))
        return Output(logits, logits.softmax(-1))


@register_model("names")
@dataclass
class Names(PortableNames, BagModel):
    """A gated mean over the hashed names in a function and the words within them. Needs no download."""

    defaults = {
        "train.optimizer.lr": 0.02,
        "train.optimizer.eps": 1e-3,  # with the usual 1e-8, Adam moves a name seen once as far as a common one
        "dataloader.batch_size": 32,
        "federate.total_round_num": 30,
    }

    def network(self, scheme: Scheme, classes: int) -> Network:
        return NamesNetwork(1 << self.bits, classes, self.gate_gain)
