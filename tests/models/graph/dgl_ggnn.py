"""A contributor's plug-in: a module that knows only DGL, and the lines that register it."""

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


@fedvul.register_model("dgl_ggnn")
class DglGgnn(DglModel):
    """DGL's gated graph network with a sum readout."""

    def module(self, classes):
        return Classifier(self.width, self.relations, classes)
