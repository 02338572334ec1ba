from dataclasses import dataclass, replace

from fedvul.core.events import on
from fedvul.core.fields import client_state
from fedvul.core.tensors import Tensors
from fedvul.handlers.algorithms.fedprox import pull_toward
from fedvul.handlers.method import Needs, register_method
from fedvul.handlers.personal.base import OwnTraining, train_own_model, with_rate
from fedvul.handlers.protocol.events import TaskReceived
from fedvul.models.lines.settings import HEAD_TENSOR
from fedvul.trainer.context import TrainContext
from fedvul.trainer.hooks import hook


@dataclass
class _Pull:
    anchor: Tensors
    weight: float

    @hook("on_before_step")
    def pull(self, ctx: TrainContext) -> None:
        if self.weight:
            pull_toward(self.anchor, self.weight, ctx)


@register_method("ditto")
@dataclass
class Ditto(OwnTraining):
    """Beside its task, each client trains a model of its own that is pulled toward the shared one (Li et al., 2021)."""

    personal: Tensors = client_state(dict)

    needs = {Needs.LOCAL_STEPS, Needs.STABLE_COORDINATES}

    @on(TaskReceived)
    def train_personal_model(self, event: TaskReceived) -> None:
        client, own = event.client, self.settings
        settings = with_rate(client.settings, own.lr)
        if own.local_update_steps > 0:
            settings = replace(settings, local_update_steps=own.local_update_steps)
        received = {name: tensor.to(client.host.device) for name, tensor in event.model.items()}
        pull = _Pull(received, own.regular_weight)
        self.personal = train_own_model(client, self.personal or event.model, settings, "personalization.lr", pull)

    def own_tensors(self, shared: Tensors) -> Tensors:
        """Leaves out a line head, which stays the shared one since the personal model trains without a line loss."""
        return {name: tensor for name, tensor in self.personal.items() if name != HEAD_TENSOR}
