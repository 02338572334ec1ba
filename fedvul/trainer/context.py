"""A hook sees local training through one context."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch

from fedvul.core.tensors import Tensors
from fedvul.models.base import Output
from fedvul.models.batch import Batch, Examples
from fedvul.models.host import ModelHost
from fedvul.models.tasks.problem import Counts, Problem
from fedvul.trainer.kernels import Float32, add_mean, backward_of_mean
from fedvul.trainer.settings import TrainSettings


class _LossSum:
    """On a CPU the sum becomes a tensor only when it is read, which is quicker than making one in each step."""

    def __get__(self, ctx: "TrainContext | None", owner: type) -> torch.Tensor | float:
        if ctx is None:
            return 0.0  # the field's default
        if isinstance(ctx._loss_sum, Float32):
            ctx._loss_sum = torch.scalar_tensor(ctx._loss_sum, dtype=torch.float32)
        return ctx._loss_sum

    def __set__(self, ctx: "TrainContext", total: torch.Tensor | float) -> None:
        ctx._loss_sum = total


@dataclass
class TrainContext:
    """The context holds everything that a hook can see and change during one piece of local training."""

    host: ModelHost  #: the model that is being trained
    problem: Problem  #: the task, which gives the loss
    settings: TrainSettings  #: frozen, but a hook may replace it whole
    data: Examples  #: the training examples
    start: Tensors  #: the model that training begins from; read-only
    census: Counts  #: the class counts that the loss is weighted by
    seed: int  #: of this piece of work alone
    inputs: dict[str, Tensors] = field(default_factory=dict)  #: named parts that came with the model
    outputs: dict[str, Tensors] = field(default_factory=dict)  #: named parts to hand back beside it

    #: The schedule holds indices into `data`: for each epoch, for each optimiser step, for each batch.
    schedule: list[list[list[np.ndarray]]] = field(init=False)
    optimizer: torch.optim.Optimizer = field(init=False)  #: built by the hook `make_optimizer`
    epoch: int = 0  #: the current one, from 0
    steps: int = 0  #: optimiser steps taken
    samples: int = 0  #: examples processed
    #: Of the problem's loss alone; stays on the device.
    loss_sum: torch.Tensor | float = _LossSum()  # type: ignore[assignment]

    indices: np.ndarray = field(init=False)  #: this batch's positions in `data`
    share: float = 1.0  #: this batch's part of the step's examples
    ends_step: bool = True  #: whether an optimiser step follows this batch
    batch: Batch = field(init=False)  #: set by the hook `load_batch`
    counted: torch.Tensor | None = None  #: if a hook sets it, each example's factor in this batch's loss
    output: Output = field(init=False)  #: set by the hook `forward`

    _losses: torch.Tensor = field(init=False, repr=False)
    _loss_sum: torch.Tensor | float = field(init=False, repr=False)

    @cached_property
    def loss(self) -> torch.Tensor:
        """Returns the batch's mean, from the hook `loss` on. Hooks add their own terms to it."""
        with torch.inference_mode(False), torch.enable_grad():  # The first to read it may only want its value.
            return self._losses.mean()

    @property
    def trainable(self) -> dict[str, torch.nn.Parameter]:
        """Returns the parameters that this stage trains, by name."""
        return self.host.trainable

    @property
    def gradients(self) -> Tensors:
        """Returns the gradients by name. From `on_before_step` on, every trainable tensor has one."""
        return {name: tensor.grad for name, tensor in self.trainable.items() if tensor.grad is not None}

    @cached_property
    def received(self) -> Tensors:
        """Returns `start` on the training device."""
        return self.on_device(self.start)

    def losses(self, output: Output) -> torch.Tensor:
        """Returns the problem's loss for each example of this batch."""
        losses = self.problem.loss(output, self.batch, self.census)
        return losses if self.counted is None else losses * self.counted

    def on_device(self, tensors: Tensors) -> Tensors:
        """Returns these tensors on the training device."""
        return {name: tensor.to(self.host.device) for name, tensor in tensors.items()}


def record_losses(ctx: TrainContext, losses: torch.Tensor) -> None:
    """Makes these the batch's losses. Their mean is computed only if a hook asks for `ctx.loss`."""
    vars(ctx).pop("loss", None)
    ctx._losses, examples = losses, len(ctx.batch)
    ctx._loss_sum = add_mean(ctx._loss_sum, losses.detach(), examples)
    ctx.samples += examples


def backpropagate(ctx: TrainContext) -> None:
    """Adds the gradient of the batch's loss, by its share of the step."""
    if ctx.share != 1:
        (ctx.loss * ctx.share).backward()
    elif "loss" in vars(ctx):
        ctx.loss.backward()
    else:
        backward_of_mean(ctx._losses)
