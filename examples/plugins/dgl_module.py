# dgl_module.py: model.type dgl_module
"""A module that was written for DGL trains as it is. This needs the `dgl` extra.

The module gets a batched graph, with the edge types in `edata["type"]`, and the node features. It returns the logits,
or the logits and the graphs' vectors.
"""

import dgl
from dgl.nn import GatedGraphConv
from torch import nn

import fedvul
from fedvul.models.graph.dgl_model import DglModel


class Classifier(nn.Module):
    def __init__(self, width, relations, classes):
        super().__init__()
        self.ggnn = GatedGraphConv(width, 32, n_steps=3, n_etypes=relations)
        self.linear = nn.Linear(32, classes)

    def forward(self, graph, features):
        graph.ndata["h"] = self.ggnn(graph, features, graph.edata["type"])
        return self.linear(dgl.sum_nodes(graph, "h") / 32)


@fedvul.register_model("dgl_module")
class DglModule(DglModel):
    """DGL's gated graph network with a sum readout."""

    def module(self, classes):
        return Classifier(self.width, self.relations, classes)
