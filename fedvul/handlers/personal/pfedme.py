from dataclasses import dataclass

from fedvul.core.errors import InputError
from fedvul.core.fields import client_state, option, scratch, section
from fedvul.core.tensors import Tensors
from fedvul.handlers.algorithms.fedprox import pull_toward
from fedvul.handlers.method import Needs, register_method
from fedvul.handlers.personal.base import OwnTraining, with_rate
from fedvul.models.host import snapshot
from fedvul.trainer.context import TrainContext
from fedvul.trainer.hooks import hook
from fedvul.trainer.settings import OptimizerSettings


@register_method("pfedme")
@dataclass
class PFedMe(OwnTraining):
    """The personal model is fitted to each batch near a copy of the shared one, which follows (Dinh et al., 2020)."""

    follow: float | None = option(
        None,
        "The share of the way that the copy follows after each batch. Unset, it is train.optimizer.lr times "
        "personalization.regular_weight under SGD, as in the paper, and 0.5 under Adam.",
        at_least=0,
        at_most=1,
        per_client=True,
    )
    optimizer: OptimizerSettings = section("train.optimizer")
    personal: Tensors = client_state(dict)
    copy: Tensors = scratch(dict)

    denies = {Needs.PLAIN_GRADIENTS}

    def __post_init__(self) -> None:
        if self._follow > 1:
            raise InputError(
                f"{self.label}: train.optimizer.lr times personalization.regular_weight is {self._follow:g}, and above "
                "1 the shared model overshoots. Lower one, or set pfedme.follow."
            )

    @property
    def _follow(self) -> float:
        if self.follow is not None:
            return self.follow
        # Adam's rate is a distance and not a multiple of the gradient, so the paper's product would hardly move.
        return self.optimizer.lr * self.settings.regular_weight if self.optimizer.type == "SGD" else 0.5

    @hook("on_fit_start", after="plan_batches")
    def repeat_each_batch(self, ctx: TrainContext) -> None:
        ctx.schedule = [[step for step in steps for _ in range(self.settings.K)] for steps in ctx.schedule]
        ctx.settings = with_rate(ctx.settings, self.settings.lr)
        self.copy = {name: ctx.received[name].clone() for name in ctx.trainable}

    @hook("on_before_step")
    def pull_toward_copy(self, ctx: TrainContext) -> None:
        pull_toward(self.copy, self.settings.regular_weight, ctx)

    @hook("on_batch_end", after="step")
    def move_copy(self, ctx: TrainContext) -> None:
        if ctx.ends_step and ctx.steps % self.settings.K == 0:
            for name, tensor in self.copy.items():
                tensor.lerp_(ctx.trainable[name].detach(), self._follow)

    @hook("on_fit_end")
    def hand_back_copy(self, ctx: TrainContext) -> None:
        self.personal = snapshot(ctx.trainable | ctx.host.buffers)
        # The mean is linear, so beta can act here and leave the server's step to other methods.
        ctx.host.load({name: ctx.received[name].lerp(copy, self.settings.beta) for name, copy in self.copy.items()})

    def own_tensors(self, shared: Tensors) -> Tensors:
        return self.personal
