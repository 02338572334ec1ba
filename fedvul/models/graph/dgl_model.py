"""A module that was written for DGL can be trained as it is."""

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from torch import nn

from fedvul.core.errors import InputError, first_line
from fedvul.models.base import Network, Output
from fedvul.models.batch import Batch
from fedvul.models.graph.base import GraphModel, GraphNetwork
from fedvul.models.peft.base import Scheme

if TYPE_CHECKING:
    from dgl import DGLGraph
    from torch_geometric.data import Batch as Graphs


def _dgl() -> Any:
    os.environ.setdefault("DGLBACKEND", "pytorch")  # or DGL prints to standard output and writes to the home folder
    try:
        import dgl
    except (ImportError, OSError) as error:
        raise InputError(f"This model needs DGL ({first_line(error)}). Run: pip install 'fedvul[dgl]'") from error
    return dgl


def to_dgl(graphs: "Graphs") -> "DGLGraph":
    """Returns one batched graph, with the features as `ndata["x"]` and the relations as `edata["type"]`."""
    owners, order = graphs.batch[graphs.edge_index[0]].sort(stable=True)  # DGL keeps each graph's edges together
    graph = _dgl().graph(tuple(graphs.edge_index[:, order]), num_nodes=len(graphs.x))
    graph.set_batch_num_nodes(graphs.ptr.diff())
    graph.set_batch_num_edges(owners.bincount(minlength=graphs.num_graphs))
    graph.ndata["x"], graph.edata["type"] = graphs.x, graphs.edge_type[order]
    return graph


class DglNetwork(GraphNetwork):
    def __init__(self, model: "DglModel", classes: int) -> None:
        super().__init__(model)
        self.module = model.module(classes)

    def forward(self, batch: Batch) -> Output:
        graph = to_dgl(self.graphs(batch))
        output = self.module(graph, graph.ndata["x"])
        return Output(*output) if isinstance(output, tuple) else Output(output, output.softmax(-1))


@dataclass
class DglModel(GraphModel):
    """A subclass of this graph model supplies a DGL module as its network."""

    cpu_only_because = "the DGL that pip installs has no GPU kernels"

    def check(self, scheme: Scheme) -> None:
        super().check(scheme)
        _dgl()

    def module(self, classes: int) -> nn.Module:
        """Builds a module that takes a batched graph and its node features, and gives logits or (logits, vectors)."""
        raise NotImplementedError

    def network(self, scheme: Scheme, classes: int) -> Network:
        return DglNetwork(self, classes)
