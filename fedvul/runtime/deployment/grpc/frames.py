"""On the wire, a message is a frame with a JSON header, and then a safetensors blob in frames of 256 KiB.

A frame is one byte for its kind, the CRC-32 of the rest, and the rest.
"""

import json
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO, TypeVar

from fedvul.core.codec import checked_record, int64
from fedvul.core.errors import Refused

PROTOCOL = 1
CHUNK = 1 << 18  # a stream holds several frames at a time, so this sets the memory that a site costs the server
MAX_FRAME = CHUNK + 5
_HEADER, _DATA = b"H", b"D"

H = TypeVar("H")


class Damaged(Refused):
    """A frame was changed on the way, so sending it again may help."""


@dataclass(frozen=True)
class Hello:
    """A site begins every stream with a hello."""

    protocol: int
    name: str  # counts only without TLS; otherwise the certificate says who this is
    run: str  # the run that the site has been part of, if any
    terms: dict[str, str]


@dataclass(frozen=True)
class Order:
    """An order is the header of a message to a site, which answers each with one `Answer`."""

    run: str
    session: str  # new whenever the server starts
    resumed_from: int  # the round that it started from
    committed: int  # its last saved round when it sent this
    sequence: int
    sender: int
    receiver: int
    round: int


@dataclass(frozen=True)
class Answer:
    """An answer is the header of the list of messages, perhaps empty, that a site sends in return."""

    sequence: int


def write_message(header: Any, body: Sequence[memoryview | bytes] = ()) -> Iterator[bytes]:
    yield _frame(_HEADER, [json.dumps(vars(header) | {"size": sum(map(len, body))}).encode()])
    parts, room = [], CHUNK
    for whole in body:
        piece = memoryview(whole)
        while len(piece):
            parts.append(piece[:room])
            piece, room = piece[room:], room - len(parts[-1])
            if not room:
                yield _frame(_DATA, parts)
                parts, room = [], CHUNK
    if parts:
        yield _frame(_DATA, parts)


def read_message(frames: Iterator[bytes], kind: type[H], body: BinaryIO | None = None, limit: int = 0) -> H:
    """Writes the body to `body`. Raises `Refused`, or EOFError if the frames run out."""
    try:
        fields = json.loads(bytes(_content(frames, _HEADER)), parse_int=int64)
        size = fields.pop("size")
        header = checked_record(kind, fields)
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise Refused(f"its header is not that of a {kind.__name__}") from error
    if type(size) is not int or size < 0:
        raise Refused("its header is malformed (the size is not a number of bytes)")
    if size > limit:
        raise Refused(f"it is oversized: {size:,} bytes, where distribute.max_message_mb allows {limit:,}")
    while size and body:
        content = _content(frames, _DATA)
        if len(content) != min(size, CHUNK):
            raise Refused("its chunks do not add up to the size that it declared")
        size -= body.write(content)
    return header


def _frame(kind: bytes, parts: Iterable[memoryview | bytes]) -> bytes:
    checksum = 0
    for part in parts:
        checksum = zlib.crc32(part, checksum)
    return b"".join([kind, checksum.to_bytes(4, "little"), *parts])


def _content(frames: Iterator[bytes], kind: bytes) -> memoryview:
    if (frame := next(frames, None)) is None:
        raise EOFError
    if len(frame) < 5 or frame[:1] != kind:
        raise Refused(f"it is malformed: a {'header' if kind == _HEADER else 'data'} frame was due")
    content = memoryview(frame)[5:]
    if zlib.crc32(content) != int.from_bytes(frame[1:5], "little"):
        raise Damaged("a frame fails its checksum")
    return content
