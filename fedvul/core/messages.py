"""Workers say everything to each other in messages, which a communicator carries."""

from dataclasses import dataclass
from typing import Any, Protocol

from fedvul.core.codec import wire_type

#: The server's address. Clients are numbered from 1.
SERVER = 0


@wire_type("message")
@dataclass(frozen=True)
class Message:
    sender: int
    receiver: int
    round: int
    time: float  # virtual seconds
    payload: Any  # a dataclass marked with @wire_type; its tensors are read-only


@wire_type("start")
@dataclass(frozen=True)
class Start:
    """The communicator tells a client that its link to the server is up."""


@dataclass(frozen=True)
class Lost:
    """The communicator tells the server that a client has stayed away too long, and that its messages are dropped.

    It has no wire name, so that no peer can send it. If the client returns, it gets `Start` again.
    """

    client: int
    reason: str = "its link is down"


@dataclass(frozen=True)
class Silence:
    """The communicator tells the server that these clients are idle, so the answers that they owe will never come."""

    clients: list[int]


class Communicator(Protocol):
    """A communicator hands each message to its receiver's `receive` exactly once.

    Those of one sender arrive in order. One that the server sends to itself arrives at its `time`: it is a time-out.
    """

    def send(self, message: Message) -> None: ...
