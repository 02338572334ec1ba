"""A check is known by its subjects, which are the names that it tests. So it is recognised in other words."""

import re
from collections.abc import Iterable
from itertools import groupby, pairwise

from fedvul.analysis.languages.c.vocabulary import is_name
from fedvul.data.fixes.outlines import key_of

#: A check that sets a bound has this among its subjects, so that `n == 0` does not pass for `n > limit`.
BOUND = key_of(["sets a bound"])

_BRANCHES = frozenset(("if", "for", "while", "switch"))
_BOUNDING = re.compile(r"[<>]=?|(\w*_|ff)?(min|max|clamp|clip)(_t)?", re.IGNORECASE)


def is_branch(statement: list[str]) -> bool:
    return bool(statement) and statement[0] in _BRANCHES


def conditions_of(statements: Iterable[list[str]]) -> set[frozenset[str]]:
    """Splits the tests among these statements at `&&` and `||`, and gives each part's tokens. `a->b` counts as `b`."""
    conditions: set[frozenset[str]] = set()
    for words in filter(_is_test, statements):
        kept = [_plain(word, after) for word, after in pairwise(words) if after not in ("->", ".")]
        parts = (part for is_joint, part in groupby(kept, ("&&", "||").__contains__) if not is_joint)
        conditions.update(frozenset(part).difference(_BRANCHES, "(){};") for part in parts)
    return conditions


def subjects_of(conditions: Iterable[frozenset[str]]) -> set[int]:
    words = {word for condition in conditions for word in condition}
    return {BOUND if word == "<" else key_of([word]) for word in words if word == "<" or is_name(word)}


def _is_test(words: list[str]) -> bool:
    """A test need not be a branch. It may be a macro's argument, or take a minimum."""
    return is_branch(words) or any(_plain(*both) in ("<", "==", "!=", "?") for both in pairwise(words))


def _plain(word: str, after: str) -> str:
    return "<" if (after == "(" or word[0] in "<>") and _BOUNDING.fullmatch(word) else word
