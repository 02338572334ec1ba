"""A comment with `fedvul: ignore` suppresses a function's finding. Each language says what a comment is."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Sequence

from fedvul.analysis.grammar.rules import Grammar
from fedvul.analysis.language import Language

_MARK = re.compile(r"\bfedvul:\s*ignore\b", re.IGNORECASE)
_NUMBERED = re.compile(r"fedvul_mark_(\d+)_")
_BLANK_LINE = re.compile(r"\n[ \t]*\n")
#: This is the rest of the call or the assignment that a function was given to.
_CLOSING = re.compile(r"[ \t]*+(?:[)\],][^\n;{}]{0,200}+)?;?")
_COMMENT_LINE = re.compile(r"(?:[ \t]*+\n)*+([ \t]*+)#[^\n]*+")
#: Between two tokens there is only layout, comments and strings that do nothing, such as docstrings.
_COMMENT_OR_STRING = re.compile(
    r"""((?://|#)[^\n]*|/\*.*?(?:\*/|\Z))|("{3}|'{3}|["'])(?:\\.|[^\\])*?(?:\2|\Z)""", re.DOTALL
)


def ignored(text: str, language: Language, spans: Sequence[tuple[int, int]]) -> tuple[set[int], bool]:
    """Takes the start and end of each function, and finds those with the comment inside, just above or at the end.

    Returns their starts, and whether there is also a comment that belongs to none of them.
    """
    if "fedvul" not in text.lower() or not _MARK.search(text):  # The pattern is slow over a whole file.
        return set(), False
    text = _without_quoted_marks(text, language)
    found: set[int] = set()
    if isinstance(language, Grammar) and language.indented:
        text, found = _without_closing_marks(text, spans)
    starts, ends = sorted(start for start, _ in spans), {end: start for start, end in spans}
    in_order, loose, previous = sorted(ends), [], 0
    for token, offset in (*language.token_spans(text), ("", len(text))):
        if _MARK.search(gap := text[previous:offset]) and _MARK.search(gap := _comments(gap)):
            ended = in_order[max(0, (at := bisect_right(in_order, previous)) - 1) : at]
            ended = [end for end in ended if _CLOSING.fullmatch(text, end, previous)]
            shared = ended or (previous and "\n" in gap)  # its first line belongs to the code before it
            trailing, _, below = gap.partition("\n") if shared else ("", "", gap)
            ended = ended if _MARK.search(trailing) else []
            found.update(ends[end] for end in ended)
            # The line of a lambda with no braces is also that of the statement around it.
            owners = [ends[end] for end in ended if end == previous or text[end - 1] == "}"]
            if _MARK.search(_BLANK_LINE.split(below)[-1]):  # A callback starts later in its line.
                following = starts[(at := bisect_left(starts, offset)) : at + 1]
                owners += [start for start in following if text.find("\n", offset, start) < 0]
            found.update(owners)
            loose.append((previous, bool(owners)))
        previous = offset + len(token)
    places, inside = [place for place, _ in loose], set[int]()
    for start, end in spans:
        if own := range(bisect_left(places, start + 1), bisect_left(places, end)):
            found.add(start)
            inside.update(own)
    return found, any(not is_owned and at not in inside for at, (_, is_owned) in enumerate(loose))


def _without_closing_marks(text: str, spans: Sequence[tuple[int, int]]) -> tuple[str, set[int]]:
    """Finds the functions with a mark in the indented comments after their last statement, and blanks those marks."""
    found, pieces, position = set(), [], 0
    for start, end in sorted(spans):
        margin = text[text.rfind("\n", 0, start) + 1 : start]
        if margin.strip() or end < position or (first := text.find("\n", end)) < 0:  # A lambda has no block.
            continue
        last = first
        while (line := _COMMENT_LINE.match(text, last)) and len(line[1].expandtabs()) > len(margin.expandtabs()):
            last = line.end()
        if _MARK.search(text, first, last):
            found.add(start)
            pieces += [text[position:first], _MARK.sub(lambda mark: f"_{mark[0][1:]}", text[first:last])]
            position = last
    return "".join([*pieces, text[position:]]), found


def _comments(gap: str) -> str:
    """Empties each string, and puts each comment on one line."""
    return _COMMENT_OR_STRING.sub(lambda found: (found[1] or '""').replace("\n", " "), gap)


def _without_quoted_marks(text: str, language: Language) -> str:
    """Each mark is numbered, and one whose number reaches a token is in a string. Every offset stays as it is."""
    tokens = language.tokens(_MARK.sub(lambda mark: f"fedvul_mark_{mark.start()}_", text))
    quoted = {int(number) for token in tokens for number in _NUMBERED.findall(token)}
    return _MARK.sub(lambda mark: f"_{mark[0][1:]}" if mark.start() in quoted else mark[0], text)
