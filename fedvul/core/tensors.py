"""These functions do arithmetic on named tensors. None changes its arguments, so a snapshot stays a snapshot."""

import hashlib
import math
from collections.abc import Iterable
from dataclasses import dataclass, field

import torch

from fedvul.core.paging import releasing_pages

#: A model, an update or any other part of one is a set of tensors by name.
Tensors = dict[str, torch.Tensor]


def add(left: Tensors, right: Tensors, scale: float = 1.0) -> Tensors:
    names = releasing_pages(left, lambda name: left[name].nbytes)
    return {name: torch.add(left[name], right[name], alpha=scale) for name in names}


def subtract(left: Tensors, right: Tensors) -> Tensors:
    return add(left, right, -1.0)


def zeros_like(tensors: Tensors) -> Tensors:
    return {name: torch.zeros_like(tensor) for name, tensor in tensors.items()}


def dot(left: Tensors, right: Tensors) -> float:
    """Sums in float64, because fine-tuned models have cosines within float32 rounding of 1."""
    return sum(float(tensor.double().flatten() @ right[name].double().flatten()) for name, tensor in left.items())


def norm(tensors: Tensors) -> float:
    """Returns the L2 norm of all entries together."""
    return math.sqrt(dot(tensors, tensors))


def size_in_bytes(tensors: Tensors) -> int:
    return sum(tensor.nbytes for tensor in tensors.values())


def extent(tensor: torch.Tensor) -> float:
    """Returns the largest magnitude, or NaN if there is one. Finding the extremes takes one pass and no memory."""
    if not tensor.numel():
        return 0.0
    low, high = tensor.aminmax()
    return max(-low.item(), high.item())


def non_finite(tensors: Tensors) -> str | None:
    """Returns the name of a tensor that holds a NaN or an infinity, if any does."""
    for name, tensor in tensors.items():
        # A finite sum is the quicker proof, but a sum of finite entries can overflow.
        if not (math.isfinite(tensor.sum().item()) or math.isfinite(extent(tensor))):
            return name
    return None


def sha256(models: Iterable[Tensors]) -> str:
    digest = hashlib.sha256()
    for tensors in models:
        for name, tensor in sorted(tensors.items()):
            digest.update(f"{name}{tuple(tensor.shape)}{tensor.dtype}".encode())
            if tensor.numel():
                digest.update(tensor.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def combined_sha256(hashes: Iterable[str]) -> str:
    return hashlib.sha256(" ".join(hashes).encode()).hexdigest()


@dataclass
class RunningMean:
    """This weighted mean takes one term at a time, because the terms may not fit in memory together."""

    total: Tensors = field(default_factory=dict)
    weight: float = 0.0

    def include(self, tensors: Tensors, weight: float = 1.0) -> None:
        for name, tensor in tensors.items():
            if name in self.total:
                self.total[name].add_(tensor, alpha=weight)
            else:
                self.total[name] = tensor * weight
        self.weight += weight

    def result(self) -> Tensors:
        return {name: tensor / self.weight for name, tensor in self.total.items()}


def mean(terms: Iterable[tuple[Tensors, float]]) -> Tensors:
    """Returns the weighted mean of (tensors, weight) pairs."""
    running = RunningMean()
    for tensors, weight in terms:
        running.include(tensors, weight)
    return running.result()
