"""Source files: which are C or C++, and their text, however it was saved."""

import codecs
from pathlib import PurePath

_LANGUAGES = {".c": "c", ".h": "c"} | dict.fromkeys((".cc", ".cpp", ".cxx", ".c++", ".hh", ".hpp", ".hxx"), "cpp")
# UTF-32 first, because its little-endian mark begins with that of UTF-16.
_MARKS = {
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
    "utf-8-sig": (codecs.BOM_UTF8,),
}


def language_of(path: str | PurePath) -> str:
    """`c` or `cpp`, by the file's extension, and the empty string for any other file."""
    return _LANGUAGES.get(PurePath(path).suffix.lower(), "")


def source_text(source: str | bytes) -> str:
    """The text of a file, with no byte order mark and with line feeds alone. It never fails."""
    text = _decode(source) if isinstance(source, bytes) else source.removeprefix("\ufeff")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _decode(content: bytes) -> str:
    for encoding, marks in _MARKS.items():
        if content.startswith(marks):
            return content.decode(encoding, errors="replace")
    try:
        return content.decode()
    except UnicodeDecodeError:
        # Whatever the real encoding, this keeps every ASCII byte, and so the code, as it is.
        return content.decode("latin-1")
