"""The training loop only fires triggers, and the default hooks do the work."""

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import islice

import numpy as np
import torch

from fedvul.core.errors import RunError
from fedvul.core.streams import stream, stream_seed
from fedvul.trainer.context import TrainContext, backpropagate, record_losses
from fedvul.trainer.hooks import Hooks, hook
from fedvul.trainer.kernels import new_optimizer, take_step


class Trainer:
    def __init__(self, plugins: Iterable[object] = ()) -> None:
        self.hooks = Hooks([MiniBatchDescent(), *plugins])

    def fit(self, ctx: TrainContext) -> None:
        fire = self.hooks.fire
        fire("on_fit_start", ctx)
        for epoch, steps in enumerate(ctx.schedule):
            ctx.epoch = epoch
            fire("on_epoch_start", ctx)
            for batches in steps:
                self._step(ctx, batches)
            fire("on_epoch_end", ctx)
        fire("on_fit_end", ctx)

    def _step(self, ctx: TrainContext, batches: list[np.ndarray]) -> None:
        fire, examples = self.hooks.fire, sum(map(len, batches))
        for indices in batches:
            ctx.indices, ctx.share, ctx.ends_step = indices, len(indices) / examples, indices is batches[-1]
            fire("on_batch_start", ctx)
            fire("on_batch_forward", ctx)
            fire("on_batch_backward", ctx)
            if ctx.ends_step:
                fire("on_before_step", ctx)
            fire("on_batch_end", ctx)


class MiniBatchDescent:
    """The default hooks train by mini-batches. None of a batch's hooks reads a value back from the device."""

    @hook("on_fit_start")
    def load_model(self, ctx: TrainContext) -> None:
        ctx.host.load(ctx.start)
        if not _is_training(ctx.host.network):
            ctx.host.network.train()
        _drop_gradients(ctx.trainable.values())
        # torch.manual_seed takes a stack trace for each kind of accelerator, which takes longer than a small task.
        generator = torch.default_generator if ctx.host.device.type == "cpu" else torch
        generator.manual_seed(stream_seed(ctx.seed, "dropout"))

    @hook("on_fit_start")
    def plan_batches(self, ctx: TrainContext) -> None:
        def shuffled(rng: np.random.Generator) -> Iterator[np.ndarray]:
            order, size = rng.permutation(len(ctx.data)), ctx.settings.dataloader.batch_size
            return (order[start : start + size] for start in range(0, len(order), size))

        ctx.schedule = schedule_of(ctx, shuffled)

    @hook("on_fit_start")
    def make_optimizer(self, ctx: TrainContext) -> None:
        ctx.optimizer = new_optimizer(ctx.settings.optimizer, list(ctx.trainable.values()), ctx.host.device)

    @hook("on_batch_start")
    def load_batch(self, ctx: TrainContext) -> None:
        ctx.batch = ctx.data.batch(ctx.indices, ctx.host.device)

    @hook("on_batch_forward")
    def forward(self, ctx: TrainContext) -> None:
        ctx.output = ctx.host.forward(ctx.batch)

    @hook("on_batch_forward")
    def loss(self, ctx: TrainContext) -> None:
        record_losses(ctx, ctx.losses(ctx.output))

    @hook("on_batch_backward")
    def backward(self, ctx: TrainContext) -> None:
        backpropagate(ctx)

    @hook("on_before_step")
    def fill_gradients(self, ctx: TrainContext) -> None:
        for tensor in ctx.trainable.values():
            if tensor.grad is None:
                tensor.grad = torch.zeros_like(tensor)

    @hook("on_batch_end")
    def clip(self, ctx: TrainContext) -> None:
        if ctx.ends_step and ctx.settings.grad.grad_clip > 0:
            torch.nn.utils.clip_grad_norm_(ctx.trainable.values(), ctx.settings.grad.grad_clip)

    @hook("on_batch_end")
    def step(self, ctx: TrainContext) -> None:
        if ctx.ends_step:
            take_step(ctx.optimizer, ctx.host.device)
            if type(ctx.optimizer).zero_grad is torch.optim.Optimizer.zero_grad:
                for group in ctx.optimizer.param_groups:
                    _drop_gradients(group["params"])
            else:  # a plug-in's optimiser may have more to clear
                ctx.optimizer.zero_grad()
            ctx.steps += 1

    @hook("on_epoch_end")
    def check_loss(self, ctx: TrainContext) -> None:
        if not math.isfinite(float(ctx.loss_sum)):
            raise RunError("The training loss is not finite. Lower train.optimizer.lr, or set grad.grad_clip.")


def schedule_of(
    ctx: TrainContext, draw_epoch: Callable[[np.random.Generator], Iterable[np.ndarray]]
) -> list[list[list[np.ndarray]]]:
    """Draws the batches of one epoch after another, and groups them into steps, until the task's work is planned."""
    rng, group = stream(ctx.seed, "data order"), ctx.settings.grad.grad_accum_count
    remaining, in_epochs = ctx.settings.local_update_steps, ctx.settings.batch_or_epoch == "epoch"
    schedule = []
    while remaining > 0 and len(ctx.data):
        batches = list(islice(draw_epoch(rng), None if in_epochs else remaining * group))
        schedule.append([batches[start : start + group] for start in range(0, len(batches), group)])
        remaining -= 1 if in_epochs else len(schedule[-1])
    return schedule


def _is_training(network: torch.nn.Module) -> bool:
    """Says whether `train` would change nothing, which is much quicker to find out than to call it."""
    modules = [network]
    for module in modules:
        if not module.training or type(module).train is not torch.nn.Module.train:
            return False
        modules += [child for child in module._modules.values() if child is not None]
    return True


def _drop_gradients(tensors: Iterable[torch.Tensor]) -> None:
    """Does what `zero_grad` does, without the bookkeeping that is a tenth of a small model's step."""
    for tensor in tensors:
        tensor.grad = None
