import numpy as np
import torch
from torch import nn

from fedvul.models.base import Network, Output, register_model
from fedvul.models.batch import Batch, to_device
from fedvul.models.graph.base import GgnnModel, GraphNetwork, first_of_each, lay_out, pool
from fedvul.models.peft.base import Scheme

# One output position of a branch covers this many nodes, and the next starts this many further on.
_SPAN, _STRIDE = 7, 4


def _branch(channels: int) -> nn.Sequential:
    return nn.Sequential(
        *(nn.Conv1d(channels, channels, 3), nn.ReLU(), nn.MaxPool1d(3, stride=2)),
        *(nn.Conv1d(channels, channels, 1), nn.ReLU(), nn.MaxPool1d(2, stride=2)),
    )


class ConvReadout(nn.Module):
    def __init__(self, width: int, hidden: int, classes: int) -> None:
        super().__init__()
        self.joint, self.alone = _branch(hidden + width), _branch(hidden)
        # Class 0 is the reference, so that a binary model has the paper's single score.
        self.joint_score, self.alone_score = nn.Linear(hidden + width, classes - 1), nn.Linear(hidden, classes - 1)

    def forward(self, states: torch.Tensor, x: torch.Tensor, sizes: np.ndarray) -> Output:
        """Pads a graph just until its positions cover every node, so that its score does not depend on the batch."""
        positions = 1 + -(-(sizes - _SPAN).clip(min=0) // _STRIDE)
        slots = positions + 1  # the extra position straddles two graphs, and is dropped
        line = lay_out(torch.cat([states, x], dim=1), sizes, _STRIDE * slots)
        own = first_of_each(slots, positions, x.device)
        joint = self.joint(line).T.index_select(0, own)
        alone = self.alone(line[: states.shape[1]]).T.index_select(0, own)
        owners = to_device(np.repeat(np.arange(len(sizes)), positions), x.device)
        margins = pool(self.joint_score(joint) * self.alone_score(alone), owners, len(sizes), "mean")
        pooled = pool(torch.cat([joint, alone], dim=1), owners, len(sizes), "mean")
        return Output(nn.functional.pad(margins, (1, 0)), pooled)


class DevignNetwork(GraphNetwork):
    def __init__(self, model: "DevignModel", classes: int) -> None:
        super().__init__(model)
        self.ggnn = model.ggnn()
        self.readout = ConvReadout(model.width, model.hidden, classes)

    def forward(self, batch: Batch) -> Output:
        graphs = self.graphs(batch)
        return self.readout(self.ggnn(graphs.x, graphs.edge_index, graphs.edge_type), graphs.x, graphs.sizes)


@register_model("devign")
class DevignModel(GgnnModel):
    """A gated graph network with typed edges and a convolutional readout (Zhou et al., 2019)."""

    def network(self, scheme: Scheme, classes: int) -> Network:
        return DevignNetwork(self, classes)
