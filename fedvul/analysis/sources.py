"""Source files are known by their extension, and read in whichever encoding an editor chose."""

import codecs
import re
from pathlib import PurePath

_LANGUAGES = {".c": "c", ".h": "c"} | dict.fromkeys((".cc", ".cpp", ".cxx", ".c++", ".hh", ".hpp", ".hxx"), "cpp")
_TESTS = re.compile(
    r"(^|/)(((unit|self)_?)?test(s|ing|suite)?|fuzz(ers?|ing)?)/|(^|/)test[_-][^/]*$|[_-](unit)?tests?\.\w+$"
)
_MARKS = {
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),  # before UTF-16, whose mark it starts with
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
}


def language_of(path: str | PurePath) -> str:
    """Returns `c` or `cpp`, or the empty string for any other file."""
    return _LANGUAGES.get(PurePath(path).suffix.lower(), "")


def is_test(path: str) -> bool:
    """Recognises tests and fuzzers by their folder or name. The path has forward slashes."""
    return bool(_TESTS.search(path.lower()))


def source_text(source: str | bytes) -> str:
    """Decodes a file, drops its byte order mark and ends its lines with line feeds. It never fails."""
    text = source.decode(*codec_of(source)) if isinstance(source, bytes) else source.removeprefix("\ufeff")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def well_formed(text: str) -> str:
    """Replaces the lone surrogates that JSON escapes and file names can hold, and UTF-8 cannot."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def codec_of(start: bytes) -> tuple[str, str]:
    """Returns the encoding and error handler for a file's first bytes. What is not UTF-8 is Windows-1252."""
    for encoding, marks in _MARKS.items():
        if start.startswith(marks):
            return encoding, "replace"
    # Code is mostly ASCII, so in UTF-16 without a mark every other byte is zero.
    even, odd = start[:512:2].count(0), start[1:512:2].count(0)
    if max(even, odd) > len(start[:512]) / 4 and min(even, odd) < max(even, odd) / 8:
        return "utf-16-be" if even > odd else "utf-16-le", "replace"
    return "utf-8-sig", "fedvul.western"


def _western(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    byte = error.object[error.start : error.start + 1]
    return byte.decode("cp1252", "ignore") or byte.decode("latin-1"), error.start + 1


codecs.register_error("fedvul.western", _western)
