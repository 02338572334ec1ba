"""VDBFL is reconstructed from its abstract, which names the parts and gives no sizes."""

from dataclasses import dataclass

import torch
from torch import nn

from fedvul.core.fields import option
from fedvul.models.base import Network, Output, register_model
from fedvul.models.batch import Batch
from fedvul.models.graph.base import GraphModel, GraphNetwork, first_of_each, lay_out, pool, untyped_edges
from fedvul.models.peft.base import Scheme


class VdbflNetwork(GraphNetwork):
    def __init__(self, model: "Vdbfl", classes: int) -> None:
        from torch_geometric.nn import GATConv

        super().__init__(model)
        inputs = [model.width] + [model.hidden] * (model.layers - 1)
        self.layers = nn.ModuleList(GATConv(size, model.hidden, add_self_loops=False) for size in inputs)
        self.convolution = nn.Conv1d(model.layers * model.hidden, model.channels, 3, padding=1)
        self.dense = nn.Linear(model.channels, model.channels)
        self.classifier = nn.Linear(model.channels, classes)

    def forward(self, batch: Batch) -> Output:
        graphs = self.graphs(batch)
        states, edges = [graphs.x], untyped_edges(graphs, self_loops=True)
        for layer in self.layers:
            states.append(nn.functional.elu(layer(states[-1], edges)))
        slots = graphs.sizes + 1  # one row of zeros pads the graphs on both sides of it
        line = self.convolution(lay_out(torch.cat(states[1:], dim=1), graphs.sizes, slots))
        nodes = line.T.index_select(0, first_of_each(slots, graphs.sizes, batch.device))
        pooled = self.dense(pool(nodes, graphs.batch, graphs.num_graphs, "max").relu()).relu()
        return Output(self.classifier(pooled), pooled)


@register_model("vdbfl")
@dataclass
class Vdbfl(GraphModel):
    """Graph attention with jumping knowledge, then a convolution: a reconstruction of VDBFL (Zhang et al., 2024)."""

    hidden: int = option(32, "The size of a node's state.", at_least=1)
    layers: int = option(2, "Attention layers.", at_least=1)
    channels: int = option(64, "The size of the convolution's output, and of the dense layer after it.", at_least=1)

    def network(self, scheme: Scheme, classes: int) -> Network:
        return VdbflNetwork(self, classes)
