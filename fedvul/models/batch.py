"""`Examples` are the labelled rows that a client holds, and a `Batch` is some of them as a network takes them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import torch

from fedvul.data.features import Features

T = TypeVar("T")


class _Unlocked(cached_property):
    """Python 3.11 takes a lock for each first read, which is 2% of a small model's step."""

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        if instance is None:
            return self
        value = vars(instance)[self.attrname] = self.func(instance)
        return value


def _cached_property(method: Callable[[Any], T]) -> "cached_property[T]":
    return _Unlocked(method)


@dataclass(frozen=True)
class Examples:
    """Examples are some rows of the shared features, with their labels. Nothing is copied for a client."""

    features: Features  #: of every row of the data
    all_labels: np.ndarray  #: of every row of `features`
    rows: np.ndarray  #: which of those rows these examples are
    #: These hold more about every row of `features`, by name: its `pair`, `project` and `language`, under
    #: `lines.head` its `flaws`, and under `pairs.weight` its `partner`, which is the row of its pair's other half.
    columns: Mapping[str, np.ndarray] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def labels(self) -> np.ndarray:
        """Returns each example's label."""
        return self.all_labels[self.rows]

    @property
    def lengths(self) -> np.ndarray:
        """Returns each example's length in ids."""
        return self.features.lengths[self.rows]

    @property
    def inputs(self) -> list[Any]:
        """Returns each example's input, for data that is not source code."""
        return [self.features.sequences(row)[0] for row in self.rows.tolist()]

    def column(self, name: str) -> np.ndarray:
        """Returns one of `columns`, for these examples."""
        return self.columns[name][self.rows]

    def take(self, indices: np.ndarray) -> "Examples":
        """Returns the examples at these positions."""
        return Examples(self.features, self.all_labels, self.rows[indices], self.columns)

    def batch(self, indices: np.ndarray, device: torch.device) -> "Batch":
        """Returns the examples at these positions as a batch for this device."""
        rows = self.rows[indices]
        return Batch([self.features.sequences(row) for row in rows.tolist()], self.all_labels[rows], device)


@dataclass(frozen=True)
class Batch:
    """A batch holds one sequence for each function, or several for one that is seen in windows."""

    functions: list[list[Any]]  #: each function's sequences: arrays of ids, or the inputs of a data set
    targets: np.ndarray  #: each function's label, on the CPU
    device: torch.device  #: where its tensors go

    def __len__(self) -> int:
        return len(self.functions)

    @_cached_property
    def sequences(self) -> list[Any]:
        """Returns the sequences of all the functions, in one list."""
        return [sequence for function in self.functions for sequence in function]

    @_cached_property
    def lengths(self) -> np.ndarray:
        """Returns each sequence's length. Sizes stay on the CPU, so that reading one never waits for a GPU."""
        return np.array([len(sequence) for sequence in self.sequences])

    @_cached_property
    def ids(self) -> torch.Tensor:
        """Returns the ids of all the sequences end to end, on the device."""
        return self.tensor(np.concatenate(self.sequences, dtype=np.int64))

    @_cached_property
    def labels(self) -> torch.Tensor:
        """Returns each function's label, which is `targets` as a tensor on the device."""
        return self.tensor(self.targets)

    @_cached_property
    def stacked(self) -> torch.Tensor:
        """Returns inputs that are arrays of one shape, such as images, as one tensor on the device."""
        return self.tensor(np.array(self.sequences))

    def tensor(self, array: np.ndarray) -> torch.Tensor:
        """Returns an array as a tensor on the batch's device."""
        return to_device(array, self.device)

    def padded(self, pad_id: int = 0) -> tuple[torch.Tensor, torch.Tensor]:
        """Returns the ids as [sequences, longest], padded on the right, and the mask of real tokens."""
        mask = np.arange(self.lengths.max()) < self.lengths[:, None]
        ids = np.full(mask.shape, pad_id, dtype=np.int64)
        ids[mask] = np.concatenate(self.sequences)
        return self.tensor(ids), self.tensor(mask)

    def most_suspicious(self, logits: torch.Tensor) -> torch.Tensor:
        """Returns, for each function, the index of its sequence with the lowest probability of class 0, safe."""
        counts = np.array([len(function) for function in self.functions])
        starts = counts.cumsum() - counts
        members = self.tensor(starts[:, None] + np.minimum(np.arange(counts.max()), counts[:, None] - 1))
        suspicion = (logits[:, 1:].logsumexp(-1) - logits[:, 0]).detach()
        return members.gather(1, suspicion[members].argmax(1, keepdim=True)).squeeze(1)


def to_device(array: np.ndarray, device: torch.device) -> torch.Tensor:
    """Returns an array as a tensor. A GPU gets it from pinned memory, so that the CPU need not wait for the copy."""
    tensor = torch.from_numpy(array)
    if device.type == "cpu":
        return tensor
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)
