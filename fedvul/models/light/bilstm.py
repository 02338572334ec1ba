from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

from fedvul.models.base import Model, Network, Output, register_model
from fedvul.models.batch import Batch
from fedvul.models.dropout import CheapDropout
from fedvul.models.light.portable.bilstm import PortableBiLstm
from fedvul.models.peft.base import Scheme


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
class BiLstm(PortableBiLstm, Model):
    """A bidirectional LSTM over hashed tokens, in the style of VulDeePecker (Li et al., 2018)."""

    defaults = {"train.optimizer.lr": 3e-3, "dataloader.batch_size": 32, "federate.total_round_num": 20}

    def resolved(self) -> dict[str, Any]:
        return {"model.max_length": self.length}

    def network(self, scheme: Scheme, classes: int) -> Network:
        return BiLstmNetwork(self.buckets, self.width, self.hidden, self.dropout, classes)
