from dataclasses import dataclass

from fedvul.core.fields import option
from fedvul.core.tensors import Tensors
from fedvul.handlers.method import Method, Needs, register_method
from fedvul.trainer.context import TrainContext
from fedvul.trainer.hooks import hook


def pull_toward(anchor: Tensors, weight: float, ctx: TrainContext) -> None:
    """Adds the gradient of weight / 2 times the squared distance from the anchor, which is on the training device."""
    for name, gradient in ctx.gradients.items():
        gradient.add_(ctx.trainable[name].detach() - anchor[name], alpha=weight)


@register_method("fedprox")
@dataclass
class FedProx(Method):
    """Pulls local training toward the model that the client received (Li et al., 2020)."""

    mu: float = option(0.01, "The loss gains mu / 2 times the squared distance.", at_least=0, per_client=True)

    needs = {Needs.LOCAL_STEPS}

    @hook("on_before_step")
    def add_proximal_gradient(self, ctx: TrainContext) -> None:
        if self.mu:
            pull_toward(ctx.received, self.mu, ctx)
