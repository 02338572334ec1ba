"""A function's head is cut into its name, its parameters and its marks, which are its decorators and modifiers."""

from typing import NamedTuple

from fedvul.analysis.form import Form
from fedvul.analysis.language import Language

#: These say only where a function stands, or in which style it is written.
_UNSAID = frozenset(("export", "default", "function", "=>", ":", ";"))


class Head(NamedTuple):
    """Each part is given by the positions of its tokens."""

    name: str
    parameters: range
    marks: list[list[int]]  # each decorator, and then all the modifiers
    end: int  # 0 if the code is not one function


def head_of(form: Form, language: Language) -> Head:
    tokens = form.outline.tokens[: len(form.outline.statements[0].positions)]
    own = form.terms()[0]
    first = own[0].start if own else len(tokens)
    decorators: list[list[int]] = []
    rest: list[int] = []
    lists: list[range] = []
    at = 0
    while at < len(tokens):
        end = _decorator_end(tokens, at) if tokens[at] == "@" else _group_end(tokens, at)
        if tokens[at] == "@":
            decorators.append(list(range(at, end)))
        else:
            rest += range(at, end)
            lists += [range(at, end)] if tokens[at] == "(" else []
        at = end
    whole = next((one for one in lists if first in one or (not own and len(one) == 2)), None)
    parameters = whole[1:-1] if whole else range(first, own[-1].end if own else first)
    whole = whole or parameters
    before = [at for at in rest if at < whole.start]
    if before and tokens[before[-1]] == ">":  # Type parameters follow the name.
        before = before[: next((count for count, at in enumerate(before) if tokens[at] == "<"), 0)]
    name = [at for at in before[-1:] if language.is_name(tokens[at])]
    modifiers = [at for at in rest if at not in whole and at not in name and tokens[at] not in _UNSAID]
    return Head("".join(tokens[at] for at in name), parameters, [*decorators, modifiers], len(tokens))


def _decorator_end(tokens: list[str], start: int) -> int:
    end = start + 2
    while end < len(tokens) and tokens[end] in (".", "("):
        end = end + 2 if tokens[end] == "." else _group_end(tokens, end)
    return min(end, len(tokens))


def _group_end(tokens: list[str], start: int) -> int:
    """Returns the position after a token, or after the bracket that closes it."""
    depth = 0
    for at in range(start, len(tokens)):
        if (depth := depth + (tokens[at] == "(") - (tokens[at] == ")")) <= 0:
            return at + 1
    return len(tokens)
