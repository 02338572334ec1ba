"""A function is outlined as nested statements by keywords and brackets alone, in one pass and with no recursion.

Any text has such an outline. What a statement says is left to the parser, so a macro that it cannot read spoils one
statement and not the function.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from fedvul.analysis.form import MAX_STATEMENTS, MAX_TOKENS, Outline, Statement
from fedvul.analysis.languages.c import heads
from fedvul.analysis.languages.c.directives import without_directives
from fedvul.analysis.languages.c.lexer import OPENERS, texts_and_lines
from fedvul.analysis.languages.c.vocabulary import is_macro, is_name
from fedvul.analysis.names import is_word
from fedvul.analysis.sources import source_text

_HEADED = frozenset(("if", "while", "for", "switch", "catch"))
_JUMPS = {"return": "return", "co_return": "return"} | {word: word for word in ("break", "continue", "goto", "throw")}
_STARTERS = heads.CONTROL | {"break", "continue", "goto", "try"}
_TAGS = frozenset(("struct", "union", "enum", "class"))
_FOREACH = re.compile(r"for_?each", re.IGNORECASE)


def outline(code: str | bytes, first_line: int = 1) -> Outline:
    tokens, lines = texts_and_lines(without_directives(source_text(code)), first_line)
    reader = _Reader(tokens[:MAX_TOKENS])
    reader.read()
    is_cut = reader.at < len(tokens)
    return Outline(reader.tokens, lines[:MAX_TOKENS], reader.statements, reader.scope_ends, reader.repaired, is_cut)


@dataclass(slots=True)
class _Slot:
    """A slot waits for one statement or, if `braced`, for any number and then a `}`."""

    owner: int
    into: list[int]
    scope: int
    braced: bool = False


class _Reader:
    def __init__(self, tokens: list[str]) -> None:
        self.tokens = tokens
        self._closers = _matched_brackets(tokens)
        self.at = self._head_end()
        self.repaired = not self.at
        self.statements = [Statement("function", range(self.at), range(self.at), -1, 0)]
        self.scope_ends = [MAX_STATEMENTS * 2]
        self._open = [_Slot(0, self.statements[0].body, 0, braced=True)]

    def read(self) -> None:
        while self.at < len(self.tokens) and len(self.statements) < MAX_STATEMENTS:
            token = self.tokens[self.at]
            self.repaired |= len(self._open) == 1 and len(self.statements) > 1  # code after the last brace
            if token == "{":
                self.at += 1
                self._wait(self._open[-1].owner, self._open[-1].into, braced=True)
            elif token == "}":
                self._close_block()
            elif token in (";", "else"):
                self.at += 1
                self.repaired |= token == "else"
                self._finish()
            elif token in _HEADED and self._token(self.at + 1) in ("(", "constexpr"):
                self._add_headed(token)
            elif token == "try" and self.at == len(self.statements[0].span):
                self._add_compound(token, self.at + heads.try_length(self.tokens[self.at :]))
            elif token in ("do", "try"):
                self._add_compound(token, self.at + 1)
            elif token == "case" or (self._token(self.at + 1) == ":" and is_word(token)):
                self._add(token if token in ("case", "default") else "label", self._label_end())
            else:
                self._add_simple(token)
        self.repaired |= len(self._open) > 1
        self.statements.append(Statement("exit", (), range(0), 0, 0))

    def _token(self, position: int) -> str:
        return self.tokens[position] if position < len(self.tokens) else ""

    def _head_end(self) -> int:
        """Returns where the body starts, or 0 if there is no head."""
        for position, token in enumerate(self.tokens[: heads.MAX_HEAD]):
            if token in ("{", "try"):
                items = heads.outline(self.tokens[:position])
                declares = ";" not in items or heads.OLD_STYLE.match(" ".join(self.tokens[:position]))
                if not declares or "=" in items or heads.CONTROL.intersection(items):
                    break
                if not heads.continues(items):
                    return position
        return 0

    def _add(self, kind: str, end: int, positions: Sequence[int] | None = None) -> int:
        """Adds the statement that runs from here to `end`, and moves past it."""
        slot, span = self._open[-1], range(self.at, end)
        slot.into.append(len(self.statements))
        self.statements.append(Statement(kind, positions or span, span, slot.owner, slot.scope))
        self.at = end
        return slot.into[-1]

    def _add_compound(self, kind: str, end: int) -> None:
        index = self._add(kind, end)
        self._wait(index, self.statements[index].body)
        self.statements[index].scope = self._open[-1].scope  # what its head declares ends with it

    def _add_headed(self, keyword: str) -> None:
        start, bracket = self.at, self.at + 1 + (self.tokens[self.at + 1] != "(")
        if bracket not in self._closers:
            self.repaired = True
            return self._add_compound(keyword, self._stop(bracket, ("{", ";", "}")))
        last = self._closers[bracket]
        first_stop = self._stop(bracket + 1, (";",), last)
        second_stop = self._stop(first_stop + 1, (";",), last)
        if keyword != "for" or second_stop >= last:
            return self._add_compound("foreach" if keyword == "for" else keyword, last + 1)

        self._wait(self._open[-1].owner, self._open[-1].into)  # the scope of the first clause
        if first_stop > bracket + 1:
            self._add("simple", last + 1, range(bracket + 1, first_stop + 1))
            self.at = start
        index = self._add("for", last + 1, [start, bracket, *range(first_stop, second_stop + 1), last])
        loop = self.statements[index]
        if second_stop + 1 < last:
            loop.tail.append(index + 1)
            self.statements.append(Statement("simple", range(second_stop + 1, last), loop.span, index, loop.scope))
        self._wait(index, loop.body)

    def _add_simple(self, first: str) -> None:
        end = self._closers.get(self.at + 1, -1) + 1 if is_name(first) and self._token(self.at + 1) == "(" else 0
        following = self._token(end) if end else ""
        if following == "{" or (is_word(following) and _FOREACH.search(first)):
            return self._add_compound("foreach", end)
        if not (is_word(following) and is_macro(first)):  # such a macro needs no semicolon
            end = self._simple_end(first)
        self.repaired |= self._token(end) != ";"
        self._add(_JUMPS.get(first, "simple"), end + (self._token(end) == ";"))
        self._finish()

    def _simple_end(self, first: str) -> int:
        """Finds the semicolon or, without one, the start of what must be another statement."""
        position, is_value = self.at, first in _JUMPS or first in _TAGS
        while (token := self._token(position)) not in (";", "}", ""):
            if token == "{":
                opens_block = not is_value and (position == self.at + 1 or self.tokens[position - 1] == ")")
                if opens_block or position not in self._closers:
                    break
            elif position > self.at and token in _STARTERS:
                break
            is_value |= token in ("=", "[")
            position = self._closers.get(position, position) + 1
        return position

    def _label_end(self) -> int:
        end = self._stop(self.at + 1, (":", ";", "{", "}"))
        return end + (self._token(end) == ":")

    def _stop(self, position: int, stops: tuple[str, ...], limit: int | None = None) -> int:
        """Finds the next of `stops` outside brackets, up to the limit."""
        limit = len(self.tokens) if limit is None else limit
        while position < limit and self.tokens[position] not in stops:
            position = self._closers.get(position, position) + 1
        return min(position, limit)

    def _wait(self, owner: int, into: list[int], braced: bool = False) -> None:
        self._open.append(_Slot(owner, into, len(self.scope_ends), braced))
        self.scope_ends.append(self.scope_ends[0])

    def _leave(self) -> _Slot:
        slot = self._open.pop()
        self.scope_ends[slot.scope] = len(self.statements)
        return slot

    def _close_block(self) -> None:
        self.at += 1
        self.repaired |= len(self._open) == 1 or not self._open[-1].braced
        while not self._open[-1].braced:
            self._leave()
        if len(self._open) > 1:
            self._leave()
            self._finish()

    def _finish(self) -> None:
        """Ends a statement, and every enclosing one that was waiting only for it."""
        while not (slot := self._open[-1]).braced:
            owner, following = self.statements[slot.owner], self._token(self.at)
            in_body = slot.into is owner.body and slot.scope == owner.scope
            if owner.kind == "if" and in_body and following == "else":
                self.at += 1
                slot.into = owner.tail
                return
            if owner.kind == "try" and slot.scope == owner.scope and following == "catch":
                slot.into = owner.tail
                return
            if owner.kind == "do" and in_body and following == "while" and self.at + 1 in self._closers:
                slot.into = owner.tail
                self._add("do_while", self._closers[self.at + 1] + 1)
                self.at += self._token(self.at) == ";"
            self._leave()


def _matched_brackets(tokens: list[str]) -> dict[int, int]:
    """Finds where each bracket closes. A brace closes over any other bracket that was left open."""
    closers: dict[int, int] = {}
    opened: list[int] = []
    for position, token in enumerate(tokens):
        if token in {"(", "[", "{"}:
            opened.append(position)
        elif token in OPENERS:
            while token == "}" and opened and tokens[opened[-1]] != "{":
                opened.pop()
            if opened and tokens[opened[-1]] == OPENERS[token]:
                closers[opened.pop()] = position
    return closers
