"""Bytes to text, in whichever encoding an editor or a spreadsheet chose."""

import codecs
import io
from typing import IO

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),  # before UTF-16, whose mark it starts with
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def decoded(stream: IO[bytes], start: bytes) -> io.TextIOWrapper:
    """`stream`, which begins with `start`, as text with `\\n` line ends. Bytes that are not UTF-8 are Windows-1252."""
    encoding = _encoding(start)
    return io.TextIOWrapper(stream, encoding, errors="fedvul.western" if encoding == "utf-8-sig" else "replace")


def well_formed(text: str) -> str:
    """Replaces the lone surrogates that JSON escapes and file names can hold, and UTF-8 cannot."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def _encoding(start: bytes) -> str:
    for mark, encoding in _MARKS:
        if start.startswith(mark):
            return encoding
    # Code is mostly ASCII, so in UTF-16 without a mark every other byte is zero.
    even, odd = start[:512:2].count(0), start[1:512:2].count(0)
    if max(even, odd) > len(start[:512]) / 4 and min(even, odd) < max(even, odd) / 8:
        return "utf-16-be" if even > odd else "utf-16-le"
    return "utf-8-sig"


def _western(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    byte = error.object[error.start : error.start + 1]
    return byte.decode("cp1252", "ignore") or byte.decode("latin-1"), error.start + 1


codecs.register_error("fedvul.western", _western)
