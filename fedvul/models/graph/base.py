"""The graph models share their options, the embedding of their nodes, and some of their layers and pooling."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import torch
from torch import nn

from fedvul.core.errors import InputError
from fedvul.core.fields import option
from fedvul.data.features import Encoder
from fedvul.models.base import Model, Network
from fedvul.models.batch import Batch, to_device
from fedvul.models.dropout import CheapDropout
from fedvul.models.graph.packing import KIND_BUCKETS, RELATIONS, HashedGraphs, unpack
from fedvul.models.peft.base import Scheme
from fedvul.models.windows import Windowing

if TYPE_CHECKING:
    from torch_geometric.data import Batch as Graphs


@dataclass
class GraphModel(Model):
    """A graph model reads the graph of a function. `model.max_length` counts its nodes."""

    buckets: int = option(16384, "The size of the hashed vocabulary.", at_least=2)
    width: int = option(32, "The size of a node's features.", at_least=1)
    dropout: float = option(0.2, "Dropout on the node features.", at_least=0, below=1)

    relations: ClassVar[int] = RELATIONS  #: the number of edge types that a network sees
    reads = "graph"
    defaults = {
        "data.representation": "cpg",
        "train.optimizer.lr": 0.01,
        "dataloader.batch_size": 64,
        "federate.total_round_num": 20,
    }

    @property
    def length(self) -> int:
        return self.settings.max_length or 200

    def resolved(self) -> dict[str, Any]:
        return {"model.max_length": self.length}

    def encoder(self, scheme: Scheme) -> Encoder:
        windowing = Windowing(self.length, self.settings.long_functions, self.settings.max_windows)
        return HashedGraphs(self.buckets, windowing)


class GraphNetwork(Network):
    is_light = True

    def __init__(self, model: GraphModel) -> None:
        super().__init__()
        import torch_geometric  # noqa: F401  # now, so that forked workers need not each import it

        self.kinds = nn.Embedding(KIND_BUCKETS, model.width)
        self.words = nn.Embedding(model.buckets, model.width)
        for table in (self.kinds, self.words):
            nn.init.normal_(table.weight, std=0.1)
        self.feature_dropout = CheapDropout(model.dropout)

    def graphs(self, batch: Batch) -> "Graphs":
        """Returns the graphs with `x`, `edge_index`, `edge_type`, `batch`, `ptr`, and NumPy's `sizes` and `ends`."""
        from torch_geometric.data import Batch as Graphs

        sizes, kinds, word_counts, words, edges = unpack(batch.sequences)
        owners = batch.tensor(np.repeat(np.arange(len(kinds)), word_counts))
        sums = self.words.weight.new_zeros(len(kinds), self.words.embedding_dim)
        sums = sums.index_add(0, owners, self.words.weight.index_select(0, batch.tensor(words)))
        # The sum is divided by the root of the count: in a mean, a long statement's words would fade beside its kind.
        scale = batch.tensor(word_counts.clip(min=1)[:, None].astype(np.float32) ** -0.5)
        return Graphs(
            x=self.feature_dropout(self.kinds(batch.tensor(kinds)) + sums * scale),
            edge_index=batch.tensor(edges[:2]),
            edge_type=batch.tensor(edges[2]),
            batch=batch.tensor(np.repeat(np.arange(len(sizes)), sizes)),
            ptr=batch.tensor(np.concatenate([[0], sizes.cumsum()])),
            sizes=sizes,
            ends=edges[:2],
        )


def pool(values: torch.Tensor, owners: torch.Tensor, graphs: int, reduce: str) -> torch.Tensor:
    """Returns the mean, sum or max of each graph's rows, in float32 even under autocast."""
    from torch_geometric.utils import scatter

    return scatter(values.float(), owners, dim_size=graphs, reduce=reduce)


def untyped_edges(graphs: "Graphs", self_loops: bool = False) -> torch.Tensor:
    """Returns each pair of neighbours once in each direction, however many types of edge join them.

    With `self_loops`, every node has one loop. torch-geometric would wait for a GPU to count the edges that are left.
    """
    nodes = len(graphs.x)
    codes = np.sort(graphs.ends[0] * nodes + graphs.ends[1])
    pairs = np.stack(np.divmod(codes[np.diff(codes, prepend=-1) > 0], nodes))
    if self_loops:
        pairs = np.hstack([pairs[:, pairs[0] != pairs[1]], np.tile(np.arange(nodes), (2, 1))])
    return to_device(np.ascontiguousarray(pairs), graphs.x.device)


def first_of_each(slots: np.ndarray, counts: np.ndarray, device: torch.device) -> torch.Tensor:
    """Returns the places of the first `counts` entries of each slot, for slots of these lengths laid end to end."""
    gaps = slots - counts
    return to_device(np.arange(counts.sum()) + np.repeat(gaps.cumsum() - gaps, counts), device)


def lay_out(nodes: torch.Tensor, sizes: np.ndarray, slots: np.ndarray) -> torch.Tensor:
    """Returns [channels, places], with each graph's nodes at the start of its slot and zeros after them."""
    line = nodes.new_zeros(int(slots.sum()), nodes.shape[1])
    return line.index_copy(0, first_of_each(slots, sizes, nodes.device), nodes).T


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
