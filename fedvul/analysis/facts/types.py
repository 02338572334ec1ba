"""A declared type gives a size and a range. Sizes are those of 64-bit Linux, and an unknown one is a symbol."""

import re
from functools import lru_cache

from fedvul.analysis.facts.values import Amount, symbol

_QUALIFIERS = frozenset(("const", "volatile", "static", "register", "extern", "struct", "union", "&", "constexpr"))
_SIZES = {"char": 1, "short": 2, "long": 8, "double": 8, "float": 4, "int": 4, "unsigned": 4, "signed": 4, "void": 1}
_SIZES |= {"wchar_t": 4, "size_t": 8, "ssize_t": 8, "BYTE": 1, "WORD": 2, "DWORD": 4, "u_char": 1, "uchar": 1}
_SIZED = re.compile(r"_*(?:g?u_?int|g?int|[us]|le|be)(8|16|32|64)(?:_t)?", re.IGNORECASE)
_UNSIGNED = re.compile(r"\b(unsigned|size_t|BYTE|D?WORD|u_?(char|short|int|long)|_*(g?u_?int|u|le|be)\d+(_t)?)\b", re.I)


@lru_cache(maxsize=1 << 12)
def size_of(type_: str) -> Amount | None:
    words = [word for word in type_.split() if word not in _QUALIFIERS]
    if not words or words == ["auto"] or "[" in words:
        return None
    if words[-1] == "*":
        return Amount(8)
    if sized := _SIZED.fullmatch(words[-1]):
        return Amount(int(sized[1]) // 8)
    known = (Amount(size) for word, size in _SIZES.items() if word in words)
    return next(known, None) or symbol(f"sizeof {' '.join(words)}")


def pointee(type_: str) -> str:
    """Returns the type that a pointer points to, and the empty string for any other type."""
    return type_.rpartition("*")[0].strip()


@lru_cache(maxsize=1 << 12)
def is_unsigned(type_: str) -> bool:
    return "*" not in type_ and bool(_UNSIGNED.search(type_))


@lru_cache(maxsize=1 << 12)
def is_number(type_: str) -> bool:
    size = size_of(type_)
    return bool(size and not size.symbol and "*" not in type_ and "[" not in type_) or type_.lower() in _NUMBERS


_NUMBERS = frozenset(("integer", "boolean", "bool", "number", ": number", ": boolean"))


@lru_cache(maxsize=1 << 12)
def class_name(type_: str) -> str:
    """Returns `Statement` for `final java.sql.Statement`, by which the library knows its methods."""
    last = type_.partition("<")[0].split()[-1:]
    return last[0] if last and last[0][0].isupper() else ""
