"""This model takes a function's length as a fixed offset, so that it learns only what length does not say."""

from dataclasses import dataclass

from torch import nn

from fedvul.models.base import Network, Output, register_model
from fedvul.models.batch import Batch
from fedvul.models.light.ngram import BagModel, NgramNetwork
from fedvul.models.light.portable.offset import PortableOffset, offsets_of
from fedvul.models.peft.base import Scheme


class OffsetNetwork(NgramNetwork):
    def __init__(self, buckets: int, classes: int, slope: float) -> None:
        super().__init__(buckets, classes)
        self.slope = slope

    def forward(self, batch: Batch) -> Output:
        learned = super().forward(Batch([[ids[1:]] for ids in batch.sequences], batch.targets, batch.device)).logits
        logits = learned + nn.functional.pad(
            batch.tensor(offsets_of(batch.sequences, self.slope)).expand(-1, len(self.bias)), (1, 0)
        )
        return Output(logits, logits.softmax(-1))


@register_model("offset")
@dataclass
class Offset(PortableOffset, BagModel):
    """Logistic regression on runs of tokens and of their kinds, with a fixed offset for length. Needs no download."""

    defaults = {
        "train.optimizer.type": "SGD",
        "train.optimizer.lr": 0.2,
        "train.optimizer.weight_decay": 0.0004,
        "dataloader.batch_size": 64,
        "federate.total_round_num": 30,
    }

    def network(self, scheme: Scheme, classes: int) -> Network:
        return OffsetNetwork(1 << self.bits, classes, self.slope)
