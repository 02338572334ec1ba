"""A client's contribution must pass these checks before it may touch the global model. Each raises `Refused`."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from fedvul.core.errors import Refused
from fedvul.core.tensors import extent
from fedvul.handlers.protocol.messages import Parts, Update
from fedvul.models.tasks.problem import Counts

#: Beyond this, a finite value could still overflow float32 once it is weighted, summed or squared.
LARGEST = 1e18
MOST_SAMPLES = 10**9


def check_update(update: Update, expected: Parts, declared_samples: int) -> None:
    if not 0 < update.weight <= declared_samples:
        raise Refused(f"its weight {update.weight} is not between 1 and the {declared_samples} samples it joined with")
    if not abs(update.loss_sum) < LARGEST:
        raise Refused("its loss is not finite")
    if not 0 <= update.steps <= update.samples:
        raise Refused(f"it claims {update.steps} steps on {update.samples} samples")
    _check_names("part", update.parts, expected)
    for name, template in expected.items():
        try:
            _check_arrays(update.parts[name], template)
        except Refused as fault:
            raise Refused(f"in its {name}, {fault}") from None


def check_counts(counts: Counts, blank: Counts, most: int = MOST_SAMPLES) -> None:
    _check_arrays(counts, blank)
    for name, array in counts.items():
        if array.dtype.kind == "i" and (array.min(initial=0) < 0 or array.sum(dtype=float) > most):
            raise Refused(f"{name} holds an impossible count")


def _check_names(what: str, given: Mapping[str, Any], wanted: Mapping[str, Any]) -> None:
    if odd := given.keys() ^ wanted.keys():
        raise Refused(f"the {what} {min(odd)[:100]!r} is {'missing' if min(odd) in wanted else 'unknown'}")


def _check_arrays(arrays: Mapping[str, Any], template: Mapping[str, Any]) -> None:
    _check_names("tensor", arrays, template)
    for name, wanted in template.items():
        array = arrays[name]
        if not isinstance(array, np.ndarray if isinstance(wanted, np.ndarray) else torch.Tensor):
            raise Refused(f"{name} is not a tensor")
        if array.shape != wanted.shape:
            raise Refused(f"{name} has shape {tuple(array.shape)}, not {tuple(wanted.shape)}")
        if array.dtype != wanted.dtype:
            raise Refused(f"{name} has dtype {array.dtype}, not {wanted.dtype}")
        if (values := torch.as_tensor(array)).is_floating_point() and not (largest := extent(values)) < LARGEST:
            raise Refused(f"{name} is {'too large to be summed' if math.isfinite(largest) else 'not finite'}")
