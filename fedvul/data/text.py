"""Bytes to text, and the signs that it went wrong."""

import io
import re
from typing import IO

from fedvul.analysis.sources import codec_of

_UPPER_HALF = bytes(range(128, 256)).decode("cp1252", "ignore") + "\x81\x8d\x8f\x90\x9d"
# Other scripts, read as Windows-1252, are long runs of accents and signs. So is Shift-JIS, except that its second
# bytes may be ASCII: its kana show as every other character being \x82 or \x83. Signs alone, as in a ruler, are fine.
_GARBLED = re.compile(rf"(?=.{{0,3}}[À-ÿ])[{_UPPER_HALF}]{{4}}|(?:[\u201a\u0192].){{2}}")


def decoded(stream: IO[bytes], start: bytes) -> io.TextIOWrapper:
    """`stream`, which begins with `start`, as text with `\\n` line ends."""
    return io.TextIOWrapper(stream, *codec_of(start))


def looks_garbled(text: str) -> bool:
    return not text.isascii() and bool(_GARBLED.search(text))


def well_formed(text: str) -> str:
    """Replaces the lone surrogates that JSON escapes and file names can hold, and UTF-8 cannot."""
    return text if text.isascii() else text.encode(errors="replace").decode()
