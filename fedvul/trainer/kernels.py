"""On a CPU, these functions call torch's kernels directly. The Python around them is much of a small model's step.

The kernels and their arguments are those that torch would use, so no bit of a result changes.
"""

from array import array
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import torch
from torch.optim import Optimizer
from torch.optim.optimizer import _global_optimizer_post_hooks, _global_optimizer_pre_hooks

from fedvul.trainer.settings import OptimizerSettings

_ENGINE = torch.autograd.Variable._execution_engine
#: The latest settings are here with an optimiser that is never used, by whether its kernel is fused.
_UNUSED: dict[bool, tuple[OptimizerSettings, Optimizer]] = {}


def backward_of_mean(losses: torch.Tensor) -> None:
    """Does what `losses.mean().backward()` does, without computing the mean."""
    if not losses.is_cpu:
        losses.mean().backward()
        return
    slopes = _slopes_of_mean(losses.shape, losses.dtype)
    try:
        _ENGINE.run_backward((losses,), (slopes,), False, False, (), allow_unreachable=True, accumulate_grad=True)
    finally:
        if slopes._version:  # A plug-in's backward function has changed them in place.
            _slopes_of_mean.cache_clear()


@lru_cache(maxsize=256)
def _slopes_of_mean(shape: torch.Size, dtype: torch.dtype) -> torch.Tensor:
    return torch.ones(shape, dtype=dtype) / shape.numel()


def add_means(total: torch.Tensor | float, batches: list[tuple[torch.Tensor, int]]) -> torch.Tensor | float:
    """Adds each batch's mean loss, times its number of examples, to the total."""
    if not all(losses.is_cpu and losses.dtype == torch.float32 for losses, _ in batches):
        return sum((losses.mean() * examples for losses, examples in batches), total)
    # Storing a number in this array rounds it as torch would, and torch is slow with single numbers.
    rounded = array("f", [float(total), 0])
    for losses, examples in batches:
        rounded[1] = losses.sum().item() / losses.numel()
        rounded[1] *= examples
        rounded[0] += rounded[1]
    return torch.scalar_tensor(rounded[0], dtype=torch.float32)


def new_optimizer(chosen: OptimizerSettings, tensors: list[Any], device: torch.device) -> Optimizer:
    """Returns what torch's constructor would. It copies an unused optimiser, whose settings have been checked."""
    fused = device.type in ("cpu", "cuda")
    settings, unused = _UNUSED.get(fused, (None, None))
    if settings is not chosen or unused is None:
        own = {"momentum": chosen.momentum} if chosen.type == "SGD" else {"betas": chosen.betas, "eps": chosen.eps}
        kind = getattr(torch.optim, chosen.type)
        unused = kind([torch.zeros(())], lr=chosen.lr, weight_decay=chosen.weight_decay, fused=fused, **own)
        _UNUSED[fused] = chosen, unused
    optimizer = object.__new__(type(unused))
    vars(optimizer).update({name: own.copy() if isinstance(own, dict) else own for name, own in vars(unused).items()})
    optimizer.param_groups = [unused.param_groups[0] | {"params": tensors}]
    return optimizer


def take_step(optimizer: Optimizer, device: torch.device) -> None:
    """Does what `optimizer.step()` does. An optimiser that a plug-in has subclassed, wrapped or hooked steps itself."""
    kernel = _KERNELS.get(type(optimizer))
    if kernel is None or device.type != "cpu" or not _is_plain(optimizer):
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
    hooked = optimizer._optimizer_step_pre_hooks or optimizer._optimizer_step_post_hooks
    # A scheduler of learning rates replaces `step` on the instance.
    if hooked or _global_optimizer_pre_hooks or _global_optimizer_post_hooks or "step" in vars(optimizer):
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
