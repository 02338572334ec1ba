"""Server optimisers treat the round's mean update as a gradient (Hsu et al., 2019; Reddi et al., 2021).

The adaptive ones follow the paper's pseudo-code: moments start at zero, and there is no bias correction.
"""

from dataclasses import dataclass

import torch

from fedvul.core import tensors
from fedvul.core.events import on
from fedvul.core.fields import option, section, server_state
from fedvul.core.tensors import Tensors
from fedvul.handlers.method import Method, Needs, register_method
from fedvul.handlers.protocol.events import StepGlobal
from fedvul.trainer.settings import OptimizerSettings


@dataclass
class ServerOptimizer(Method):
    momentum: Tensors = server_state(dict)

    needs = {Needs.STABLE_COORDINATES}
    denies = {Needs.PLAIN_STEP}


@register_method("fedavgm")
@dataclass
class FedAvgM(ServerOptimizer):
    """FedAvg with momentum on the server (Hsu et al., 2019)."""

    lr: float = option(1.0, "The server's learning rate.", above=0)
    beta: float = option(0.9, "The momentum.", at_least=0, below=1)

    @on(StepGlobal)
    def step(self, event: StepGlobal) -> Tensors:
        self.momentum = tensors.add(event.delta, self.momentum or tensors.zeros_like(event.delta), self.beta)
        return tensors.add(event.server.model, self.momentum, self.lr)


@dataclass
class Adaptive(ServerOptimizer):
    lr: float | None = option(
        None, "About the most that a weight moves in a round; unset, ten times train.optimizer.lr or else tau.", above=0
    )
    tau: float = option(1e-3, "Added to the root of the second moment.", above=0)
    clients: OptimizerSettings = section("train.optimizer")
    variance: Tensors = server_state(dict)

    def next_momentum(self, momentum: torch.Tensor, delta: torch.Tensor) -> torch.Tensor:
        return delta

    def next_variance(self, variance: torch.Tensor, square: torch.Tensor) -> torch.Tensor:
        return variance + square

    @on(StepGlobal)
    def step(self, event: StepGlobal) -> Tensors:
        # A fixed default would either wreck a pretrained model or stall a linear one.
        rate = self.lr or max(10 * self.clients.lr, self.tau)
        stepped = {}
        for name, delta in event.delta.items():
            zero = delta.new_zeros(())
            momentum = self.momentum[name] = self.next_momentum(self.momentum.get(name, zero), delta)
            variance = self.variance[name] = self.next_variance(self.variance.get(name, zero), delta.square())
            stepped[name] = event.server.model[name].addcdiv(momentum, variance.sqrt() + self.tau, value=rate)
        return stepped


@register_method("fedadagrad")
class FedAdagrad(Adaptive):
    """Adagrad on the server (Reddi et al., 2021)."""


@register_method("fedadam")
@dataclass
class FedAdam(Adaptive):
    """Adam on the server (Reddi et al., 2021)."""

    beta1: float = option(0.9, "The decay of the first moment.", at_least=0, below=1)
    beta2: float = option(0.99, "The decay of the second moment.", at_least=0, below=1)

    def next_momentum(self, momentum: torch.Tensor, delta: torch.Tensor) -> torch.Tensor:
        return self.beta1 * momentum + (1 - self.beta1) * delta

    def next_variance(self, variance: torch.Tensor, square: torch.Tensor) -> torch.Tensor:
        return self.beta2 * variance + (1 - self.beta2) * square


@register_method("fedyogi")
class FedYogi(FedAdam):
    """Yogi on the server: Adam with a second moment that changes additively (Reddi et al., 2021)."""

    def next_variance(self, variance: torch.Tensor, square: torch.Tensor) -> torch.Tensor:
        return variance + (1 - self.beta2) * square * (square - variance).sign()
