"""A region is a unit of a C or C++ file outside any function: a macro, a type, a table or a global.

Only braces, semicolons and directives are visited. The text of a function or of a body is never cut into tokens.
"""

import re
from collections.abc import Iterator, Sequence

from fedvul.analysis.languages.c.declarations import declared_name, opened_scope, type_name
from fedvul.analysis.languages.c.directives import (
    COMMENT,
    DIRECTIVE,
    LITERAL,
    Conditional,
    is_live_after,
    without_directives,
)
from fedvul.analysis.languages.c.lexer import token_texts

#: A name has at most so many namespaces, which keeps the time linear.
_MAX_SCOPES = 64

_NEXT_MARK = re.compile(
    rf"""(?: [^{{}};\#"'/]++ | {COMMENT} | {LITERAL} | ['/] )*+ (?P<mark>[{{}};\#])""", re.VERBOSE | re.DOTALL
)
#: A macro that stands apart on its line, such as `G_BEGIN_DECLS`, needs no semicolon and starts no declaration.
_PADDING = re.compile(
    rf"(?: [\s\ufeff]++ | {COMMENT} | [A-Z_][A-Z\d_]*+(?:\([^()]*+\))?[ \t]*+\n(?=[ \t]*+[\n\#/]) )*+",
    re.VERBOSE | re.DOTALL,
)
_NAME = re.compile(r"(?:\s|\\\n)*+([\w$]+)")

Span = tuple[str, int, int]


def region_spans(text: str, functions: Sequence[Span]) -> list[Span]:
    """Returns the name, start and end of each region, in order, given the result of `function_spans(text)`.

    No region overlaps a function, so a class with methods gives one region for each run of members between them.
    A macro that is defined inside a type or a table is a region, and also lies within that one.
    """
    scanner, position = _Scanner(text), 0
    for _, start, end in functions:
        if start >= position:  # Two heads in the branches of an `#if` share one body.
            scanner.scan(position, start)
        position = max(position, end)
        scanner.pass_function(position)
    scanner.scan(position, len(text))
    return sorted(scanner.regions, key=lambda region: region[1])


class _Scanner:
    def __init__(self, text: str) -> None:
        self.regions: list[Span] = []
        self._text = text
        self._scopes: list[str] = []
        self._conditionals: list[Conditional] = []
        self._live = True
        self._begin(0)

    def _begin(self, start: int) -> None:
        self._start = self._member_end = start  # of the declaration, or of the run of members
        self._unread = start  # the first offset outside braces that is not in `_outside`
        self._outside: list[str] = []  # the declaration's tokens, with `{}` for each body
        self._body = 0  # where the first body starts
        self._depth = 0
        self._class: str | None = None  # the name of the type, once it is known to hold a function

    def scan(self, position: int, end: int) -> None:
        """Reads the text between two functions."""
        while match := _NEXT_MARK.match(self._text, position, end):
            mark, position = match["mark"], match.end()
            if mark == "#" and (directive := DIRECTIVE.match(self._text, position - 1, end)):
                position = directive.end()
                self._follow(directive)
            elif not self._live:
                continue
            elif mark == "{":
                self._open(position)
            elif mark == "}":
                self._close(position)
            elif self._depth:
                self._member_end = position
            else:
                self._finish(position)

    def pass_function(self, end: int) -> None:
        """Goes on after a function, and ends the run of members that it interrupts."""
        self._live = True
        if self._depth and self._class is None:
            self._class = type_name(self._outside)
        if self._depth and self._class is not None:
            self._add_members(self._member_end)
            self._start = self._member_end = end
        else:  # Any other brace around a function was opened by a macro that stands for a namespace.
            self._scopes += [""] * self._depth
            self._begin(end)

    def _follow(self, directive: re.Match[str]) -> None:
        """Reads every branch of an `#if`, until one opens or closes a brace: the rest would do so again."""
        word, rest = directive.groups()
        nesting, was_live = len(self._scopes) + self._depth, self._live
        if word == "define" and self._live and (name := _NAME.match(rest)):
            self.regions.append((name[1], directive.start(), directive.start() + len(directive[0].rstrip())))
        self._live = is_live_after(directive, self._conditionals, nesting, was_live)
        if not self._depth:
            self._read(directive.start() if was_live else self._unread)
            self._unread = directive.end()
            if not self._outside or (word in ("define", "include") and not {"=", "{}"} & set(self._outside[-2:])):
                self._begin(directive.end())

    def _open(self, end: int) -> None:
        if not self._depth:
            self._read(end - 1)
            if not self._body and (scope := opened_scope(self._outside)) is not None:
                self._scopes.append(scope)
                self._begin(end)
                return
            self._outside.append("{}")
            self._body = self._body or end
        self._depth += 1

    def _close(self, end: int) -> None:
        if self._depth:
            self._depth -= 1
            self._unread = end
        else:
            del self._scopes[-1:]
            self._begin(end)

    def _finish(self, end: int) -> None:
        self._read(end - 1)
        if self._class is not None:
            self._add_members(end)
        elif name := declared_name(self._outside):
            self._add(name, end)
        elif self._body and type_name(self._outside) == "":  # An enum with no name goes by its first member.
            first = _NAME.match(self._text, self._after_padding(self._body, end), end)
            self._add(first[1] if first else "enum", end)
        self._begin(end)

    def _read(self, end: int) -> None:
        start = self._unread if self._outside else self._after_padding(self._unread, end + 1)
        if start < end:
            self._outside += token_texts(self._text[start:end])

    def _add_members(self, end: int) -> None:
        tokens = token_texts(without_directives(self._text[self._start : end]))
        if any(map(declared_name, _members(tokens))):
            self._add(self._class or "struct", end)

    def _add(self, name: str, end: int) -> None:
        qualified = "::".join(filter(None, (*self._scopes[:_MAX_SCOPES], name)))
        self.regions.append((qualified, self._after_padding(self._start, end), end))

    def _after_padding(self, start: int, end: int) -> int:
        padding = _PADDING.match(self._text, start, end)
        return padding.end() if padding else start


def _members(tokens: list[str]) -> Iterator[list[str]]:
    """Cuts a class's tokens at each semicolon, and leaves out the heads of the bodies among them."""
    member: list[str] = []
    for token in tokens:
        if token == ";":
            yield member
        if token in (";", "{", "}"):
            member = []
        else:
            member.append(token)
