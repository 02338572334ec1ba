"""The standard graph networks are built from torch-geometric's layers. None of them tells edge types apart."""

from dataclasses import dataclass
from typing import ClassVar, Literal

import torch
from torch import nn

from fedvul.core.errors import InputError
from fedvul.core.fields import option
from fedvul.models.base import Network, Output, register_model
from fedvul.models.batch import Batch
from fedvul.models.graph.base import GraphModel, GraphNetwork, pool, untyped_edges
from fedvul.models.peft.base import Scheme


class ReadoutNetwork(GraphNetwork):
    def __init__(self, model: "ReadoutModel", classes: int) -> None:
        super().__init__(model)
        self.body, self.readout, self.self_loops = model.body(), model.readout, model.self_loops
        self.classifier = nn.Linear(model.hidden, classes)

    def forward(self, batch: Batch) -> Output:
        graphs = self.graphs(batch)
        states = self.body(graphs.x, untyped_edges(graphs, self.self_loops)).relu()
        pooled = pool(states, graphs.batch, graphs.num_graphs, self.readout)
        return Output(self.classifier(pooled), pooled)


@dataclass
class ReadoutModel(GraphModel):
    hidden: int = option(32, "The size of a node's state.", at_least=1)
    layers: int = option(2, "Rounds of message passing.", at_least=1)
    readout: Literal["mean", "sum", "max"] = option("mean", "How the nodes' states become the graph's.")

    #: The body gets edges that include a loop at every node, and so need not add any.
    self_loops: ClassVar[bool] = False

    def body(self) -> nn.Module:
        """Builds a module that takes `x` and `edge_index`, and gives a state for each node."""
        raise NotImplementedError

    def network(self, scheme: Scheme, classes: int) -> Network:
        return ReadoutNetwork(self, classes)


@register_model("gcn")
class Gcn(ReadoutModel):
    """A graph convolutional network (Kipf and Welling, 2017)."""

    self_loops = True

    def body(self) -> nn.Module:
        from torch_geometric.nn import GCN

        return GCN(self.width, self.hidden, self.layers, add_self_loops=False)


@register_model("gat")
@dataclass
class Gat(ReadoutModel):
    """A graph attention network (Veličković et al., 2018)."""

    heads: int = option(4, "Attention heads, which share the hidden size equally.", at_least=1)

    self_loops = True

    def check(self, scheme: Scheme) -> None:
        super().check(scheme)
        if self.hidden % self.heads:
            raise InputError(f"gat.heads ({self.heads}) must divide gat.hidden ({self.hidden}). Change one of them.")

    def body(self) -> nn.Module:
        from torch_geometric.nn import GAT

        return GAT(self.width, self.hidden, self.layers, heads=self.heads, act="elu", add_self_loops=False)


@register_model("gin")
class Gin(ReadoutModel):
    """A graph isomorphism network (Xu et al., 2019)."""

    def body(self) -> nn.Module:
        from torch_geometric.nn import GIN

        return GIN(self.width, self.hidden, self.layers)


@register_model("sage")
class Sage(ReadoutModel):
    """GraphSAGE with the mean of all neighbours (Hamilton et al., 2017)."""

    def body(self) -> nn.Module:
        from torch_geometric.nn import GraphSAGE

        return GraphSAGE(self.width, self.hidden, self.layers)


class GeneralisedPageRank(nn.Module):
    """An MLP runs on each node, and its output is spread over 0 to `hops` hops with learned weights."""

    def __init__(self, width: int, hidden: int, hops: int, alpha: float) -> None:
        super().__init__()
        self.mlp = nn.Sequential(nn.Linear(width, hidden), nn.ReLU(), nn.Linear(hidden, hidden))
        personalised = [alpha * (1 - alpha) ** hop for hop in range(hops)] + [(1 - alpha) ** hops]
        self.hop_weights = nn.Parameter(torch.tensor(personalised))

    def forward(self, x: torch.Tensor, edge_index: torch.Tensor) -> torch.Tensor:
        from torch_geometric.nn.conv.gcn_conv import gcn_norm

        (source, target), weights = gcn_norm(edge_index, num_nodes=len(x), add_self_loops=False)
        spread = self.mlp(x).float()
        states = self.hop_weights[0] * spread
        for hop_weight in self.hop_weights[1:]:
            spread = torch.zeros_like(spread).index_add(0, target, weights[:, None] * spread.index_select(0, source))
            states = states + hop_weight * spread
        return states


@register_model("gprgnn")
@dataclass
class GprGnn(ReadoutModel):
    """Generalised PageRank, which learns how much each number of hops counts (Chien et al., 2021)."""

    layers: int = option(10, "Rounds of message passing.", at_least=1)
    alpha: float = option(0.1, "The hops' weights start as PageRank's with this restart rate.", at_least=0, at_most=1)

    self_loops = True

    def body(self) -> nn.Module:
        return GeneralisedPageRank(self.width, self.hidden, self.layers, self.alpha)
