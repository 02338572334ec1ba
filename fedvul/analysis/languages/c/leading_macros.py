"""A macro that needs no semicolon, such as `DEFINE_LIST(item)`, is no part of the function that follows it.

A macro that gives the function its type or an attribute looks much the same, and is part of it.
"""

import re
from collections.abc import Callable, Container, Sequence

from fedvul.analysis.languages.c.heads import outline
from fedvul.analysis.languages.c.vocabulary import BASIC_TYPES, is_macro, is_name
from fedvul.analysis.names import is_word

#: Only so many macros before the function are looked at, which keeps the time linear.
_MAX_MACROS = 8

_ATTRIBUTE = re.compile(
    r"^__|attr|deprecat|printf|format|null|sanitiz|inline|align|section|target|bounds|visib|avail|requires|lock"
    r"|acquire|release|suppress|warn|annot|template|^_[A-Z].*_$",
    re.IGNORECASE,
)
_AFTER_NAME = frozenset((":", "->", "noexcept", "throw", "requires", "try", "override", "final", "__attribute__"))
_DELIMITER = re.compile(r"(?:\w*_)?(?:BEGIN|END)(?:_\w*)?|Q_OBJECT|Q_GADGET")


def head_start(head: Sequence[str], starts_line: Callable[[int], bool], complete: Container[str], scope: str) -> int:
    """Returns the index of the first token after such macros.

    The macros in `complete` are known to end a declaration, and `scope` names the class around the head, if any.
    """
    start = _after_stray_bracket(head)
    macros = _leading_calls(head, start)
    names = [head[macro.start] for macro in macros]
    for index, macro in reversed(list(enumerate(macros))):
        name = names[index]
        if name == scope:
            continue
        if name in complete:
            return macro.stop
        if not starts_line(macro.stop):
            continue
        if _DELIMITER.fullmatch(name):
            return macro.stop
        if _ATTRIBUTE.search(name) or not any(map(is_name, head[macro.start + 1 : macro.stop])):
            continue
        if name in names[index - 1 : index] or _is_whole(head[macro.stop :], scope, is_macro(name)):
            return macro.stop
    return start


def _after_stray_bracket(head: Sequence[str]) -> int:
    """Passes what is left of a macro whose arguments held a semicolon."""
    start = depth = 0
    for index, token in enumerate(head[:-1]):
        depth += (token == "(") - (token == ")")
        if depth < 0:
            start, depth = index + 1, 0
    return start if start and is_word(head[start]) else 0


def _leading_calls(head: Sequence[str], start: int) -> list[range]:
    """Lists the macros, with their arguments, that the head starts with and that something follows."""
    macros = []
    while start + 1 < len(head) and is_name(head[start]):
        end, depth = start + 1, 0
        while end < len(head) and (depth or head[end] == "("):
            depth += (head[end] == "(") - (head[end] == ")")
            end += 1
        if end == len(head) or (end == start + 1 and not is_macro(head[start])):
            break
        macros.append(range(start, end))
        start = end
    # The function's own parameters must still be to come.
    last = max((index for index, token in enumerate(head) if token == "("), default=0)
    return [macro for macro in macros if macro.stop < last][-_MAX_MACROS:]


def _is_whole(head: Sequence[str], scope: str, after_capitals: bool) -> bool:
    """Says whether these tokens are a whole head, with a type of its own or as a constructor or a macro."""
    items = [item for item in outline(head) if item != "<>"]
    if "()" not in items or not (is_word(items[0]) or items[0] == "~"):
        return False
    *before, name = items[: items.index("()")]
    if not _AFTER_NAME.isdisjoint([*before, name]) or (is_macro(name) and not after_capitals):
        return False  # What seemed to be a macro was the function's name.
    if not before:
        return name == scope or (is_macro(name) and len(items) == 2 and BASIC_TYPES.isdisjoint(head))
    if "~" in before or before[-2:] == [name, "::"]:
        return True
    while before[-1:] == ["::"]:
        del before[-2:]
    return not all(is_macro(item) or item in ("const", "*", "&") for item in before)
