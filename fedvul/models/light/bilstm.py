from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

from fedvul.core.fields import option
from fedvul.data.features import Encoder
from fedvul.models.base import Model, Network, Output, register_model
from fedvul.models.batch import Batch
from fedvul.models.dropout import CheapDropout
from fedvul.models.hashing import HashedWords
from fedvul.models.peft.base import Scheme
from fedvul.models.windows import Windowing


class BiLstmNetwork(Network):
    def __init__(self, buckets: int, width: int, hidden: int, dropout: float, classes: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(buckets, width)
        nn.init.normal_(self.embedding.weight, std=0.1)
        # Two one-way layers read right-padded rows: padding never comes before a real token, and the fused
        # kernel applies, which packed sequences would rule out.
        self.rightward = nn.LSTM(width, hidden, batch_first=True)
        self.leftward = nn.LSTM(width, hidden, batch_first=True)
        self.dropout = CheapDropout(dropout)
        self.classifier = nn.Linear(2 * hidden, classes)

    def forward(self, batch: Batch) -> Output:
        ids, mask = batch.padded()
        mirror = batch.tensor((batch.lengths[:, None] - 1 - np.arange(ids.shape[1])).clip(min=0))
        with torch.autocast(batch.device.type, enabled=False):  # many CPUs have no bfloat16 kernel for an LSTM
            rightward, _ = self.rightward(self.embedding(ids))
            leftward, _ = self.leftward(self.embedding(ids.gather(1, mirror)))
        states = torch.cat([rightward, leftward], dim=-1)
        pooled = states.masked_fill(~mask[..., None], -torch.inf).amax(dim=1)
        return Output(self.classifier(self.dropout(pooled)), pooled)


@register_model("bilstm")
@dataclass
class BiLstm(Model):
    """A bidirectional LSTM over hashed tokens, in the style of VulDeePecker (Li et al., 2018)."""

    buckets: int = option(16384, "The size of the hashed vocabulary.", at_least=2)
    width: int = option(64, "The size of a token's embedding.", at_least=1)
    hidden: int = option(64, "The state size of each direction.", at_least=1)
    dropout: float = option(0.2, "Dropout before the classifier.", at_least=0, below=1)

    defaults = {"train.optimizer.lr": 3e-3, "dataloader.batch_size": 32, "federate.total_round_num": 20}

    @property
    def length(self) -> int:
        return self.settings.max_length or 256

    def resolved(self) -> dict[str, Any]:
        return {"model.max_length": self.length}

    def encoder(self, scheme: Scheme) -> Encoder:
        windowing = Windowing(self.length, self.settings.long_functions, self.settings.max_windows)
        return HashedWords(self.buckets, windowing)

    def network(self, scheme: Scheme, classes: int) -> Network:
        return BiLstmNetwork(self.buckets, self.width, self.hidden, self.dropout, classes)
