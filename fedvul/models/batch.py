"""`Examples` are the labelled rows that a client holds, and a `Batch` is some of them as a network takes them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch

from fedvul.data.features import Features


def to_device(array: np.ndarray, device: torch.device) -> torch.Tensor:
    """From pinned memory on a GPU, so that the copy does not make the host wait."""
    tensor = torch.from_numpy(array)
    if device.type == "cpu":
        return tensor
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)


@dataclass(frozen=True)
class Batch:
    """A function is one sequence, or several when it is seen in windows. Sizes stay on the host."""

    functions: list[list[Any]]  # arrays of ids, or the inputs of a data set
    targets: np.ndarray
    device: torch.device

    def __len__(self) -> int:
        return len(self.functions)

    @cached_property
    def sequences(self) -> list[Any]:
        return [sequence for function in self.functions for sequence in function]

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.array([len(sequence) for sequence in self.sequences])

    @cached_property
    def ids(self) -> torch.Tensor:
        return self.tensor(np.concatenate(self.sequences, dtype=np.int64))

    @cached_property
    def labels(self) -> torch.Tensor:
        return self.tensor(self.targets)

    @cached_property
    def stacked(self) -> torch.Tensor:
        """Inputs that are arrays of one shape, such as images."""
        return self.tensor(np.array(self.sequences))

    def tensor(self, array: np.ndarray) -> torch.Tensor:
        return to_device(array, self.device)

    def padded(self, pad_id: int = 0) -> tuple[torch.Tensor, torch.Tensor]:
        """The ids as [sequences, longest], padded on the right, and the mask of real tokens."""
        mask = np.arange(self.lengths.max()) < self.lengths[:, None]
        ids = np.full(mask.shape, pad_id, dtype=np.int64)
        ids[mask] = np.concatenate(self.sequences)
        return self.tensor(ids), self.tensor(mask)

    def most_suspicious(self, logits: torch.Tensor) -> torch.Tensor:
        """For each function, the index of its sequence with the lowest probability of class 0, safe."""
        counts = np.array([len(function) for function in self.functions])
        starts = counts.cumsum() - counts
        members = self.tensor(starts[:, None] + np.minimum(np.arange(counts.max()), counts[:, None] - 1))
        suspicion = (logits[:, 1:].logsumexp(-1) - logits[:, 0]).detach()
        return members.gather(1, suspicion[members].argmax(1, keepdim=True)).squeeze(1)


@dataclass(frozen=True)
class Examples:
    """A view of the shared features: nothing is copied for a client."""

    features: Features
    all_labels: np.ndarray
    rows: np.ndarray
    #: These hold more about every row of `features`, by name: its `pair`, `project` and `language`, and under
    #: `lines.head` its `flaws`.
    columns: Mapping[str, np.ndarray] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def labels(self) -> np.ndarray:
        return self.all_labels[self.rows]

    @property
    def lengths(self) -> np.ndarray:
        return self.features.lengths[self.rows]

    @property
    def inputs(self) -> list[Any]:
        """Of data that is not source code."""
        return [self.features.sequences(row)[0] for row in self.rows.tolist()]

    def column(self, name: str) -> np.ndarray:
        """Returns one of `columns`, for these examples."""
        return self.columns[name][self.rows]

    def take(self, indices: np.ndarray) -> "Examples":
        return Examples(self.features, self.all_labels, self.rows[indices], self.columns)

    def batch(self, indices: np.ndarray, device: torch.device) -> Batch:
        rows = self.rows[indices]
        return Batch([self.features.sequences(row) for row in rows.tolist()], self.all_labels[rows], device)
