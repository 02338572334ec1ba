from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import nn

from fedvul.core.errors import InputError
from fedvul.core.fields import option
from fedvul.models.base import Network, Output, Stage, register_model
from fedvul.models.batch import Batch
from fedvul.models.dropout import CheapDropout
from fedvul.models.graph.base import GgnnModel, GraphModel, GraphNetwork, pool
from fedvul.models.peft.base import Scheme

# The next layer could absorb this constant, but without it every step moves the logits of large graphs too far.
_TYPICAL_NODES = 32


@dataclass(frozen=True)
class VectorBatch(Batch):
    """This batch comes with its graph vectors already computed."""

    vectors: torch.Tensor


class Head(nn.Module):
    def __init__(self, inputs: int, width: int, classes: int) -> None:
        super().__init__()
        self.layers = nn.Sequential()
        for before, after in pairwise((inputs, width, width // 2, width)):
            self.layers.extend([nn.Linear(before, after), nn.ReLU(), CheapDropout(0.2)])
        self.classifier = nn.Linear(width, classes)

    def forward(self, vectors: torch.Tensor) -> Output:
        latent = self.layers(vectors)
        return Output(self.classifier(latent), latent)


class RevealNetwork(GraphNetwork):
    def __init__(self, model: "RevealModel", classes: int) -> None:
        super().__init__(model)
        self.ggnn = model.ggnn()
        self.classifier = nn.Linear(model.hidden, classes)
        self.head = Head(model.hidden, model.head_width, classes)
        self.uses_head = False

    def enter_stage(self, index: int) -> None:
        self.uses_head = index > 0
        self.requires_grad_(not self.uses_head)
        self.head.requires_grad_(self.uses_head)

    def vectors(self, batch: Batch) -> torch.Tensor:
        if isinstance(batch, VectorBatch):
            return batch.vectors
        graphs = self.graphs(batch)
        states = self.ggnn(graphs.x, graphs.edge_index, graphs.edge_type)
        return pool(states, graphs.batch, graphs.num_graphs, "sum") / _TYPICAL_NODES

    def forward(self, batch: Batch) -> Output:
        vectors = self.vectors(batch)
        return self.head(vectors) if self.uses_head else Output(self.classifier(vectors), vectors)


@register_model("reveal")
@dataclass
class RevealModel(GgnnModel):
    """A gated graph network, then SMOTE and a triplet-loss head on its frozen vectors (Chakraborty et al., 2021)."""

    head_width: int = option(256, "The head's layers have this width, half of it, and this width.", at_least=2)
    neighbours: int = option(5, "SMOTE interpolates toward one of so many neighbours; 0 turns it off.", at_least=0)
    triplet_weight: float = option(0.5, "The weight of the triplet term.", at_least=0)
    margin: float = option(0.5, "How much nearer, in cosine distance, a point's own class should be.", at_least=0)
    norm_weight: float = option(0.001, "The weight of the penalty on the norms of a triplet.", at_least=0)

    stages = (Stage("ggnn", 0.75), Stage("head", 0.25))
    # SMOTE balances the classes, and weights would do so a second time.
    defaults = GraphModel.defaults | {"criterion.class_weight": "none"}

    def check(self, scheme: Scheme) -> None:
        super().check(scheme)
        if self.settings.long_functions == "windows":
            raise InputError("model.type reveal needs one vector a function. Use model.long_functions head_tail.")

    def companions(self) -> tuple[str, ...]:
        return ("smote_triplet",)

    def network(self, scheme: Scheme, classes: int) -> Network:
        return RevealNetwork(self, classes)
