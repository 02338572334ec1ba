"""Some code reaches no statement of the form, though it is in a function or defines one. It counts as uncovered."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, zip_longest

from fedvul.analysis.form import MAX_STATEMENTS, MAX_TOKENS
from fedvul.analysis.languages.c.directives import live_directives, without_directives
from fedvul.analysis.languages.c.functions import function_spans
from fedvul.analysis.languages.c.lexer import token_texts
from fedvul.analysis.languages.c.statements import outline
from fedvul.analysis.names import is_word

_LATER_BRANCH = re.compile(r"#[ \t]*el")
_MACRO_HEAD = re.compile(r"\s*+\w*+(?:\([^()]*+\))?")


def unlowered_lines(text: str, functions: Sequence[tuple[str, int, int]]) -> Iterator[range]:
    """Yields the lines, from 1, of macros that define functions, and of what the outline of a function leaves out."""
    line, counted = 1, 0
    for macro in filter(_defines_function, live_directives(text)):
        line, counted = line + text.count("\n", counted, macro.start()), macro.start()
        yield range(line, line + macro[0].count("\n") + 1)
    line, counted = 1, 0
    for _, start, end in sorted(functions, key=lambda function: function[1]):
        line, counted = line + text.count("\n", counted, start), start
        yield from _dropped_branches(text[start:end], line)
        yield from _past_the_limits(text[start:end], line)


def merged(ranges: Iterable[range]) -> list[range]:
    """Sorts runs of lines, and joins those that overlap."""
    found: list[range] = []
    for lines in sorted(ranges, key=lambda lines: lines.start):
        if found and lines.start < found[-1].stop:
            found[-1] = range(found[-1].start, max(found[-1].stop, lines.stop))
        else:
            found.append(lines)
    return found


def _defines_function(directive: re.Match[str]) -> bool:
    if directive[1] != "define" or "}" not in directive[2]:
        return False
    body = _MACRO_HEAD.sub("", directive[2].replace("\\\n", " "), count=1).replace("#", "")
    return any(body[end - 1] == "}" for _, _, end in function_spans(body))


def _dropped_branches(code: str, first_line: int) -> Iterator[range]:
    """Finds the branches after one that opens or closes a bracket, unless they too hold only brackets."""
    if not _LATER_BRANCH.search(code):
        return
    kept, whole = (without_directives(code, every_branch).split("\n") for every_branch in (False, True))
    lines = enumerate(zip_longest(kept, whole, fillvalue=""), first_line)
    for is_dropped, run in groupby(lines, lambda line: not line[1][0].strip()):
        filled = {number: text for number, (_, text) in run if text.strip()}
        if is_dropped and any(map(is_word, token_texts("\n".join(filled.values())))):
            yield range(min(filled), max(filled) + 1)


def _may_be_cut(code: str) -> bool:
    """A statement takes at least two characters and, unless it is the function itself, one token."""
    if len(code) < min(MAX_TOKENS, 2 * MAX_STATEMENTS):
        return False
    return len(token_texts(without_directives(code))) >= min(MAX_TOKENS, MAX_STATEMENTS - 1)


def _past_the_limits(code: str, first_line: int) -> Iterator[range]:
    if _may_be_cut(code) and (read := outline(code, first_line)).cut:
        reached = max((statement.span[-1] + 1 for statement in read.statements if statement.span), default=0)
        yield range(read.lines[min(reached, len(read.lines) - 1)], first_line + code.count("\n") + 1)
