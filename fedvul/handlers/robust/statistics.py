"""These functions summarise the rows of a matrix robustly. Each row holds one client's numbers."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch

from fedvul.core.tensors import Tensors

#: So many columns are taken at a time, so that no second copy of all the updates is made.
_CHUNK = 1 << 18


def by_coordinate(summary: Callable[[np.ndarray], np.ndarray], updates: Sequence[Tensors]) -> Tensors:
    return {
        name: torch.from_numpy(np.concatenate([summary(rows) for rows in _chunks(updates, name)])).view(like.shape)
        for name, like in updates[0].items()
    }


def trimmed_mean(rows: np.ndarray, cut: int) -> np.ndarray:
    return np.sort(rows, axis=0)[cut : len(rows) - cut].mean(axis=0)


def median(rows: np.ndarray) -> np.ndarray:
    return trimmed_mean(rows, (len(rows) - 1) // 2)


def mean_around_median(rows: np.ndarray, count: int) -> np.ndarray:
    nearest = np.argsort(np.abs(rows - median(rows)), axis=0, kind="stable")[:count]
    return np.take_along_axis(rows, nearest, axis=0).mean(axis=0)


def squared_distances(updates: Sequence[Tensors]) -> np.ndarray:
    products = np.zeros((len(updates), len(updates)))
    for name in updates[0]:
        for rows in _chunks(updates, name):
            wide = torch.from_numpy(rows).double()
            products += (wide @ wide.T).numpy()
    return (products.diagonal()[:, None] + products.diagonal() - 2 * products).clip(min=0)


def krum_order(distances: np.ndarray, faulty: int) -> np.ndarray:
    """Orders the updates by their summed squared distance to the n - f - 2 nearest others. Ties go to the earlier."""
    neighbours = max(1, len(distances) - faulty - 2)
    return np.argsort(np.sort(distances, axis=1)[:, 1 : 1 + neighbours].sum(axis=1), kind="stable")


def _chunks(updates: Sequence[Tensors], name: str) -> Iterator[np.ndarray]:
    pieces = zip(*(update[name].flatten().split(_CHUNK) for update in updates), strict=True)
    return (torch.stack(rows).numpy() for rows in pieces)
