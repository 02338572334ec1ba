"""Training a model that never leaves the client, apart from the task and from the other methods' hooks."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from fedvul.core.errors import RunError
from fedvul.core.tensors import Tensors
from fedvul.handlers.protocol.client_side import task_seed
from fedvul.models.host import ModelHost, snapshot
from fedvul.trainer.context import TrainContext
from fedvul.trainer.hooks import hook
from fedvul.trainer.settings import TrainSettings
from fedvul.trainer.trainer import Trainer
from fedvul.workers.client import Client


@dataclass
class Still:
    """An optimiser skips a tensor that has no gradient, so not even weight decay moves these."""

    names: Collection[str]

    @hook("on_batch_end", before="clip")
    def hold(self, ctx: TrainContext) -> None:
        for name in self.names:
            ctx.trainable[name].grad = None


def with_rate(settings: TrainSettings, lr: float) -> TrainSettings:
    """A rate of 0 or less leaves the optimiser's."""
    return replace(settings, optimizer=replace(settings.optimizer, lr=lr)) if lr > 0 else settings


def train_aside(
    client: Client, start: Tensors, settings: TrainSettings, rate_key: str, *hooks: object, still: Collection[str] = ()
) -> Tensors:
    """The model is for this client's data, so the class weights are its own. `rate_key` is blamed for divergence."""
    host, data = client.host, client.data.train
    ctx = TrainContext(host, client.problem, settings, data, start, client.problem.census(data), task_seed(client))
    try:
        with _without_gradients(host, still):
            Trainer([*hooks, Still(still)]).fit(ctx)
    except RunError as error:
        raise RunError(
            f"Client {client.address}, round {client.round}: the loss of its own model is not finite. Lower {rate_key}."
        ) from error
    return snapshot(host.trainable | host.buffers)


@contextmanager
def _without_gradients(host: ModelHost, names: Collection[str]) -> Iterator[None]:
    """Spares the backward pass. Only trainable tensors are named, so a frozen backbone stays frozen."""
    try:
        for name in names:
            host.trainable[name].requires_grad_(False)
        yield
    finally:
        for name in names:
            host.trainable[name].requires_grad_(True)
