"""Preprocessor lines are taken out of a function, so that the rest reads as plain code."""

import re
from dataclasses import dataclass

from fedvul.analysis.languages.c.lexer import token_spans

DIRECTIVE = re.compile(r"""\#[ \t]*(\w*)((?:\\\n|//[^\n]*|/\*.*?(?:\*/|\Z)|"[^"\n]*"|[^\n])*+)""", re.DOTALL)
NEVER = re.compile(r"\s*0\s*(?:$|/[/*])")
_NESTING = {"{": 1, "(": 1, "}": -1, ")": -1}


@dataclass
class _Conditional:
    depth: int  # of brackets, at its `#if`
    was_live: bool


def without_directives(text: str) -> str:
    """Removes the directives and `#if 0` branches, and keeps the line numbers.

    The branches of an `#if` follow one another, until one opens or closes a bracket: the rest would do so again.
    """
    if "#" not in text:
        return text
    pieces: list[str] = []
    conditionals: list[_Conditional] = []
    live, depth, resume = True, 0, 0
    for token, offset in token_spans(text):
        if offset < resume:
            continue
        if token != "#" or not (directive := DIRECTIVE.match(text, offset)):
            depth += _NESTING.get(token, 0) if live else 0
            continue
        pieces += [text[resume:offset] if live else "\n" * text.count("\n", resume, offset)]
        pieces += ["\n" * directive[0].count("\n")]
        resume = directive.end()
        name, condition = directive.groups()
        if name.startswith("if"):
            conditionals.append(_Conditional(depth, live))
        elif conditionals and name == "endif":
            live = conditionals.pop().was_live
        elif conditionals and name.startswith("el"):
            live = conditionals[-1].was_live and conditionals[-1].depth == depth
        if name in ("if", "elif") and NEVER.match(condition):
            live = False
    return "".join(pieces) + (text[resume:] if live else "")
