"""Devign and ReVeal share a gated graph network."""

from dataclasses import dataclass

import torch
from torch import nn

from fedvul.core.errors import InputError
from fedvul.core.fields import option
from fedvul.models.graph.base import GraphModel
from fedvul.models.peft.base import Scheme


class TypedGgnn(nn.Module):
    """This gated graph network (Li et al., 2016) has edge types, which torch-geometric's own lacks."""

    def __init__(self, hidden: int, steps: int, relations: int) -> None:
        super().__init__()
        self.hidden, self.steps, self.relations = hidden, steps, relations
        self.messages = nn.Linear(hidden, relations * hidden)  # every relation's layer, in one product
        nn.init.zeros_(self.messages.bias)  # summed over a node's edges, random ones would outweigh its features
        self.gru = nn.GRUCell(hidden, hidden)

    def forward(self, x: torch.Tensor, edge_index: torch.Tensor, edge_type: torch.Tensor) -> torch.Tensor:
        source, target = edge_index
        sent = source * self.relations + edge_type
        states = nn.functional.pad(x, (0, self.hidden - x.shape[1]))
        for _ in range(self.steps):
            messages = self.messages(states).view(-1, self.hidden).index_select(0, sent)
            states = self.gru(messages.new_zeros(states.shape).index_add(0, target, messages), states)
        return states


@dataclass
class GgnnModel(GraphModel):
    hidden: int = option(32, "The size of a node's state; at least the width.", at_least=1)
    steps: int = option(3, "Rounds of message passing.", at_least=1)

    def check(self, scheme: Scheme) -> None:
        super().check(scheme)
        if self.hidden < self.width:
            raise InputError(
                f"A node's state starts as its features, so {self.name}.hidden ({self.hidden}) cannot be below "
                f"{self.name}.width ({self.width}). Raise the one or lower the other."
            )

    def ggnn(self) -> TypedGgnn:
        return TypedGgnn(self.hidden, self.steps, self.relations)
