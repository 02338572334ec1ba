"""What workers say to each other, and the one interface through which they say it."""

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
    """From the communicator to a client: the link to the server is up."""


@dataclass(frozen=True)
class Lost:
    """From the communicator to the server: a client has stayed away too long, and what was sent to it is gone.

    It has no wire name, so that no peer can send it. If the client returns, it gets `Start` again.
    """

    client: int


@dataclass(frozen=True)
class Silence:
    """Likewise: these clients have dealt with all that was sent to them, so what they still owe will never come."""

    clients: list[int]


class Communicator(Protocol):
    """Carries messages, and hands each to its receiver's `receive` once.

    Those of one sender arrive in order. One that the server sends to itself arrives at its `time`: it is a time-out.
    """

    def send(self, message: Message) -> None: ...
