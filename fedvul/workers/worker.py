"""A worker is one party to a run. The server and the clients have this much in common."""

from collections.abc import Sequence
from dataclasses import dataclass, is_dataclass
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np

from fedvul.core.errors import RunError
from fedvul.core.events import Handlers
from fedvul.core.fields import Side, forget, state_of
from fedvul.core.messages import Communicator, Message
from fedvul.core.streams import stream
from fedvul.core.tensors import Tensors, sha256

P = TypeVar("P")
W = TypeVar("W", bound="Worker")


@dataclass(frozen=True)
class Received(Generic[P, W]):
    """A message's handlers get this event, which holds the message and the worker that received it."""

    worker: W  #: the `Server` or `Client` that received the message
    sender: int  #: a client's number, or `SERVER`
    round: int  #: the round in which it was sent
    payload: P  #: the content, of the class that `@on` names

    def reply(self, payload: Any) -> None:
        """Sends a payload back to the sender."""
        self.worker.send(self.sender, payload)


class Worker:
    """A worker passes messages and events to its handlers. It holds no socket, thread or clock."""

    side: ClassVar[Side]  #: "server" or "client"
    #: These attributes are checkpointed, beside the state that the plug-ins declare.
    saved: ClassVar[tuple[str, ...]]

    def __init__(
        self, address: int, communicator: Communicator, defaults: Sequence[Any], methods: Sequence[Any], seed: int
    ) -> None:
        self.address = address  #: a client's number, or `SERVER`
        self.methods = methods  #: this worker's own instances
        self.seed = seed
        self.round, self.time = 0, 0.0  #: the current round, from 1, and the seconds on the run's clock
        self.stage = 0  #: the index of the current stage
        #: Earlier stages trained these tensors, and this one leaves them alone.
        self.frozen: Tensors = {}
        self._communicator = communicator
        self._handlers = Handlers(defaults, methods)
        self._stateful = {plugin.name: plugin for plugin in (*defaults, *methods) if is_dataclass(plugin)}  # type: ignore[union-attr]
        #: `ask` puts a question to its handler, `tell` gives a notice to all, and `knows` says if a type has any.
        self.ask, self.tell, self.knows = self._handlers.ask, self._handlers.tell, self._handlers.knows

    def receive(self, message: Message) -> None:
        """Passes a message to the handlers of its payload's type."""
        kind = type(message.payload)
        if not self.knows(kind):
            raise RunError(f"The {self.side} got a {kind.__name__} message, and no method has @on({kind.__name__}).")
        self.time = max(self.time, message.time)
        self.tell(Received(self, message.sender, message.round, message.payload), kind)

    def send(self, receiver: int, payload: Any) -> None:
        """Sends a payload, whose class has a `wire_type`, to a client's number or to `SERVER`."""
        self._communicator.send(Message(self.address, receiver, self.round, self.time, payload))

    def stream(self, purpose: str, *key: int | str) -> np.random.Generator:
        """Returns random numbers that depend only on the seed, this worker, the round and the arguments."""
        return stream(self.seed, purpose, self.address, self.round, *key)

    def model_sha256(self, trained: Tensors) -> str:
        """Hashes this stage's tensors together with those of the earlier stages."""
        return sha256([self.frozen | trained])

    def begin_stage(self, kept: Tensors, initial: Tensors) -> Tensors:
        """Starts the next stage. Returns its `initial` tensors, with the values in `kept` or `frozen` if any."""
        kept = self.frozen | kept
        self.stage += 1
        self.frozen = {name: tensor for name, tensor in kept.items() if name not in initial}
        for plugin in self._stateful.values():
            forget(plugin)
        return {name: kept.get(name, tensor) for name, tensor in initial.items()}

    def state(self) -> dict[str, Any]:
        """Returns everything that a checkpoint must hold, or an empty dict if there is nothing."""
        own = {name: value for name in self.saved if (value := getattr(self, name))}
        declared = {name: state for name, plugin in self._stateful.items() if (state := state_of(plugin, self.side))}
        return {part: content for part, content in (("own", own), ("plugins", declared)) if content}

    def secrets(self) -> dict[str, Any]:
        """Returns, in the form of `state`, what must last until the next message but never reach a disk."""
        declared = {name: state for name, plugin in self._stateful.items() if (state := state_of(plugin, "secret"))}
        return {"plugins": declared} if declared else {}

    def restore(self, state: dict[str, Any]) -> None:
        """Takes back what `state` or `secrets` returned."""
        vars(self).update(state.get("own", {}))
        for name, values in state.get("plugins", {}).items():
            vars(self._stateful[name]).update(values)
