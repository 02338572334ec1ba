"""A client's part in a round is to join, and then to train and to validate when it is asked."""

from fedvul.core.errors import Refused, RunError
from fedvul.core.events import on
from fedvul.core.messages import SERVER, Start
from fedvul.core.streams import stream_seed
from fedvul.core.tensors import Tensors, non_finite
from fedvul.handlers.protocol import events
from fedvul.handlers.protocol.messages import Declined, Join, NextStage, Train, Update, Validate, Validation
from fedvul.models.host import snapshot
from fedvul.models.tasks.problem import Counts
from fedvul.trainer.context import TrainContext
from fedvul.trainer.trainer import Trainer
from fedvul.workers.client import Client
from fedvul.workers.worker import Received


def task_seed(client: Client, draw: int = 0) -> int:
    return stream_seed(client.seed, "task", client.round, client.address, draw)


def validate_model(client: Client, shared: Tensors) -> Counts:
    """Returns the exact counts of the model that this client would use, or none if it has no validation data."""
    model, counts = dict(client.ask(events.OwnModel(client, shared | client.private))), {}
    client.tell(events.Validating(client, model))
    if len(client.data.val):
        client.host.load(model)
        output = client.host.infer(client.data.val)
        if not output.logits.isfinite().all():
            raise RunError(f"Round {client.round}: the model's scores are not finite. Lower train.optimizer.lr.")
        counts = client.problem.tally(output, client.data.val)
    client.tell(events.Validated(client, model, counts))
    return counts


class ClientRounds:
    def __init__(self, has_own_task: bool = False) -> None:
        """A client with a task of its own keeps its counts to itself, and has no use for the others'."""
        self._pools_counts = not has_own_task

    @on(Start)
    def join(self, event: Received[Start, Client]) -> None:
        client = event.worker
        joining = events.Joining(client, {})
        client.tell(joining)
        class_counts = client.problem.census(client.data.train) if self._pools_counts else {}
        client.send(SERVER, Join(len(client.data.train), class_counts, joining.facts))

    @on(Train)
    def train(self, event: Received[Train, Client]) -> None:
        try:
            event.worker.tell(events.TaskOffered(event.worker, event.payload))
            event.reply(self._update(event.worker, event.payload))
        except Refused as fault:
            event.reply(Declined(event.payload.slot, str(fault)))

    def _update(self, client: Client, order: Train) -> Update:
        host, data = client.host, client.data.train
        if kept := client.private.keys() & {*order.model, *order.buffers}:
            raise RunError(f"The server asked for {min(kept)}, which is private to this client. Nothing was sent.")
        start = order.model | order.buffers | client.private
        client.tell(events.TaskReceived(client, start))
        seed = task_seed(client, order.draw)
        class_counts = order.census if order.census and self._pools_counts else client.problem.census(data)
        ctx = TrainContext(host, client.problem, client.settings, data, start, class_counts, seed, order.parts)
        try:
            client.ask(events.TrainLocally(client, ctx))
            trained = snapshot(host.trainable | host.buffers)
            if broken := non_finite(trained):
                raise RunError(
                    f"The update of {broken} is not finite. Lower train.optimizer.lr, or set grad.grad_clip."
                )
        except RunError as error:
            raise RunError(f"Client {client.address}, round {client.round}: {error}") from error
        client.private = {name: trained[name] for name in client.private}
        # These are copied: a hook may hand back the host's tensors, and the next task can run before this one is read.
        parts = {name: snapshot(part) for name, part in ctx.outputs.items()} | {
            "delta": {name: trained[name].sub_(start[name]) for name in order.model},
            "buffers": {name: trained[name] for name in order.buffers},
        }
        client.tell(events.UpdateReady(client, parts))
        client.tell(events.UpdateLeaving(client, parts))
        return Update(order.slot, parts, len(data), ctx.samples, ctx.steps, float(ctx.loss_sum))

    @on(events.TrainLocally)
    def fit(self, event: events.TrainLocally) -> None:
        Trainer(event.client.methods).fit(event.ctx)

    @on(NextStage)
    def begin_stage(self, event: Received[NextStage, Client]) -> None:
        client = event.worker
        while client.stage < event.payload.stage:
            ending = events.StageEnding(client, event.payload.kept | client.private)
            client.tell(ending)
            client.private = client.begin_stage(ending.kept, client.initial_private[client.stage + 1])

    @on(Validate)
    def validate(self, event: Received[Validate, Client]) -> None:
        counts = validate_model(event.worker, event.payload.model)
        event.worker.tell(leaving := events.CountsLeaving(event.worker, dict(counts) if self._pools_counts else {}))
        event.reply(Validation(leaving.counts))

    @on(events.OwnModel)
    def use_as_received(self, event: events.OwnModel) -> Tensors:
        return event.model
