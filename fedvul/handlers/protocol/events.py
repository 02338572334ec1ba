"""Each step of a round is an event. The server's come first and then a client's, in the order in which they happen.

A `Question` has one handler, which returns the answer. Any other event is a notice, which goes to every handler.
"""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

import numpy as np

from fedvul.core import tensors
from fedvul.core.events import Question
from fedvul.core.tensors import Tensors
from fedvul.handlers.protocol.messages import Parts, Train
from fedvul.models.tasks.problem import Counts
from fedvul.trainer.context import TrainContext
from fedvul.workers.client import Client
from fedvul.workers.server import Server


@dataclass(frozen=True)
class Task:
    """A task is one piece of training. A client can get several in a round, each with its own base model."""

    round: int  #: in which it was sent
    slot: int  #: its number within that round, from 0
    client: int  #: who does it
    base: Tensors  #: the model that it starts from


@dataclass(frozen=True)
class Contribution:
    """A contribution is an update that the server has accepted."""

    task: Task  #: which it answers
    parts: Parts  #: "delta", "buffers", and whatever methods add
    weight: float  #: the answer to `Weigh`
    #: This is true under secure aggregation, where `parts` is the weighted mean of the round's and not the task's own.
    is_mean: bool = False

    @property
    def delta(self) -> Tensors:
        """Returns the change that training made to the task's base model."""
        return self.parts["delta"]

    def trained_model(self) -> Tensors:
        """Returns the task's base model with the delta added."""
        return tensors.add(self.task.base, self.delta)


@dataclass(frozen=True)
class ServerEvent:
    """Every event on the server carries the `server`."""

    server: Server


@dataclass(frozen=True)
class RoundStarted(ServerEvent):
    """A round has begun, and no client has been selected yet."""


@dataclass(frozen=True)
class SelectClients(ServerEvent, Question[list[int]]):
    """Asks who trains in this round. The answer has one client for each task."""

    count: int  #: as many as the config asks for
    idle: list[int]  #: `server.clients`, less those that an asynchronous run has at work
    rng: np.random.Generator  #: this round's random numbers for selection


@dataclass(frozen=True)
class Dispatch(ServerEvent, Question[Tensors]):
    """Asks which model a task starts from."""

    slot: int  #: the task's number within the round
    client: int  #: who gets it
    tasks: int  #: how many are being sent together


@dataclass(frozen=True)
class TaskPrepared(ServerEvent):
    """A `task` is about to be sent, and a handler can add to it."""

    task: Task
    parts: Parts  #: what travels with it, and reaches hooks as `ctx.inputs`
    expected: Parts  #: for each part that must come back, tensors of the right names, shapes and dtypes
    #: Secure aggregation uses these for the task's weight in the mean of a part, where that is not the update's weight.
    weights: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class UpdateArrived(ServerEvent):
    """The update for `task` is well formed. A handler can raise `Refused` to reject it."""

    task: Task
    parts: Parts  #: Entries can be replaced, to undo what `UpdateLeaving` did.


@dataclass(frozen=True)
class Weigh(ServerEvent, Question[float]):
    """Asks what weight the update for `task` has in the mean."""

    task: Task
    samples: int  #: the size of the client's training data


@dataclass(frozen=True)
class UpdateReceived(ServerEvent):
    """An `update` has passed its checks. These come in task order, however the updates arrived."""

    update: Contribution


@dataclass(frozen=True)
class Aggregate(ServerEvent, Question[Tensors]):
    """Asks for the round's combined change to the global model."""

    updates: list[Contribution]  #: kept only when a method needs INDIVIDUAL_UPDATES
    running: tensors.RunningMean  #: the running mean of the deltas, used otherwise

    def mean_delta(self) -> Tensors:
        """Returns the weighted mean of the round's deltas."""
        if self.updates:
            return tensors.mean((update.delta, update.weight) for update in self.updates)
        return self.running.result()


@dataclass(frozen=True)
class StepGlobal(ServerEvent, Question[Tensors]):
    """Asks for the next global model, as new tensors. `server.model` must not be changed in place."""

    delta: Tensors  #: the answer to `Aggregate`


@dataclass(frozen=True)
class ModelStepped(ServerEvent):
    """The global model has been stepped, and `server.model` is the new one."""

    previous: Tensors  #: the model before the step
    delta: Tensors  #: the answer to `Aggregate`
    record: dict[str, Any]  #: What is put here goes into the round's line of metrics.jsonl.


@dataclass(frozen=True)
class Evaluate(ServerEvent, Question[list[int]]):
    """Asks which clients validate the new model. An empty answer skips validation in this round."""

    due: bool  #: whether eval.freq or the end of a stage calls for it


@dataclass(frozen=True)
class ModelToValidate(ServerEvent, Question[Tensors]):
    """Asks which model a validating `client` is sent."""

    client: int
    model: Tensors  #: the global one, with its buffers


@dataclass(frozen=True)
class RoundFinished(ServerEvent):
    """A round has ended, with any validation."""

    record: dict[str, Any]  #: its line of metrics.jsonl


@dataclass(frozen=True)
class ShouldStop(ServerEvent, Question[bool]):
    """Asks whether to end the stage before its last round. The end of the last stage ends the run."""

    out_of_patience: bool  #: whether the early_stop.* keys call for it
    #: A handler lists here the clients that can train no more. If there are any, no later stage begins either.
    spent: list[int] = field(default_factory=list)


@dataclass(frozen=True)
class ClientEvent:
    """Every event on a client carries the `client`."""

    client: Client


@dataclass(frozen=True)
class Joining(ClientEvent):
    """The client is about to join the run."""

    facts: dict[str, Any]  #: What is put here reaches the server, as `server.members[client].facts`.


@dataclass(frozen=True)
class TaskOffered(ClientEvent):
    """A task has arrived. A handler can raise `Refused`, here or later in the task, to decline it."""

    order: Train  #: the server's message


@dataclass(frozen=True)
class TaskReceived(ClientEvent):
    """The client has accepted a task. Entries of `model` can be replaced before training starts from it."""

    model: Tensors


@dataclass(frozen=True)
class TrainLocally(ClientEvent, Question[None]):
    """Replaces a task's training loop. The update is whatever the handler leaves in `ctx.host`."""

    ctx: TrainContext


class Outgoing(IntEnum):
    """An update goes through these steps, however methods are listed: `@on(UpdateReady, order=Outgoing.CLIP)`.

    Private tensors are dropped first. Handlers that give no order come next, so that nothing escapes the clipping.
    """

    CLIP = 10  #: bounds its norm
    NOISE = 20  #: adds noise for privacy
    FAULT = 30  #: spoils it, after those two, since a simulated faulty client keeps to no limit
    PRUNE = 40  #: zeroes its smallest entries
    COMPRESS = 50  #: packs it, in `UpdateLeaving`
    HIDE = 60  #: weights it and then masks or encrypts it, in `UpdateLeaving`


@dataclass(frozen=True)
class UpdateReady(ClientEvent):
    """Training is done, and entries of `parts` can be replaced before they leave. Private tensors are already gone."""

    parts: Parts


@dataclass(frozen=True)
class UpdateLeaving(ClientEvent):
    """The content of `parts` is final. Entries can be replaced by the form in which they travel."""

    parts: Parts


@dataclass(frozen=True)
class OwnModel(ClientEvent, Question[Tensors]):
    """Asks for the model that this client would use, and so validates."""

    model: Tensors  #: what the server sent, with the private tensors


@dataclass(frozen=True)
class Validating(ClientEvent):
    """The client is about to validate, and entries of `model` can be replaced before it is scored."""

    model: Tensors


@dataclass(frozen=True)
class Validated(ClientEvent):
    """The client has scored `model` on its validation data."""

    model: Tensors
    counts: Counts  #: the result of `Problem.tally`, or empty if the client has no such data


@dataclass(frozen=True)
class CountsLeaving(ClientEvent):
    """Validation counts are about to be sent in the clear. Entries of `counts` can be replaced, or all removed."""

    counts: Counts


@dataclass(frozen=True)
class StageEnding(ClientEvent):
    """A stage is ending, and entries of `kept` can be replaced before the next one starts from them."""

    kept: Tensors
