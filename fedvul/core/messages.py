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


class Communicator(Protocol):
    """Carries messages, and hands each to its receiver's `receive`. Those of one sender arrive in order."""

    def send(self, message: Message) -> None: ...
