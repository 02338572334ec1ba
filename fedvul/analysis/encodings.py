"""Bytes become text here. A line that is valid UTF-8 is read so, and charset-normalizer decides for the others."""

import codecs
import io
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import IO, TYPE_CHECKING, Any, TextIO

if TYPE_CHECKING:
    from charset_normalizer import CharsetMatch

_WIDE = ["utf_16", "utf_32", "utf_16_le", "utf_16_be", "utf_32_le", "utf_32_be"]
#: All of these agree with ASCII, and a tie goes to the first. They include Latin-1, Big5, GBK, Shift-JIS and EUC-KR.
_LEGACY = ["cp1252", "euc_jp", "cp950", "gb18030", "euc_kr", "cp932", "cp949", "cp1251"]
#: The library samples a text, so it is shown only the stretches around bytes that are not ASCII.
_EXCERPT = re.compile(rb"(?:[^\n\x80-\xff]{0,16}+[\x80-\xff]++)++[^\n\x80-\xff]{0,16}")
_ENOUGH = 200  # lines, and excerpts of them
_BLOCK = 1 << 17
_FIRST_COMMENTS = re.compile(rb"(?:[ \t]*+[#/][^\n]{0,200}+\n){0,2}")
#: Without two such bytes in a row, or kana, a text is Western. The library would read the `©}` of `{©}` as Chinese.
_NOT_WESTERN = re.compile(rb"[\x80-\xff]{2}|[\x81-\x83][@-~]")
#: The group is a backslash that may be a character's second byte, and that joins two lines or leaves a string open.
_HIDING = re.compile(r""""(?:\\.|[^"\\\n])*+"|'(?:\\.|[^'\\\n])*+'|([^\0-\x7f]\\["'\r\n])|\\.""")
_ESCAPED_AS_LATIN_1 = {0xDC00 + byte: byte for byte in range(128, 256)}


def decode(content: bytes) -> str:
    """Returns a file's text without its byte order mark. It never fails."""
    return "".join(_decoded([content], wide_encoding(content)))


def text_stream(stream: IO[bytes], start: bytes) -> TextIO:
    """Decodes a file as it is read, and ends its lines with line feeds. `start` is its first bytes."""
    return io.TextIOWrapper(io.BufferedReader(_AsUtf8(_decoded(_blocks(stream), wide_encoding(start)))), "utf-8")


class _AsUtf8(io.RawIOBase):
    def __init__(self, texts: Iterator[str]) -> None:
        self._texts, self._held = filter(None, texts), io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if size := self._held.readinto(buffer):
            return size
        self._held = io.BytesIO(next(self._texts, "").encode())
        return self._held.readinto(buffer)


def _blocks(stream: IO[bytes]) -> Iterator[bytes]:
    """A block ends with a line. In a very long line it ends at an ASCII byte, so that no character is cut in two."""
    while block := stream.read(_BLOCK) + stream.readline(_BLOCK):
        rest = bytearray(block[-1:])
        while rest[-1] > 127 and len(rest) < _BLOCK and (byte := stream.read(1)):
            rest += byte
        yield block + rest[1:]


def _decoded(blocks: Iterable[bytes], wide: str) -> Iterator[str]:
    if wide:
        yield from codecs.iterdecode(blocks, wide, "replace")
        return
    sample: list[bytes] = []
    start, encoding = b"", ""
    for number, whole in enumerate(blocks):
        block = whole if number else whole.removeprefix(codecs.BOM_UTF8)
        start = start or block[:512]
        if (text := _utf_8(block)) is None:
            lines = [(line, _utf_8(line)) for line in block.splitlines(keepends=True)]
            if wanted := _ENOUGH - len(sample):
                sample += islice((line for line, own in lines if own is None), wanted)
                encoding = _declared_encoding(start, sample) or _likeliest_encoding(sample)
            text = "".join(own or _in_encoding(line, encoding) for line, own in lines)
        yield text


def wide_encoding(content: bytes) -> str:
    """Names the UTF-16 or UTF-32 of a file from its first bytes, or returns "".

    Without a mark, code in those is often valid UTF-8 too, but full of zero bytes.
    """
    start = content[: min(512, len(content)) // 2 * 2]
    is_marked = start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    if not is_marked and start.count(0) <= max(1, len(start) / 8):
        return ""
    # The last unit may be half of a surrogate pair, which the library would refuse.
    guesses = [guess for sample in (start, start[:-2]) if sample for guess in _guesses(sample, _WIDE)]
    best = max(guesses, key=_ascii_characters, default=None)
    return best.encoding if best and (is_marked or _ascii_characters(best) > len(start) / 8) else ""


def _declared_encoding(start: bytes, lines: list[bytes]) -> str:
    """Only a comment at the top declares one, since code names encodings for other purposes. It must fit the lines."""
    from charset_normalizer.utils import any_specified_encoding

    comments = _FIRST_COMMENTS.match(start)
    with suppress(LookupError, UnicodeError):
        if comments and (name := any_specified_encoding(comments[0])):
            return name if b"".join([*lines, b"\n"]).decode(name).endswith("\n") else ""
    return ""


def _likeliest_encoding(lines: list[bytes]) -> str:
    """Of the readings that the library accepts, takes the least chaotic that hides no code."""
    excerpts = islice((found[0].rstrip() for line in lines for found in _EXCERPT.finditer(line)), _ENOUGH)
    guesses = _guesses(b"\n".join(excerpts), _LEGACY)
    chaos = {name: guess.chaos for guess in guesses for name in guess.could_be_from_charset}
    if not any(map(_NOT_WESTERN.search, lines)):
        chaos["cp1252"] = 0

    def hides_code(name: str) -> bool:
        return any(_HIDING.findall(_in_encoding(b"".join(lines), name)))

    return min(chaos, key=lambda name: (hides_code(name), chaos[name], _LEGACY.index(name)), default="cp1252")


def _guesses(sample: bytes, encodings: list[str]) -> list["CharsetMatch"]:
    from charset_normalizer import from_bytes

    return list(from_bytes(sample, threshold=0.5, cp_isolation=encodings, preemptive_behaviour=False))


def _ascii_characters(guess: "CharsetMatch") -> int:
    return sum("\t" <= character <= "~" for character in str(guess))


def _utf_8(content: bytes) -> str | None:
    try:
        return content.decode()
    except UnicodeDecodeError:
        return None


def _in_encoding(line: bytes, encoding: str) -> str:
    """A byte that the encoding lacks is read as Latin-1, so that none is lost."""
    return line.decode(encoding, "surrogateescape").translate(_ESCAPED_AS_LATIN_1)
