"""Preprocessor lines are taken out of a function, so that the rest reads as plain code."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from fedvul.analysis.languages.c.lexer import token_spans

DIRECTIVE = re.compile(r"""\#[ \t]*(\w*)((?:\\\n|//[^\n]*|/\*.*?(?:\*/|\Z)|"[^"\n]*"|[^\n])*+)""", re.DOTALL)
NEVER = re.compile(r"\s*0\s*(?:$|/[/*])")
#: These two are parts of verbose patterns. Each form starts with a plain character, which a search can skip to.
COMMENT = r"//(?:\\\n|[^\n])*+ | /\*.*?(?:\*/|\Z)"
LITERAL = r""""(?<=R")(?P<fence>[^\s()\\"]{0,16})\(.*?(?:\)(?P=fence)"|\Z) | "(?:\\.|[^"\\\n])*+"?
    | '(?<![\da-fA-F]')(?:\\[^\n]|[^'\\\n]){1,12}' """
_NOT_CODE = re.compile(rf"{COMMENT} | {LITERAL} | \#", re.VERBOSE | re.DOTALL)
_NESTING = {"{": 1, "(": 1, "}": -1, ")": -1}


@dataclass
class Conditional:
    depth: int  # of brackets, at its `#if`
    was_live: bool


def without_directives(text: str, every_branch: bool = False) -> str:
    """Removes the directives and `#if 0` branches, and keeps the line numbers.

    The branches of an `#if` follow one another, until one opens or closes a bracket: the rest would do so again.
    With `every_branch`, the rest are kept too.
    """
    if "#" not in text:
        return text
    pieces: list[str] = []
    conditionals: list[Conditional] = []
    live, depth, resume, last = True, 0, 0, text.rindex("#")
    for token, offset in token_spans(text):
        if offset > last:
            break
        if offset < resume:
            continue
        if token != "#" or not (directive := DIRECTIVE.match(text, offset)):
            depth += _NESTING.get(token, 0) if live and not every_branch else 0
            continue
        pieces += [text[resume:offset] if live else "\n" * text.count("\n", resume, offset)]
        pieces += ["\n" * directive[0].count("\n")]
        resume = directive.end()
        live = is_live_after(directive, conditionals, depth, live)
    return "".join(pieces) + (text[resume:] if live else "")


def bare_code(text: str) -> str:
    """Does as `without_directives` without cutting tokens, and also drops comments and what literals hold."""
    pieces: list[str] = []
    conditionals: list[Conditional] = []
    live, depth, position = True, 0, 0
    while match := _NOT_CODE.search(text, position):
        directive = DIRECTIVE.match(text, match.start())
        end = (directive or match).end()
        if live:
            code = text[position : match.start()]
            depth += code.count("{") + code.count("(") - code.count("}") - code.count(")")
            pieces += [code, '""' if match[0][0] in "\"'" else " "]
        pieces.append("\n" * text.count("\n", match.start() if live else position, end))
        if directive:
            if not conditionals and directive[1].startswith("el"):  # The text starts inside an `#if`.
                conditionals.append(Conditional(depth, live))
            live = is_live_after(directive, conditionals, depth, live)
        position = end
    return "".join(pieces) + (text[position:] if live else "")


def live_directives(text: str) -> Iterator[re.Match[str]]:
    """Yields the directives that are in no comment and under no `#if 0`."""
    conditionals: list[Conditional] = []
    live, position = True, 0
    while match := _NOT_CODE.search(text, position):
        directive = DIRECTIVE.match(text, match.start())
        position = (directive or match).end()
        if directive:
            yield from [directive] if live else []
            live = is_live_after(directive, conditionals, 0, live)


def is_live_after(directive: re.Match[str], conditionals: list[Conditional], depth: int, live: bool) -> bool:
    """Says whether the code after a directive is read, and keeps `conditionals` as the list of open ones."""
    name, condition = directive.groups()
    if name.startswith("if"):
        conditionals.append(Conditional(depth, live))
    elif conditionals and name == "endif":
        live = conditionals.pop().was_live
    elif conditionals and name.startswith("el"):
        live = conditionals[-1].was_live and conditionals[-1].depth == depth
    return live and not (name in ("if", "elif") and NEVER.match(condition))
