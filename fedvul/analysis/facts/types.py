"""A declared type gives a size and a range. Sizes are those of 64-bit Linux, and an unknown one is a symbol."""

import re
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from fedvul.analysis.facts.amounts import FIXED, Amount, constant, symbol
from fedvul.analysis.names import words

_QUALIFIERS = words("const volatile static register extern struct union class & constexpr __user restrict __restrict")
_SIZES = {"char": 1, "short": 2, "long": 8, "double": 8, "float": 4, "int": 4, "unsigned": 4, "signed": 4, "void": 1}
_SIZES |= {"wchar_t": 4, "size_t": 8, "ssize_t": 8, "off_t": 8, "BYTE": 1, "WORD": 2, "DWORD": 4}
_SIZES |= {"u_char": 1, "uchar": 1, "guchar": 1, "u_short": 2, "ushort": 2, "u_int": 4, "uint": 4, "u_long": 8}
_SIZED = re.compile(r"_*(?:g?u_?int|g?int|[us]t?|le|be)(8|16|32|64)(?:_t)?", re.IGNORECASE)
_UNSIGNED = re.compile(
    r"\b(unsigned|size_t|BYTE|D?WORD|g?u_?(char|short|int|long)|_*(g?u_?int|ut?|le|be)\d+(_t)?)\b", re.IGNORECASE
)
_NUMBERS = frozenset(("integer", "boolean", "bool", "number", ": number", ": boolean"))
_MAX_TYPE = 200


@lru_cache(maxsize=1 << 12)
def bare(type_: str) -> str:
    return " ".join(word for word in type_.split() if word not in _QUALIFIERS)


@lru_cache(maxsize=1 << 12)
def size_of(type_: str) -> Amount | None:
    names = bare(type_).split()
    if not names or names == ["auto"] or "[" in names:
        return None
    if names[-1] == "*":
        return Amount(8)
    if sized := _SIZED.fullmatch(names[-1]):
        return Amount(int(sized[1]) // 8)
    known = (Amount(size) for word, size in _SIZES.items() if word in names and "<" not in names)
    return next(known, None) or symbol(f"sizeof {bare(type_)}", low=1, role=FIXED)


def pointee(type_: str) -> str:
    """Returns the type that a pointer points to, and the empty string for any other type."""
    return type_.rpartition("*")[0].strip()


@lru_cache(maxsize=1 << 12)
def is_unsigned(type_: str) -> bool:
    return "*" not in type_ and bool(_UNSIGNED.search(type_))


@lru_cache(maxsize=1 << 12)
def is_number(type_: str) -> bool:
    is_sized = constant(size_of(type_)) is not None
    return (is_sized and "*" not in type_ and "[" not in type_) or type_.lower() in _NUMBERS


@lru_cache(maxsize=1 << 12)
def range_of(type_: str) -> tuple[int, int] | None:
    """Returns the least and the largest value of an integer type."""
    size = constant(size_of(type_))
    if not size or "*" in type_ or words(type_) & {"float", "double", "void"}:
        return None
    return (0, (1 << 8 * size) - 1) if is_unsigned(type_) else (-1 << 8 * size - 1, (1 << 8 * size - 1) - 1)


def is_signed(type_: str) -> bool:
    return (range_of(type_) or (0, 0))[0] < 0


@lru_cache(maxsize=1 << 12)
def class_name(type_: str) -> str:
    """Returns `Statement` for `final java.sql.Statement`, by which the library knows its methods."""
    last = type_.partition("<")[0].split()[-1:]
    return last[0] if last and last[0][0].isupper() else ""


class Member(NamedTuple):
    name: str  # Those members of a union that have one type share the name of the first.
    type: str  # An array has the type of a pointer to its elements.
    is_array: bool = False
    size: Amount | None = None  # of an array


@dataclass
class Definitions:
    """These are the types that a file defines."""

    aliases: dict[str, str] = field(default_factory=dict)
    records: dict[str, dict[str, Member]] = field(default_factory=dict)
    arrays: set[str] = field(default_factory=set)  # the names of members that have a size
    least_sizes: dict[str, int] = field(default_factory=dict)  # of structs, by the symbol of each size

    def resolved(self, type_: str) -> str:
        if not self.aliases or len(type_) > _MAX_TYPE:
            return type_
        return " ".join([self.aliases.get(word, word) for word in type_.split()])

    def member(self, type_: str, name: str) -> Member | None:
        """The type is that of a struct, or of a pointer to one."""
        return self.records.get(bare(type_).removesuffix(" *"), {}).get(name) if self.records else None
