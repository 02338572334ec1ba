"""Names look alike in every language."""

import re
from fnmatch import translate
from functools import cache

#: These names stand for the object that a method is called on.
RECEIVERS = ("self", "this", "cls")

_WORD = re.compile(r"[^\W\d]|\$(?!\{)")
_QUALIFIER = re.compile(r".*(?:::|\.)")


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


def is_word(token: str) -> bool:
    return bool(_WORD.match(token)) and token[-1] not in "\"'"


def unqualified(name: str) -> str:
    """Returns `read` for `net::Socket::read` and for `Socket.read`."""
    qualifier = _QUALIFIER.match(name)
    return name[qualifier.end() :] if qualifier else name


def matches(name: str, patterns: tuple[str, ...]) -> bool:
    """Says whether `name` fits one of these shell patterns, in any letter case."""
    return bool(patterns and _compiled(patterns).match(name))


@cache
def _compiled(patterns: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile("|".join(map(translate, patterns)), re.IGNORECASE)
