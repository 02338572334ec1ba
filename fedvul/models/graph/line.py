"""Graphs end to end on one line, for convolutions in source order that neither mix graphs nor pad to the largest."""

import numpy as np
import torch

from fedvul.models.batch import to_device


def first_of_each(slots: np.ndarray, counts: np.ndarray, device: torch.device) -> torch.Tensor:
    """The places of the first `counts` entries of each slot, for slots of these lengths laid end to end."""
    gaps = slots - counts
    return to_device(np.arange(counts.sum()) + np.repeat(gaps.cumsum() - gaps, counts), device)


def lay_out(nodes: torch.Tensor, sizes: np.ndarray, slots: np.ndarray) -> torch.Tensor:
    """As [channels, places]: each graph's nodes at the start of its slot, and zeros after them."""
    line = nodes.new_zeros(int(slots.sum()), nodes.shape[1])
    return line.index_copy(0, first_of_each(slots, sizes, nodes.device), nodes).T
