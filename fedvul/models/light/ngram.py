"""The n-gram model is the baseline that every larger model has to beat."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from fedvul.core.errors import InputError
from fedvul.models.base import Model, Network, Output, register_model
from fedvul.models.batch import Batch
from fedvul.models.light.portable.ngram import PortableNgram
from fedvul.models.peft.base import Scheme


class NgramNetwork(Network):
    is_light = True

    def __init__(self, buckets: int, classes: int) -> None:
        super().__init__()
        # Class 0 is the reference, with a logit of zero: a binary model then has half as much to send.
        self.weight = nn.Parameter(torch.zeros(buckets, classes - 1))
        self.bias = nn.Parameter(torch.zeros(classes - 1))

    def forward(self, batch: Batch) -> Output:
        owners = batch.tensor(np.repeat(np.arange(len(batch.lengths)), batch.lengths))
        sums = self.bias.new_zeros(len(batch.lengths), len(self.bias))
        sums = sums.index_add(0, owners, self.weight.index_select(0, batch.ids))
        unit_length = batch.tensor(batch.lengths[:, None].astype(np.float32) ** -0.5)
        margins = sums * unit_length + self.bias
        logits = nn.functional.pad(margins, (1, 0))
        return Output(logits, logits.softmax(-1))  # with no hidden layer, the prediction is the representation


class BagModel(Model):
    """Such a model reads a function as a set of features, however long the function is."""

    def check(self, scheme: Scheme) -> None:
        super().check(scheme)
        if self.settings.max_length or self.settings.long_functions != "head":
            raise InputError(
                f"model.type {self.name} reads whole functions: drop model.max_length and model.long_functions."
            )


@register_model("ngram")
@dataclass
class Ngram(PortableNgram, BagModel):
    """Logistic regression on hashed token n-grams of the whole function. Needs no download."""

    defaults = {
        "train.optimizer.lr": 0.05,
        "train.optimizer.eps": 1e-3,  # with the usual 1e-8, Adam moves an n-gram seen once as far as a common one
        "dataloader.batch_size": 32,
        "federate.total_round_num": 30,
    }

    def network(self, scheme: Scheme, classes: int) -> Network:
        return NgramNetwork(1 << self.bits, classes)
