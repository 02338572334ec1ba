"""C and C++ are outlined from their tokens alone, so that macros and broken code make no difference."""

import re
from functools import cached_property, lru_cache
from itertools import pairwise

from fedvul.analysis.languages.c.lexer import token_texts, tokenize
from fedvul.analysis.languages.c.vocabulary import KEYWORDS, LIBRARY_FUNCTIONS, LIBRARY_NAMES, is_macro
from fedvul.analysis.names import is_word
from fedvul.data.fixes.outlines.base import CALL, VARIABLE, Outline, roles_of

_DIRECTIVE = re.compile(r"^[ \t]*#(?:\\\n|.)*\n", re.MULTILINE)
#: This matches `#if 0` up to its `#else` or `#endif`, if no other condition lies between.
_DISABLED = re.compile(
    r"^[ \t]*#[ \t]*if[ \t]+0[ \t]*(?:/.*)?\n(?:(?![ \t]*#[ \t]*(?:if|el|endif)).*\n)*+(?=[ \t]*#[ \t]*e)", re.M
)
_HEADS = frozenset(("if", "for", "while", "switch"))
_ENDS = frozenset((";", "{", "}"))
_BEFORE_KEPT = frozenset((".", "->", "::", "struct", "union", "enum"))
_DROPPED = frozenset(("const", "static", "inline", "register", *_ENDS))


class COutline(Outline):
    """Braces only separate statements, so the style of a one-line `if` makes no difference."""

    def __init__(self, code: str, is_region: bool = False) -> None:
        """A region, such as a macro or a type, keeps its names, and each entry of its lists is a statement."""
        self._code, self.is_region = code, is_region
        if "#" in code:  # A directive ends with its line.
            live = _DISABLED.sub(lambda found: "\n" * found[0].count("\n"), code.replace("\r\n", "\n"))
            self._code = _DIRECTIVE.sub(r"\g<0>;", live)
        self._tokens = tokens = token_texts(self._code)
        #: These are the tokens with each variable as VARIABLE, and each of the project's own functions as CALL.
        self._shapes = tokens if is_region else list(map(_shape, ["", *tokens], tokens, [*tokens[1:], ""]))
        self._spans = _statement_spans(tokens, is_region)

    def __len__(self) -> int:
        return len(self._spans)

    @cached_property
    def shapes(self) -> list[list[str]]:
        return [[word for word in self._shapes[start:end] if word not in _DROPPED] for start, end in self._spans]

    @cached_property
    def wordings(self) -> list[list[str]]:
        own = self._tokens[self._shapes.index(CALL)] if CALL in self._shapes else None
        pairs = zip(self._tokens, self._shapes, strict=True)
        words = [token if shape == CALL and token != own else shape for token, shape in pairs]
        return [[word for word in words[start:end] if word not in _DROPPED] for start, end in self._spans]

    @cached_property
    def texts(self) -> list[list[str]]:
        return self._with_braces(self._tokens)

    @cached_property
    def roles(self) -> list[list[str]]:
        return self._with_braces(roles_of(self._tokens, self._shapes))

    def _with_braces(self, words: list[str]) -> list[list[str]]:
        return [words[start:end] for start, end in pairwise([*(start for start, _ in self._spans), len(words)])]

    @cached_property
    def lines(self) -> list[range]:
        tokens = tokenize(self._code)
        return [range(tokens[start].line, tokens[end - 1].line + 1) for start, end in self._spans]


@lru_cache(1 << 16)
def _is_own_name(token: str) -> bool:
    """Macros and the library's names are kept, but a short name in capitals is more often a variable."""
    shared = token in KEYWORDS or token in LIBRARY_NAMES or (is_macro(token) and len(token) > 2)
    return is_word(token) and token[-1] not in "'\"" and not (shared and token not in ("argc", "argv", "string"))


def _shape(before: str, token: str, after: str) -> str:
    if before in _BEFORE_KEPT or not _is_own_name(token):
        return token
    if after == "(":
        return token if token in LIBRARY_FUNCTIONS else CALL
    return token if _is_own_name(after) else VARIABLE  # A name before another is a type.


def _statement_spans(tokens: list[str], at_commas: bool) -> list[tuple[int, int]]:
    """The head of a branch or a loop is a statement of its own, as are `else`, `do` and a label."""
    spans, start, depth = [], 0, 0
    for at, token in enumerate(tokens):
        if token == "(":
            depth += 1
        elif token == ")":
            depth -= 1
            if not depth and tokens[start] in _HEADS:
                spans.append((start, start := at + 1))
        elif token in _ENDS:
            if token != ";" or depth <= 0 or tokens[start] != "for":
                if start < at:
                    spans.append((start, at))
                start, depth = at + 1, 0
        elif at == start:
            if token in ("else", "do"):
                spans.append((start, start := at + 1))
        elif (token == ":" and (at == start + 1 or tokens[start] == "case")) or (
            token == "," and at_commas and not depth
        ):
            spans.append((start, at))
            start = at + 1
    return [*spans, (start, len(tokens))] if start < len(tokens) else spans
