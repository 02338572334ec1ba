"""What an update must be like before it may touch the global model."""

import math

import torch

from fedvul.core.tensors import Tensors, non_finite
from fedvul.handlers.protocol.messages import Parts, Update


def fault_in(update: Update, expected: Parts, declared_samples: int) -> str | None:
    """Why the update is unacceptable, if it is."""
    if not 0 < update.weight <= declared_samples:
        return f"its weight {update.weight} is not between 1 and the {declared_samples} samples it joined with"
    if not math.isfinite(update.loss_sum):
        return "its loss is not finite"
    if odd := update.parts.keys() ^ expected.keys():
        return f"the part {min(odd)!r} is {'missing' if min(odd) in expected else 'unknown'}"
    faults = ((name, _fault_in_part(update.parts[name], likeness)) for name, likeness in expected.items())
    return next((f"in its {name}, {fault}" for name, fault in faults if fault), None)


def _fault_in_part(part: Tensors, likeness: Tensors) -> str | None:
    if odd := part.keys() ^ likeness.keys():
        return f"the tensor {min(odd)!r} is {'missing' if min(odd) in likeness else 'unknown'}"
    for name, wanted in likeness.items():
        if not isinstance(part[name], torch.Tensor):
            return f"{name} is not a tensor"
        if part[name].shape != wanted.shape:
            return f"{name} has shape {tuple(part[name].shape)}, not {tuple(wanted.shape)}"
        if part[name].dtype != wanted.dtype:
            return f"{name} has dtype {part[name].dtype}, not {wanted.dtype}"
    return f"{broken} is not finite" if (broken := non_finite(part)) else None
