"""Signatures travel as compressed JSON Lines, with only the fields that may leave a site.

A reader can stop such a stream at a limit, and can refuse one signature of it and keep the rest.
"""

import json
import re
import zlib
from collections.abc import Iterable
from functools import cache
from typing import Annotated, Any

import numpy as np
from annotated_types import Interval, MaxLen
from pydantic import ConfigDict, FailFast, ValidationError, create_model

from fedvul.core.errors import Refused
from fedvul.data.advisory_ids import advisory_ids
from fedvul.data.fixes.signature import Signature
from fedvul.data.fixes.signature_set import SCHEMA, row_of, signature_of

FORMAT_VERSION = 1
#: Only these fields leave a site. One that is added to `Signature` stays there until it is listed here.
SHARED = (
    *("name", "is_region", "shapes", "wordings", "weights", "changes", "fixed", "is_minor", "ids", "cwes"),
    "family",
)
#: A field is left out where it has this value, since earlier releases refuse a line that has it.
_DEFAULTS = {"family": "c"}

_LONGEST_LINE, _LONGEST_TEXT, _MOST_SIGNATURES = 2 << 20, 40, 1_000_000


def anonymous(signature: Signature) -> Signature:
    return Signature(**{name: getattr(signature, name) for name in SHARED})


def pack(signatures: Iterable[Signature]) -> bytes:
    """Sorts the signatures by their content, so that their order says nothing."""
    rows = ({name: row[name] for name in SHARED if row[name] != _DEFAULTS.get(name)} for row in map(row_of, signatures))
    return zlib.compress("\n".join(sorted(json.dumps(row, separators=(",", ":")) for row in rows)).encode())


def lines_of(packed: bytes, most_bytes: int) -> list[bytes]:
    """Returns a line for each signature. It raises `Refused`, and never decompresses more than `most_bytes`."""
    stream = zlib.decompressobj()
    try:
        text = stream.decompress(packed, most_bytes + 1)
    except zlib.error:
        raise Refused("they are malformed (the compressed data is damaged)") from None
    if len(text) > most_bytes:
        raise Refused(f"they are oversized (over {most_bytes >> 20} MiB once decompressed)")
    if text.count(b"\n") >= _MOST_SIGNATURES:
        raise Refused(f"they are oversized (over {_MOST_SIGNATURES:,} signatures)")
    if not stream.eof or stream.unused_data:
        raise Refused("they are malformed (the compressed data is cut short, or has more after it)")
    return text.split(b"\n") if text else []


def parse(line: bytes) -> Signature:
    """Raises `Refused` unless the line has exactly the shared fields, each of its type."""
    if len(line) > _LONGEST_LINE:
        raise Refused(f"it is oversized ({len(line):,} bytes)")
    try:
        row = _record().model_validate_json(line).model_dump()
    except ValidationError as error:
        fault = error.errors()[0]
        place = ".".join(map(str, fault["loc"]))[:_LONGEST_TEXT] or "JSON"
        raise Refused(f"it is malformed ({place!r}: {fault['msg'].lower()})") from None
    return signature_of(row)


def name_in(line: bytes) -> str:
    """Returns the first public id of a line, even of a malformed one, or else an empty text."""
    found = re.search(rb'"ids": ?\["([\w:-]{1,40})"', line)
    return next(iter(advisory_ids(found[1].decode())), "") if found else ""


@cache
def _record() -> Any:
    return _annotation({name: SCHEMA[name] for name in SHARED})


def _annotation(kind: Any) -> Any:
    """Translates a type of the signature file for pydantic, so that the two cannot drift apart."""
    if isinstance(kind, dict):
        fields: dict[str, Any] = {name: (_annotation(own), _DEFAULTS.get(name, ...)) for name, own in kind.items()}
        return create_model("Record", __config__=ConfigDict(strict=True, extra="forbid"), **fields)
    if isinstance(kind, list):
        return Annotated[list[_annotation(kind[0])], FailFast()]  # type: ignore[misc]
    if issubclass(kind, np.integer):
        return Annotated[int, Interval(ge=int(np.iinfo(kind).min), le=int(np.iinfo(kind).max))]
    return {np.bool_: bool, str: Annotated[str, MaxLen(_LONGEST_TEXT)]}[kind]
