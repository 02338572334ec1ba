"""On a CPU, these functions call torch's kernels directly. The Python around them is much of a small model's step.

The kernels and their arguments are those that torch would use, so no bit of a result changes. Many of the
names are private, so a release of torch that is newer than `LATEST_CHECKED` gets its public calls instead.
"""

from array import array
from collections.abc import Callable
from functools import lru_cache
from importlib import import_module
from typing import Any

import torch
from torch.optim import Optimizer

from fedvul.trainer.settings import OptimizerSettings

#: Raise this once `tests/trainer/test_kernels.py` passes on a newer release.
LATEST_CHECKED = (2, 14)
_IS_CHECKED = tuple(map(int, torch.__version__.split(".")[:2])) <= LATEST_CHECKED
_OPTIMIZERS: Any = import_module(Optimizer.__module__)
#: The latest settings are here with an optimiser that is never used, by whether its kernel is fused.
_UNUSED: dict[bool, tuple[OptimizerSettings, Optimizer]] = {}


def backward_of_mean(losses: torch.Tensor) -> None:
    """Does what `losses.mean().backward()` does, without computing the mean."""
    if not (_IS_CHECKED and losses.is_cpu):
        losses.mean().backward()
        return
    engine, slopes = torch.autograd.Variable._execution_engine, _slopes_of_mean(losses.shape, losses.dtype)
    try:
        engine.run_backward((losses,), (slopes,), False, False, (), allow_unreachable=True, accumulate_grad=True)
    finally:
        if slopes._version:  # A plug-in's backward function has changed them in place.
            _slopes_of_mean.cache_clear()


@lru_cache(maxsize=256)
def _slopes_of_mean(shape: torch.Size, dtype: torch.dtype) -> torch.Tensor:
    return torch.ones(shape, dtype=dtype) / shape.numel()


class Float32(float):
    """This number stands for a tensor of one float32, since torch is slow with single numbers."""


def add_mean(total: torch.Tensor | float, losses: torch.Tensor, examples: int) -> torch.Tensor | float:
    """Returns the total plus a batch's mean loss times its number of examples."""
    if not (losses.is_cpu and losses.dtype is torch.float32 and (count := losses.numel())):
        return total + losses.mean() * examples
    rounded = array("f", [losses.sum().item() / count])  # Storing a number here rounds it as torch would.
    rounded[0] *= examples
    rounded[0] += float(total)
    return Float32(rounded[0])


def new_optimizer(chosen: OptimizerSettings, tensors: list[Any], device: torch.device) -> Optimizer:
    """Returns what torch's constructor would. It copies an unused optimiser, whose settings have been checked."""
    fused = device.type in ("cpu", "cuda")
    if not (_IS_CHECKED and tensors):
        return _constructed(chosen, tensors, fused)
    settings, unused = _UNUSED.get(fused, (None, None))
    if settings is not chosen or unused is None:
        unused = _constructed(chosen, [torch.zeros(())], fused)
        _UNUSED[fused] = chosen, unused
    optimizer = object.__new__(type(unused))
    vars(optimizer).update({name: own.copy() if isinstance(own, dict) else own for name, own in vars(unused).items()})
    optimizer.param_groups = [unused.param_groups[0] | {"params": tensors}]
    return optimizer


def _constructed(chosen: OptimizerSettings, tensors: list[Any], fused: bool) -> Optimizer:
    own = {"momentum": chosen.momentum} if chosen.type == "SGD" else {"betas": chosen.betas, "eps": chosen.eps}
    return getattr(torch.optim, chosen.type)(
        tensors, lr=chosen.lr, weight_decay=chosen.weight_decay, fused=fused, **own
    )


def take_step(optimizer: Optimizer, device: torch.device) -> None:
    """Does what `optimizer.step()` does. An optimiser that a plug-in has subclassed, wrapped or hooked steps itself."""
    kernel = _KERNELS.get(type(optimizer))
    if not (kernel and _IS_CHECKED and device.type == "cpu" and _is_plain(optimizer)):
        optimizer.step()
        return
    was_enabled = torch.is_grad_enabled()
    torch._C._set_grad_enabled(False)
    try:
        for group in optimizer.param_groups:
            kernel(optimizer, group)
    finally:
        torch._C._set_grad_enabled(was_enabled)


def _is_plain(optimizer: Optimizer) -> bool:
    if optimizer._optimizer_step_pre_hooks or optimizer._optimizer_step_post_hooks:
        return False
    # A scheduler of learning rates replaces `step` on the instance.
    if _OPTIMIZERS._global_optimizer_pre_hooks or _OPTIMIZERS._global_optimizer_post_hooks or "step" in vars(optimizer):
        return False
    return all(group["fused"] for group in optimizer.param_groups)


def _sgd(optimizer: Any, group: dict[str, Any]) -> None:
    if not (tensors := [tensor for tensor in group["params"] if tensor.grad is not None]):
        return
    gradients = [tensor.grad for tensor in tensors]
    states = [optimizer.state[tensor] for tensor in tensors] if group["momentum"] else []
    if is_first := bool(states) and all(state.get("momentum_buffer") is None for state in states):
        for state, gradient in zip(states, gradients, strict=True):
            state["momentum_buffer"] = torch.empty_like(gradient)
    torch._fused_sgd_(
        tensors, gradients, [state["momentum_buffer"] for state in states], weight_decay=group["weight_decay"],
        momentum=group["momentum"], lr=group["lr"], dampening=group["dampening"], nesterov=group["nesterov"],
        maximize=group["maximize"], is_first_step=is_first,
    )  # fmt: skip


def _adam(optimizer: Any, group: dict[str, Any]) -> None:
    tensors, *_, steps = lists = [[] for _ in range(6)]  # type: ignore[var-annotated]
    optimizer._init_group(group, *lists)
    if tensors:
        torch._foreach_add_(steps, 1)
        kernel = torch._fused_adamw_ if group["decoupled_weight_decay"] else torch._fused_adam_
        kernel(
            *lists, lr=group["lr"], beta1=group["betas"][0], beta2=group["betas"][1], eps=group["eps"],
            weight_decay=group["weight_decay"], amsgrad=group["amsgrad"], maximize=group["maximize"],
        )  # fmt: skip


_KERNELS: dict[type, Callable[[Any, dict[str, Any]], None]] = {
    torch.optim.SGD: _sgd,
    torch.optim.Adam: _adam,
    torch.optim.AdamW: _adam,
}
