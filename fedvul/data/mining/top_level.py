"""A fix changes the code outside functions mostly to serve them, and such a change repairs nothing by itself."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import groupby

from fedvul.analysis.form import TOP_LEVEL
from fedvul.analysis.names import is_word
from fedvul.data.mining.changes import Comparison, Definition
from fedvul.data.mining.spelling import plain_tokens

#: A fix often raises the release's number too. A limit such as `MIN_TLS_VERSION` is no such number.
RELEASE_NUMBER = re.compile(
    r"(?!(?:.*_)?(?:min|max|default)_)(?:.*_)?(?:(?:ver|version)_(?:major|minor|micro|patch|num|number|str|string)"
    r"|(?:major|minor|micro|patch)_version|version|vernum|patchlevel|release_date)",
    re.IGNORECASE,
)
_IMPORTS = frozenset(("import", "require"))


def is_import(words: Sequence[str]) -> bool:
    return not _IMPORTS.isdisjoint(words)


def without_functions(text: str, functions: Iterable[tuple[int, int]]) -> str:
    """Empties each function's lines, given by the first and the last. It serves where the top level runs no code."""
    taken = {number for first, last in functions for number in range(first, last + 1)}
    return "\n".join("" if number in taken else line for number, line in enumerate(text.split("\n"), 1)).rstrip()


def replaces_import(old: Definition, new: Definition) -> bool:
    """Says whether one import gives way to another. Imports that are only added, dropped or sorted repair nothing."""
    before, after = ({word for words in _statements(one) if is_import(words) for word in words} for one in (old, new))
    return any(map(_is_named, before - after)) and any(map(_is_named, after - before))


def _is_named(word: str) -> bool:
    return is_word(word) or word[-1] == '"'


def without_support(comparison: Comparison) -> Comparison:
    """Drops the top levels that only raise a release's number or, beside a changed function, only gain what it uses."""
    has_functions = any(old.function.name != TOP_LEVEL for old, _ in comparison.changed)
    changed = [
        (old, new)
        for old, new in comparison.changed
        if old.function.name != TOP_LEVEL or not _only_supports(old, new, has_functions)
    ]
    return Comparison(changed, comparison.untouched)


def _only_supports(old: Definition, new: Definition, has_functions: bool) -> bool:
    before, after = _statements(old), _statements(new)
    known = {word for words in before for word in words}
    differing = (before - after) + (after - before)
    return bool(differing) and all(
        RELEASE_NUMBER.fullmatch((name := _assigned(words)).strip("_"))
        or (has_functions and (is_import(words) or (name and name not in known)))
        for words in differing
    )


def _statements(definition: Definition) -> Counter[tuple[str, ...]]:
    runs = groupby((word for word in plain_tokens(definition.function.code) if word not in ("{", "}")), ";".__eq__)
    return Counter(tuple(words) for is_end, words in runs if not is_end)


def _assigned(words: tuple[str, ...]) -> str:
    """Returns the variable that a statement sets, if it is no member of anything but the module's exports."""
    target = words[: words.index("=")] if "=" in words else ()
    is_plain = target and is_word(target[-1]) and "(" not in target and ("." not in target or "exports" in target)
    return target[-1] if is_plain else ""
