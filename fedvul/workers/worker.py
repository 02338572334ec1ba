"""What the server and a client have in common."""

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
    """The event that a message's handlers get."""

    worker: W
    sender: int
    round: int
    payload: P

    def reply(self, payload: Any) -> None:
        self.worker.send(self.sender, payload)


class Worker:
    side: ClassVar[Side]
    #: The attributes that are checkpointed, beside what the plug-ins declare.
    saved: ClassVar[tuple[str, ...]]

    def __init__(
        self, address: int, communicator: Communicator, defaults: Sequence[Any], methods: Sequence[Any], seed: int
    ) -> None:
        self.address, self.methods, self.seed = address, methods, seed
        self.round, self.time = 0, 0.0
        self.stage = 0
        #: What earlier stages trained, and this one leaves alone.
        self.frozen: Tensors = {}
        self._communicator = communicator
        self._handlers = Handlers(defaults, methods)
        self._stateful = {plugin.name: plugin for plugin in (*defaults, *methods) if is_dataclass(plugin)}  # type: ignore[union-attr]
        self.ask, self.tell, self.knows = self._handlers.ask, self._handlers.tell, self._handlers.knows

    def receive(self, message: Message) -> None:
        kind = type(message.payload)
        if not self.knows(kind):
            raise RunError(f"The {self.side} got a {kind.__name__} message, and no method has @on({kind.__name__}).")
        self.time = max(self.time, message.time)
        self.tell(Received(self, message.sender, message.round, message.payload), kind)

    def send(self, receiver: int, payload: Any) -> None:
        self._communicator.send(Message(self.address, receiver, self.round, self.time, payload))

    def stream(self, purpose: str, *key: int | str) -> np.random.Generator:
        """Random numbers that depend only on the seed, this worker, the round and the arguments."""
        return stream(self.seed, purpose, self.address, self.round, *key)

    def model_sha256(self, trained: Tensors) -> str:
        """Of this stage's tensors together with the earlier stages'."""
        return sha256([self.frozen | trained])

    def begin_stage(self, kept: Tensors, initial: Tensors) -> Tensors:
        """Moves on from the tensors `kept` of the stage that ends, and gives the next one's `initial` ones updated."""
        kept = self.frozen | kept
        self.stage += 1
        self.frozen = {name: tensor for name, tensor in kept.items() if name not in initial}
        for plugin in self._stateful.values():
            forget(plugin)
        return {name: kept.get(name, tensor) for name, tensor in initial.items()}

    def state(self) -> dict[str, Any]:
        """Everything to remember; empty when there is nothing."""
        own = {name: value for name in self.saved if (value := getattr(self, name))}
        declared = {name: state for name, plugin in self._stateful.items() if (state := state_of(plugin, self.side))}
        return {part: content for part, content in (("own", own), ("plugins", declared)) if content}

    def secrets(self) -> dict[str, Any]:
        """In the form of `state`: what must reach the next message, but no disk."""
        declared = {name: state for name, plugin in self._stateful.items() if (state := state_of(plugin, "secret"))}
        return {"plugins": declared} if declared else {}

    def restore(self, state: dict[str, Any]) -> None:
        vars(self).update(state.get("own", {}))
        for name, values in state.get("plugins", {}).items():
            vars(self._stateful[name]).update(values)
