"""A job is one message for a client. The client is built for it, and what it remembers is kept as bytes."""

from collections.abc import Callable
from typing import NamedTuple

from fedvul.core.codec import decode, encode
from fedvul.core.messages import Communicator, Message
from fedvul.workers.client import Client

#: Builds a client afresh from its address. It holds no state until its record is restored.
MakeClient = Callable[[int, Communicator], Client]


class Job(NamedTuple):
    """A job carries a message for a client, with all that the client remembers."""

    key: int
    message: Message
    record: bytes
    secrets: bytes


class Done(NamedTuple):
    replies: list[Message]
    record: bytes | None  # None when it has not changed
    secrets: bytes = b""  # to be kept in memory alone


class Outbox(list[Message]):
    """An outbox collects what a client sends while it handles one message."""

    send = list.append


def handle(make_client: MakeClient, message: Message, record: bytes, secrets: bytes = b"") -> Done:
    """A client's state travels with its task, so any process can do any task."""
    outbox = Outbox()
    client = make_client(message.receiver, outbox)
    for kept in filter(None, (record, secrets)):
        client.restore(decode(kept))
    client.receive(message)
    renewed, secrets = (encode(state) if state else b"" for state in (client.state(), client.secrets()))
    return Done(list(outbox), None if renewed == record else renewed, secrets)
