"""The functions of a C or C++ file are found without a preprocessor, in one pass and with no recursion.

Braces delimit a function, and only its head is parsed. A parser that is given the whole file loses its place at
macros and `#if` inside bodies, and then loses the functions that follow.
"""

import re
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from fedvul.analysis.languages.c import heads
from fedvul.analysis.languages.c.directives import DIRECTIVE, NEVER
from fedvul.analysis.languages.c.leading_macros import head_start
from fedvul.analysis.languages.c.lexer import after_plain_statements, token_spans
from fedvul.analysis.languages.c.vocabulary import is_macro
from fedvul.analysis.names import is_word

#: These limits keep the time linear. Real scopes are far shallower.
_MAX_SCOPES = 64
_MAX_INDENT = 200

_BLANK_LINE = re.compile(r"\n[ \t]*\n")
_ACCESS = frozenset(("public", "protected", "private", "signals", "slots", "Q_SIGNALS", "Q_SLOTS"))
#: This matches the start of a call, an assignment or a label.
_STATEMENT = re.compile(r"[*(]{0,8}+[a-z_]\w*+\s*+(?:\([^{};]{0,500}+;|[-+*/|&]?=|->|\+\+|--|[.\[]|:(?!:))")
_COMPLETE_MACRO = re.compile(r"[ \t]*+(\w++).*[;}]\s*+\Z", re.DOTALL)

Span = tuple[str, int]  # a token and its offset


def function_spans(text: str) -> list[tuple[str, int, int]]:
    """Returns the name, start and end of each function in a text from `source_text`."""
    return [(name, start, end) for (start, name), end in sorted(_Scanner(text).scan().items())]


class _Block(NamedTuple):
    """A block is a function's body, an initialiser or an argument. Nothing that it declares matters."""

    function: str | None
    start: int
    indent: int
    interrupts: tuple[Span, ...] = ()  # the head that goes on after the block


@dataclass
class _State:
    """The scanner's state is copied, so that every branch of an `#if` can start from the same one."""

    head: list[Span] = field(default_factory=list)
    old_style_head: tuple[Span, ...] = ()  # `f(a, b)`, while the declarations of a and b go by
    scopes: tuple[str, ...] = ()
    block: _Block | None = None
    depth: int = 0  # of braces, within the block
    dead: bool = False
    #: Braces that the function has open only by `#if` branches that may be off. It is negative for closed ones.
    doubt: int = 0
    closed: tuple[_Block, int] | None = None  # the function that the last token ended, and its depth if it goes on

    @property
    def level(self) -> int:
        return self.depth + 1 if self.block and self.block.function else 0

    def copy(self) -> "_State":
        return replace(self, head=self.head.copy())


@dataclass
class _Conditional:
    before: _State
    after: _State | None = None  # where its first live branch ended
    has_else: bool = False


class _Scanner:
    def __init__(self, text: str) -> None:
        self._text = text
        self._state = _State()
        self._conditionals: list[_Conditional] = []
        self._ends: dict[tuple[int, str], int] = {}
        self._complete_macros: set[str] = set()  # those that end with a semicolon or a body

    def scan(self) -> dict[tuple[int, str], int]:
        """Returns each function's end offset, by its start offset and name."""
        position = 0
        while position < len(self._text):
            position = self._read(position)
        self._end_block(len(self._text))
        return self._ends

    def _read(self, resume: int) -> int:
        """Reads tokens until it meets a run of statements in a block, which say nothing. Returns the end of that."""
        for span in token_spans(self._text, resume):
            token, offset = span
            state = self._state
            if offset < resume:
                continue
            if token == "#" and (directive := DIRECTIVE.match(self._text, offset)):
                self._follow(*directive.groups())
                resume = directive.end()
                continue
            if state.dead:
                continue
            if state.closed:
                self._resume(token, offset)
            if token == "{":
                self._open(offset)
            elif token == "}":
                self._close(offset)
            elif token == ";":
                self._end_declaration()
            elif token == ":" and state.head and state.head[-1][0] in _ACCESS:
                state.head = []
            else:
                state.head.append(span)
                if len(state.head) >= heads.MAX_HEAD:  # The end of a long run of macros may start a function.
                    del state.head[: -heads.MAX_HEAD // 10]
            is_between_statements = token in (";", "{", "}") and state.block and not (state.head or state.closed)
            if is_between_statements and (end := after_plain_statements(self._text, offset + 1)) > offset + 1:
                return end
        return len(self._text)

    def _follow(self, directive: str, condition: str) -> None:
        """Reads every branch, and goes on from the end of the first, whose braces match what follows."""
        if directive == "define" and (macro := _COMPLETE_MACRO.match(condition)):
            self._complete_macros.add(macro[1])
        elif directive.startswith("if"):
            self._conditionals.append(_Conditional(self._state.copy()))
        elif self._conditionals and directive.startswith(("el", "endif")):
            conditional = self._conditionals[-1]
            conditional.after = conditional.after or (None if self._state.dead else self._state)
            if directive == "endif":
                other = self._state if conditional.has_else and not self._state.dead else conditional.before
                self._state = conditional.after or conditional.before
                self._state.doubt += self._state.level - other.level
                self._conditionals.pop()
            else:
                conditional.has_else = True
                self._state = conditional.before.copy()
        if directive in ("if", "elif") and self._conditionals and NEVER.match(condition):
            self._state.dead = True

    def _open(self, offset: int) -> None:
        state = self._state
        if state.block and (following := self._next_function(state.block)):
            if state.doubt > 0 and not state.depth and self._conditionals:  # another `#if` block's head for this body
                state.head = []
                return
            self._end_block(following[0][1])
            state.head = following
        if state.block:
            state.depth += 1
            state.head = []
            return

        head = self._without_leading_macros(state.head or list(state.old_style_head))
        state.head, state.old_style_head = [], ()
        tokens = [token for token, _ in head]
        items = heads.outline(tokens)
        start = head[0][1] if head else offset
        block = _Block(None, start, self._indent(start) or 0)
        if heads.continues(items) and len(head) < heads.MAX_HEAD:
            state.block = block._replace(interrupts=(*head, ("{", offset), ("}", offset)))
        elif (scope := heads.scope_name(items)) is None and (name := heads.function_name(tokens, items)):
            state.block = block._replace(function="::".join(filter(None, (*state.scopes, name))))
            state.doubt = 0
        elif "=" in items or heads.CONTROL.intersection(items) or len(state.scopes) >= _MAX_SCOPES:
            state.block = block
        else:  # a namespace, a class, `extern "C"`, or a macro that may stand for any of them
            state.scopes += (scope or "",)

    def _close(self, offset: int) -> None:
        state = self._state
        state.head = []
        if state.depth > 0 and not self._may_end_early(offset):
            state.depth -= 1
        elif state.block:
            state.head = list(state.block.interrupts)
            state.closed = (state.block, state.depth - 1) if state.block.function else None
            self._end_block(offset + 1)
        else:
            state.scopes = state.scopes[:-1]

    def _may_end_early(self, offset: int) -> bool:
        """Says whether this brace is level with the function's head, and those still open may have been duplicates."""
        state = self._state
        if state.depth > state.doubt or not (state.block and state.block.function):
            return False
        is_conditional = self._conditionals and self._conditionals[-1].before.block is state.block
        return not is_conditional and self._indent(offset) == state.block.indent

    def _resume(self, token: str, offset: int) -> None:
        """Reopens the function that has just ended, if this token can only be more of it."""
        state = self._state
        assert state.closed
        (block, depth), state.closed = state.closed, None
        is_deeper = (self._indent(offset) or 0) > block.indent + 1  # One space is more often a slip than a level.
        if token == "catch" and depth < 0:
            state.block, state.depth = block, -1  # The handler's brace takes the place of the body's.
        elif depth >= 0 or state.doubt < 0:
            if token == "}":  # It may be the end of a namespace or a class.
                is_deeper = is_deeper or not state.scopes or self._closes_after_indented(block, offset)
            if is_deeper or token in heads.CONTROL or (token not in _ACCESS and _STATEMENT.match(self._text, offset)):
                state.block, state.depth = block, max(depth, 0)
                state.doubt += depth < 0
        elif is_deeper and token in heads.CONTROL:  # A macro opened the brace that seemed to be the last.
            state.block = block

    def _closes_after_indented(self, block: _Block, offset: int) -> bool:
        """Says whether this brace is level with the function's head, and the one that ended it was not."""
        last_brace = self._ends[block.start, block.function or ""] - 1
        return self._indent(offset) == block.indent < (self._indent(last_brace) or 0)

    def _end_declaration(self) -> None:
        state = self._state
        if not state.block and (match := heads.OLD_STYLE.match(" ".join(token for token, _ in state.head))):
            state.old_style_head = tuple(state.head[: match[0].count(" ") + 1])
        state.head = []

    def _end_block(self, end: int) -> None:
        state = self._state
        if state.block and state.block.function:
            while self._text[end - 1].isspace():
                end -= 1
            self._ends[state.block.start, state.block.function] = end
        state.block, state.depth = None, 0

    def _next_function(self, block: _Block) -> list[Span]:
        """Returns the current head if it starts a function level with `block`, which must have lost a brace."""
        head = self._state.head
        # A statement that was cut short may come before it.
        for first in (self._last_paragraph(head), 0) if head else ():
            indent = self._indent(head[first][1])
            if indent is not None and indent <= block.indent:
                tokens = [token for token, _ in head[first:]]
                items = heads.outline(tokens)
                has_type = items[1:2] != ["()"] and is_word(tokens[0]) and ":" not in items[:2]
                if has_type and not heads.continues(items) and heads.function_name(tokens, items):
                    return head[first:]
        return []

    def _without_leading_macros(self, head: list[Span]) -> list[Span]:
        """Drops macros such as `DECLARE_LIST(x)` that need no semicolon. A blank line sets any of them apart."""
        first = self._last_paragraph(head)
        before = heads.outline([token for token, _ in head[:first]])
        are_macros = all(item == "()" or is_macro(item) for item in before) or before[-1] == "()"
        head = head[first:] if are_macros and head and is_word(head[first][0]) else head
        tokens = [token for token, _ in head]
        scope = self._state.scopes[-1] if self._state.scopes else ""
        return head[
            head_start(tokens, lambda at: self._indent(head[at][1]) is not None, self._complete_macros, scope) :
        ]

    def _last_paragraph(self, head: list[Span]) -> int:
        gaps = reversed(range(1, len(head)))
        return next((index for index in gaps if _BLANK_LINE.search(self._text, head[index - 1][1], head[index][1])), 0)

    def _indent(self, offset: int) -> int | None:
        """Returns the column of `offset`, if nothing precedes it on its line."""
        margin = self._text[max(0, offset - _MAX_INDENT) : offset].rpartition("\n")[2]
        return None if margin.strip() else len(margin.expandtabs())
