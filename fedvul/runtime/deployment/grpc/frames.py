"""On the wire, a message is a frame with a JSON header, and then a safetensors blob in frames of 256 KiB.

A frame is one byte for its kind, the CRC-32 of the rest, and the rest.
"""

import json
import math
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields
from typing import IO, Any, TypeVar

from fedvul.core.codec import checked_record, int64
from fedvul.core.errors import Refused

PROTOCOL = 1
CHUNK = 1 << 18
#: The parts of an offered body may come in frames this large, since every frame passes through several threads. A
#: stream holds a few frames at a time, so this sets the memory that a site costs the server.
LARGEST_CHUNK = 1 << 20
PREFIX = 5
MAX_FRAME = LARGEST_CHUNK + PREFIX
HEADER, DATA, BEAT = b"H", b"D", b"B"
_NAMES = {HEADER: "header", DATA: "data", BEAT: "beat"}

H = TypeVar("H")


class Passing(Refused):
    """The cause of this refusal may pass, so a site of any release says what it was told and dials again."""


class Damaged(Passing):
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
    yield json_frame(HEADER, vars(header) | {"size": sum(map(len, body))})
    yield from data_frames(body, lambda: CHUNK)


def json_frame(kind: bytes, content: dict[str, Any]) -> bytes:
    return _frame(kind, [json.dumps(content).encode()])


def data_frames(body: Iterable[memoryview | bytes], frame_size: Callable[[], int]) -> Iterator[bytes]:
    parts, room = [], frame_size()
    for whole in body:
        piece = memoryview(whole)
        while len(piece):
            parts.append(piece[:room])
            piece, room = piece[room:], room - len(parts[-1])
            if not room:
                yield _frame(DATA, parts)
                parts, room = [], frame_size()
    if parts:
        yield _frame(DATA, parts)


def read_message(frames: Iterator[bytes], kind: type[H], body: IO[bytes] | None = None, limit: int = 0) -> H:
    """Writes the body to `body`. Raises `Refused`, or EOFError if the frames run out."""
    header, size, _ = read_header(frames, kind, limit)
    if body:
        read_body(frames, size, body.write)
    return header


def read_header(frames: Iterator[bytes], kind: type[H], limit: int) -> tuple[H, int, Any]:
    """Returns the header, the size of the body, and the parts that are offered, which are None or as yet unchecked."""
    with _as_a(kind):
        content = _parse(bytes(next_content(frames, HEADER)))
        size, parts = content.pop("size"), content.pop("parts", None)
        header = checked_record(kind, content)
    if type(size) is not int or size < 0:
        raise Refused("its header is malformed (the size is not a number of bytes)")
    if size > limit:
        raise Refused(f"it is oversized: {size:,} bytes, where distribute.max_message_mb allows {limit:,}")
    return header, size, parts


def read_body(frames: Iterator[bytes], size: int, write: Callable[[memoryview], Any]) -> None:
    while size:
        content = next_content(frames, DATA)
        if len(content) != min(size, CHUNK):
            raise Refused("its chunks do not add up to the size that it declared")
        write(content)
        size -= len(content)


def parse_record(kind: Any, text: bytes) -> Any:
    """Builds a dataclass from a peer's JSON, and ignores the fields that a later release may have added."""
    with _as_a(kind):
        known = {item.name for item in fields(kind)}
        return checked_record(kind, {name: value for name, value in _parse(text).items() if name in known})


def next_content(frames: Iterator[bytes], kind: bytes) -> memoryview:
    if (frame := next(frames, None)) is None:
        raise EOFError
    return content_of(frame, kind)


def content_of(frame: bytes, kind: bytes) -> memoryview:
    if len(frame) < PREFIX or frame[:1] != kind:
        raise Refused(f"it is malformed: a {_NAMES[kind]} frame was due")
    content = memoryview(frame)[PREFIX:]
    if zlib.crc32(content) != int.from_bytes(frame[1:PREFIX], "little"):
        raise Damaged("a frame fails its checksum")
    return content


def _frame(kind: bytes, parts: Sequence[memoryview | bytes]) -> bytes:
    checksum = 0
    for part in parts:
        checksum = zlib.crc32(part, checksum)
    return b"".join([kind, checksum.to_bytes(4, "little"), *parts])


def _parse(text: bytes) -> Any:
    return json.loads(text, parse_int=int64, parse_float=_finite, parse_constant=_finite)


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(text)
    return number


@contextmanager
def _as_a(kind: type) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise Refused(f"its header is not that of a {kind.__name__}") from error
