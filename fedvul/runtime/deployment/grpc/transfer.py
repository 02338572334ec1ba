"""A transfer moves one message over a link, and leaves out what the other end already has.

If both ends have the feature `resume`, the header of a large body offers its `parts`, each as a SHA-256 and a size. The
receiver replies with a header that says how many bytes of each it holds, and the rest follows in data frames of up to
1 MiB. A part is a tensor, so a model that came for validation does not come again for training, and since parts go by
their content, a transfer goes on where it stopped whichever end has restarted.
"""

import hashlib
import io
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import IO, Any, TypeVar

from fedvul.core.errors import Refused
from fedvul.core.paging import releasing_pages
from fedvul.core.storage import writing
from fedvul.runtime.deployment.grpc import frames
from fedvul.runtime.deployment.grpc.link import Link, Transfer
from fedvul.runtime.deployment.grpc.parts import Part, PartFile, PartStore

#: Up to this size, a body is not worth the round trip of an offer.
SMALL = 16 << 10
#: So many parts fit in a header.
MOST_PARTS = 2048

H = TypeVar("H")
Pieces = Sequence[memoryview | bytes]


@dataclass(frozen=True)
class Held:
    held: list[int]


def send(link: Link, header: Any, body: Pieces) -> None:
    size, window = sum(map(len, body)), link.window
    if not window or size <= SMALL:
        link.activity.transfer = Transfer(False, size)
        link.send(releasing_pages(frames.write_message(header, body), len))
        link.activity.transfer = None
        return
    step = math.ceil(len(body) / (MOST_PARTS - 1))
    groups = [body[:1], *(body[start : start + step] for start in range(1, len(body), step))]
    parts = list(releasing_pages(map(_part_of, groups), lambda part: part.size))
    link.send([frames.json_frame(frames.HEADER, vars(header) | {"size": size, "parts": parts})])
    held = frames.read_message(link, Held).held
    if len(held) != len(parts) or not all(0 <= count <= part.size for count, part in zip(held, parts, strict=True)):
        raise Refused("it is malformed: it claims to hold other parts than were offered")
    link.activity.transfer = Transfer(False, size, sum(held)) if sum(held) < size else None
    rest = [piece for group, count in zip(groups, held, strict=True) for piece in _after(group, count)]
    link.send(releasing_pages(frames.data_frames(rest, lambda: window.frame_size), len))


def receive(
    link: Link, kind: type[H], limit: int, store: PartStore, whole: IO[bytes], most_parts: int
) -> tuple[H, list[PartFile]]:
    """Returns the header and the files of the body's parts. A body that was not offered in parts goes to `whole`."""
    header, size, offer = frames.read_header(link, kind, limit)
    link.activity.transfer = transfer = Transfer(True, size)
    files: list[PartFile] = []
    with writing(store.folder):
        if offer is None:
            frames.read_body(link, size, whole.write)
        else:
            files = store.prepare(_checked_parts(offer, size, most_parts if link.window else 0))
            _fetch(link, files, transfer)
    link.activity.transfer = None
    return header, files


def receive_bytes(link: Link, kind: type[H], limit: int, store: PartStore) -> tuple[H, bytes]:
    with io.BytesIO() as body:
        header, files = receive(link, kind, limit, store, body, MOST_PARTS)
        with writing(store.folder):
            body.writelines(file.path.read_bytes() for file in files)
        return header, body.getvalue()


def _fetch(link: Link, files: list[PartFile], transfer: Transfer) -> None:
    firsts = {file: index for index, file in reversed(list(enumerate(files)))}
    held = [file.held if firsts[file] == index else file.size for index, file in enumerate(files)]
    transfer.moved = sum(held)
    link.send(frames.write_message(Held(held)))
    unread = memoryview(b"")

    def read(most: int) -> memoryview:
        nonlocal unread
        if not (unread := unread or frames.next_content(link, frames.DATA)):
            raise Refused("it is malformed: a data frame is empty")
        block, unread = unread[:most], unread[most:]
        return block

    for file in files:
        file.complete(read)
    if unread:
        raise Refused("its chunks do not add up to the size that it declared")


def _checked_parts(offer: Any, size: int, most: int) -> list[Part]:
    if isinstance(offer, list) and 0 < len(offer) <= most and all(map(_is_a_part, offer)):
        parts = [Part(*entry) for entry in offer]
        if sum(part.size for part in parts) == size and len(set(parts)) == len(dict(parts)):
            return parts
    raise Refused("its header is malformed (the parts are not those of its body)")


def _is_a_part(entry: Any) -> bool:
    match entry:
        case [str(name), size] if type(size) is int:
            return size > 0 and bool(re.fullmatch("[0-9a-f]{64}", name))
    return False


def _part_of(group: Pieces) -> Part:
    digest = hashlib.sha256()
    for piece in group:
        digest.update(piece)
    return Part(digest.hexdigest(), sum(map(len, group)))


def _after(group: Pieces, count: int) -> list[memoryview]:
    rest = []
    for piece in group:
        rest.append(memoryview(piece)[count:])
        count = max(0, count - len(piece))
    return rest
