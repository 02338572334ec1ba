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
from fedvul.trainer.settings import TrainSettings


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
    loss_sum: torch.Tensor | float = 0.0  #: of the problem's loss alone; stays on the device

    indices: np.ndarray = field(init=False)  #: this batch's positions in `data`
    share: float = 1.0  #: this batch's part of the step's examples
    ends_step: bool = True  #: whether an optimiser step follows this batch
    batch: Batch = field(init=False)  #: set by the hook `load_batch`
    counted: torch.Tensor | None = None  #: if a hook sets it, each example's factor in this batch's loss
    output: Output = field(init=False)  #: set by the hook `forward`
    loss: torch.Tensor = field(init=False)  #: the batch's mean; hooks add their own terms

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
