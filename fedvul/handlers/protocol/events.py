"""The steps of a round as events, in the order in which they happen."""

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
    """One dispatch. A client can get several in a round, and each can have its own base model."""

    round: int
    slot: int
    client: int
    base: Tensors


@dataclass(frozen=True)
class Contribution:
    """An accepted update."""

    task: Task
    parts: Parts
    weight: float
    #: Under secure aggregation `parts` is not this task's own, but the weighted mean of the round's.
    is_mean: bool = False

    @property
    def delta(self) -> Tensors:
        return self.parts["delta"]

    def trained_model(self) -> Tensors:
        return tensors.add(self.task.base, self.delta)


@dataclass(frozen=True)
class ServerEvent:
    server: Server


@dataclass(frozen=True)
class RoundStarted(ServerEvent):
    pass


@dataclass(frozen=True)
class SelectClients(ServerEvent, Question[list[int]]):
    """Who trains in this round: one client for each task."""

    count: int  # as many as the config asks for
    idle: list[int]  # `server.clients`, less those that an asynchronous run has at work
    rng: np.random.Generator


@dataclass(frozen=True)
class Dispatch(ServerEvent, Question[Tensors]):
    """The model that a task starts from."""

    slot: int
    client: int
    tasks: int  # in this round


@dataclass(frozen=True)
class TaskPrepared(ServerEvent):
    """Add to `parts` what travels with the task, and to `expected` a likeness of each part that must come back."""

    task: Task
    parts: Parts
    expected: Parts
    #: For secure aggregation: this task's weight in the mean of a part, where that is not the update's weight.
    weights: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class UpdateArrived(ServerEvent):
    """Entries of `parts` can be replaced, to undo what `UpdateLeaving` did. Raise `Refused` to reject the update."""

    task: Task
    parts: Parts


@dataclass(frozen=True)
class Weigh(ServerEvent, Question[float]):
    """An update's weight in the mean."""

    task: Task
    samples: int


@dataclass(frozen=True)
class UpdateReceived(ServerEvent):
    """An update has passed its checks. These come in task order, however the updates arrived."""

    update: Contribution


@dataclass(frozen=True)
class Aggregate(ServerEvent, Question[Tensors]):
    """The round's combined change to the global model."""

    updates: list[Contribution]  # kept only when a method needs INDIVIDUAL_UPDATES
    running: tensors.RunningMean  # used otherwise

    def mean_delta(self) -> Tensors:
        if self.updates:
            return tensors.mean((update.delta, update.weight) for update in self.updates)
        return self.running.result()


@dataclass(frozen=True)
class StepGlobal(ServerEvent, Question[Tensors]):
    """The next global model."""

    delta: Tensors


@dataclass(frozen=True)
class ModelStepped(ServerEvent):
    """`server.model` is the new one. What is put in `record` goes into the round's line of metrics.jsonl."""

    previous: Tensors
    delta: Tensors
    record: dict[str, Any]


@dataclass(frozen=True)
class Evaluate(ServerEvent, Question[list[int]]):
    """Who validates the new model; nobody, to skip validation in this round."""

    due: bool  # by eval.freq


@dataclass(frozen=True)
class ModelToValidate(ServerEvent, Question[Tensors]):
    """What one of them is sent."""

    client: int
    model: Tensors  # the global one, with its buffers


@dataclass(frozen=True)
class RoundFinished(ServerEvent):
    record: dict[str, Any]


@dataclass(frozen=True)
class ShouldStop(ServerEvent, Question[bool]):
    """Whether to end the stage before its last round, and with the last stage the run."""

    out_of_patience: bool
    #: Clients that can train no more. If a handler adds any, no later stage begins either.
    spent: list[int] = field(default_factory=list)


@dataclass(frozen=True)
class ClientEvent:
    client: Client


@dataclass(frozen=True)
class Joining(ClientEvent):
    """What is put in `facts` reaches the server, as `server.members[client].facts`."""

    facts: dict[str, Any]


@dataclass(frozen=True)
class TaskOffered(ClientEvent):
    """Raise `Refused`, here or later in the task, to decline it."""

    order: Train


@dataclass(frozen=True)
class TaskReceived(ClientEvent):
    """Entries of `model` can be replaced before training starts from it."""

    model: Tensors


@dataclass(frozen=True)
class TrainLocally(ClientEvent, Question[None]):
    """Does the task's work, and leaves the result in the host."""

    ctx: TrainContext


class Outgoing(IntEnum):
    """What is done to an update, in this order however methods are listed: `@on(UpdateReady, order=Outgoing.CLIP)`.

    Private tensors are dropped first. Handlers that give no order come next, so that nothing escapes the clipping.
    """

    CLIP = 10
    NOISE = 20
    #: A simulated faulty client keeps to no limit.
    FAULT = 30
    PRUNE = 40
    #: The last two are for `UpdateLeaving`. A client that hides its update weighs it too, as the server cannot.
    COMPRESS = 50
    HIDE = 60


@dataclass(frozen=True)
class UpdateReady(ClientEvent):
    """Entries of `parts` can be replaced before they leave. Private tensors are already gone."""

    parts: Parts


@dataclass(frozen=True)
class UpdateLeaving(ClientEvent):
    """The content of `parts` is final. Entries can be replaced by the form in which they travel."""

    parts: Parts


@dataclass(frozen=True)
class OwnModel(ClientEvent, Question[Tensors]):
    """The model that this client would use, and so validates."""

    model: Tensors  # what the server sent, with the private tensors


@dataclass(frozen=True)
class Validating(ClientEvent):
    """Entries of `model` can be replaced before it is scored."""

    model: Tensors


@dataclass(frozen=True)
class Validated(ClientEvent):
    model: Tensors
    counts: Counts


@dataclass(frozen=True)
class StageEnding(ClientEvent):
    """Entries of `kept` can be replaced before the next stage starts from them."""

    kept: Tensors
