from dataclasses import dataclass

import torch

from fedvul.core.fields import client_state, option, scratch
from fedvul.core.tensors import Tensors
from fedvul.handlers.method import Needs, register_method
from fedvul.handlers.personal.base import OwnTraining, with_rate
from fedvul.models.batch import Batch
from fedvul.models.host import snapshot
from fedvul.models.tasks.problem import Counts
from fedvul.trainer.context import TrainContext
from fedvul.trainer.hooks import hook


@register_method("apfl")
@dataclass
class Apfl(OwnTraining):
    """Each client blends a model of its own with the shared one, and learns the proportion (Deng et al., 2020)."""

    alpha: float = option(0.5, "The own model's part of the blend, at first.", at_least=0, at_most=1, per_client=True)
    alpha_lr: float | None = option(
        None, "The learning rate of alpha; unset, the own model's. 0 fixes alpha.", at_least=0, per_client=True
    )
    personal: Tensors = client_state(dict)
    statistics: Tensors = client_state(dict)  # the blend's own buffers
    part: torch.Tensor | None = client_state()
    batches: list[tuple[Batch, float]] = scratch(list)
    census: Counts = scratch(dict)

    needs = {Needs.LOCAL_STEPS, Needs.STABLE_COORDINATES}
    denies = {Needs.PLAIN_GRADIENTS}

    @hook("on_fit_start", after="make_optimizer")
    def add_own_model(self, ctx: TrainContext) -> None:
        device = ctx.host.device
        self.personal = {name: (self.personal or ctx.start)[name].to(device, copy=True) for name in ctx.trainable}
        self.part = (torch.tensor(self.alpha) if self.part is None else self.part).to(device)
        self.census = ctx.problem.census(ctx.data)
        ctx.optimizer.add_param_group({"params": list(self.personal.values()), "lr": self._lr(ctx)})

    @hook("on_batch_start")
    def note_batch(self, ctx: TrainContext) -> None:
        self.batches.append((ctx.batch, ctx.share))

    @hook("on_before_step")
    def set_own_gradients(self, ctx: TrainContext) -> None:
        """Gives the client's own model its gradients, so that the optimiser steps both models at once."""
        assert self.part is not None
        shared = {name: tensor.detach().clone() for name, tensor in (ctx.trainable | ctx.host.buffers).items()}
        ctx.host.load(self.own_tensors(shared))
        gradients = self._gradients(ctx)
        self.statistics = {name: tensor.clone() for name, tensor in ctx.host.buffers.items()}
        ctx.host.load(shared)
        slope = sum(((self.personal[name] - shared[name]) * gradient).sum() for name, gradient in gradients.items())
        for name, gradient in gradients.items():
            self.personal[name].grad = gradient * self.part
        if (limit := ctx.settings.grad.grad_clip) > 0:
            torch.nn.utils.clip_grad_norm_(self.personal.values(), limit)
        self.part = (self.part - (self._lr(ctx) if self.alpha_lr is None else self.alpha_lr) * slope).clamp(0, 1)

    @hook("on_fit_end")
    def leave_the_device(self, ctx: TrainContext) -> None:
        assert self.part is not None
        self.personal, self.statistics, self.part = snapshot(self.personal), snapshot(self.statistics), self.part.cpu()

    def own_tensors(self, shared: Tensors) -> Tensors:
        if self.part is None:
            return {}
        return {name: shared[name].lerp(own, self.part) for name, own in self.personal.items()} | self.statistics

    def _gradients(self, ctx: TrainContext) -> Tensors:
        """Returns the host's gradients on this step's batches. The task's own, and its random draws, are unchanged."""
        device, tensors = ctx.host.device, list(ctx.trainable.values())
        sums = [torch.zeros_like(tensor) for tensor in tensors]
        with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
            while self.batches:
                batch, share = self.batches.pop(0)
                loss = ctx.problem.loss(ctx.host.forward(batch), batch, self.census).mean() * share
                for total, found in zip(sums, torch.autograd.grad(loss, tensors, materialize_grads=True), strict=True):
                    total.add_(found)
        return dict(zip(ctx.trainable, sums, strict=True))

    def _lr(self, ctx: TrainContext) -> float:
        return with_rate(ctx.settings, self.settings.lr).optimizer.lr
