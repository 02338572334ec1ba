"""A fix pair is a function, or a region outside any, before and after the fix of a flaw."""

from typing import NamedTuple

from fedvul.analysis.code import Code
from fedvul.analysis.languages.c.functions import function_spans
from fedvul.data.fixes.outlines import outline_of


class FixPair(NamedTuple):
    """A pair holds the flawed text and the fixed one. All else may stay empty."""

    flawed: str
    fixed: str
    ids: tuple[str, ...] = ()  # of public advisories, with the CVEs first
    cwes: tuple[str, ...] = ()
    project: str = ""
    commit: str = ""  # or the name of a patch
    path: str = ""
    name: str = ""
    time: float | None = None  # in seconds since 1970
    is_region: bool = False  # a macro, a type or a table, and no function
    language: str = ""  # empty for C and C++

    @property
    def sides(self) -> tuple[Code, Code]:
        return Code(self.flawed, self.language), Code(self.fixed, self.language)


def function_of(pair: FixPair) -> str:
    """Returns the name of the flawed function, from its text if the table gives none."""
    return pair.name or _name_in(pair.sides[0])


def names_of(pair: FixPair) -> set[str]:
    """Returns the function's name before and after the fix. A table may qualify it more fully than its text does."""
    name, before, after = function_of(pair), *map(_name_in, pair.sides)
    return {name} if before == after else {name, after, name.removesuffix(before) + after}


def _name_in(code: Code) -> str:
    """In C, it parses the body only if the text up to the first brace gives no name."""
    if code.language:
        return outline_of(code).name
    return next((name for text in (code[: code.find("{") + 1], code) for name, _, _ in function_spans(text)), "")
