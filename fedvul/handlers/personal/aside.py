"""A client's own model is trained apart from the task and from the other methods' hooks, and never leaves it."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from fedvul.core.errors import RunError
from fedvul.core.tensors import Tensors
from fedvul.handlers.protocol.client_side import task_seed
from fedvul.models.host import snapshot
from fedvul.trainer.context import TrainContext
from fedvul.trainer.hooks import hook
from fedvul.trainer.settings import TrainSettings
from fedvul.trainer.trainer import Trainer
from fedvul.workers.client import Client


@dataclass
class Frozen:
    """This hook drops the gradients of the named tensors, so that not even weight decay moves them."""

    names: Collection[str]

    @hook("on_batch_end", before="clip")
    def hold(self, ctx: TrainContext) -> None:
        for name in self.names:
            ctx.trainable[name].grad = None


def with_rate(settings: TrainSettings, lr: float) -> TrainSettings:
    """Returns the settings with this learning rate, or unchanged if it is 0 or less."""
    return replace(settings, optimizer=replace(settings.optimizer, lr=lr)) if lr > 0 else settings


def train_own_model(
    client: Client, start: Tensors, settings: TrainSettings, rate_key: str, *hooks: object, frozen: Collection[str] = ()
) -> Tensors:
    """Trains apart from the task and other methods' hooks, with the client's class weights. Errors blame `rate_key`."""
    host, data = client.host, client.data.train
    ctx = TrainContext(host, client.problem, settings, data, start, client.problem.census(data), task_seed(client))
    try:
        for name in frozen:  # This spares their backward pass.
            host.trainable[name].requires_grad_(False)
        Trainer([*hooks, Frozen(frozen)]).fit(ctx)
    except RunError as error:
        raise RunError(
            f"Client {client.address}, round {client.round}: the loss of its own model is not finite. Lower {rate_key}."
        ) from error
    finally:
        for name in frozen:  # Only trainable tensors are named, so a frozen backbone stays frozen.
            host.trainable[name].requires_grad_(True)
    return snapshot(host.trainable | host.buffers)
