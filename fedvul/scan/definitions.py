"""Parsing a file gives each function's place and identity, and says whether a comment suppresses it."""

import hashlib
import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable
from itertools import takewhile
from typing import NamedTuple

from fedvul.analysis.languages.c.functions import function_spans
from fedvul.analysis.languages.c.lexer import token_spans
from fedvul.analysis.languages.c.regions import Span
from fedvul.scan.findings import Line
from fedvul.scan.tree import Source

_LONGEST_EXCERPT = 200
_SUPPRESSION = re.compile(r"\bfedvul:\s*ignore\b", re.IGNORECASE)
_BLANK_LINE = re.compile(r"\n[ \t]*\n")
_COMMENT = re.compile(r"//.*|/\*[\s\S]*?(?:\*/|\Z)")


class Definition(NamedTuple):
    """A definition holds no code, so that the cache holds none either."""

    name: str
    start: int  # offsets into the file's text
    end: int
    first_line: int  # from 1
    last_line: int
    column: int  # of its start, from 1
    signature: str  # unique in the file, and the same wherever it moves and whatever its body becomes
    suppressed: bool


class Located(NamedTuple):
    """This is a function or a region of a scanned file, with its code."""

    file: str
    definition: Definition
    code: str

    @classmethod
    def within(cls, source: Source, definition: Definition) -> "Located":
        return cls(source.name, definition, source.text[definition.start : definition.end])

    @property
    def id(self) -> str:
        return identity(self.file, self.definition.signature)

    def excerpts(self, indices: Iterable[int]) -> list[Line]:
        """Takes lines of the code, counted from 0, and returns them as lines of the file."""
        texts, lines = self.code.split("\n"), []
        for index in indices:
            column = (1 if index else self.definition.column) + len(texts[index]) - len(texts[index].lstrip())
            lines.append(Line(self.definition.first_line + index, column, texts[index].strip()[:_LONGEST_EXCERPT]))
        return lines


def definitions(text: str) -> list[Definition]:
    return _defined(text, function_spans(text), lambda code: takewhile("{".__ne__, (t for t, _ in token_spans(code))))


def region_definitions(text: str, spans: list[Span]) -> list[Definition]:
    """A macro, a type or a table is known by its name alone."""
    return _defined(text, spans, lambda _: ())


def _defined(text: str, spans: list[Span], head_of: Callable[[str], Iterable[str]]) -> list[Definition]:
    line_ends = [-1, *(match.start() for match in re.finditer("\n", text))]
    suppressed = _suppressed(text, [(start, end) for _, start, end in spans])
    twins: Counter[str] = Counter()
    found = []
    for name, start, end in spans:
        head = identity(name, *head_of(text[start:end]))
        twins[head] += 1  # as in the branches of an #if
        first, last = bisect_left(line_ends, start), bisect_left(line_ends, end - 1)
        column, signature = start - line_ends[first - 1], f"{head}:{twins[head]}"
        found.append(Definition(name, start, end, first, last, column, signature, start in suppressed))
    return found


def identity(*parts: str) -> str:
    """Hashes the parts of a finding's id. Baselines store the result, so it can never change."""
    return hashlib.sha256("\0".join(parts).encode(errors="surrogatepass")).hexdigest()[:32]


def _suppressed(text: str, functions: list[tuple[int, int]]) -> set[int]:
    """Returns the starts of the functions that have the comment inside them, on their last line, or just above."""
    if not _SUPPRESSION.search(text):
        return set()
    starts, ends = {start for start, _ in functions}, {end: start for start, end in functions}
    marks, found, previous = [], set(), 0
    for token, offset in (*token_spans(text), ("", len(text))):
        gap = text[previous:offset]  # between two tokens there are only comments and layout
        if _SUPPRESSION.search(gap):
            marks.append(previous)
            gap = _COMMENT.sub(lambda comment: comment[0].replace("\n", " "), gap)  # a comment counts as one line
            shared = previous in ends or (previous and "\n" in gap)  # its first line belongs to the code before it
            trailing, _, below = gap.partition("\n") if shared else ("", "", gap)
            if previous in ends and _SUPPRESSION.search(trailing):
                found.add(ends[previous])
            if offset in starts and _SUPPRESSION.search(_BLANK_LINE.split(below)[-1]):
                found.add(offset)
        previous = offset + len(token)
    return found | {start for start, end in functions if bisect_left(marks, start + 1) < bisect_left(marks, end)}
