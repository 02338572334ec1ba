"""A comment with `fedvul: ignore` suppresses a function's finding. Each language says what a comment is."""

import re
from bisect import bisect_left
from collections.abc import Sequence

from fedvul.analysis.language import Language

_MARK = re.compile(r"\bfedvul:\s*ignore\b", re.IGNORECASE)
_NUMBERED = re.compile(r"fedvul_mark_(\d+)_")
_BLANK_LINE = re.compile(r"\n[ \t]*\n")
#: Between two tokens there is only layout, comments and strings that do nothing, such as docstrings.
_COMMENT_OR_STRING = re.compile(
    r"""((?://|#)[^\n]*|/\*.*?(?:\*/|\Z))|("{3}|'{3}|["'])(?:\\.|[^\\])*?(?:\2|\Z)""", re.DOTALL
)


def ignored(text: str, language: Language, spans: Sequence[tuple[int, int]]) -> tuple[set[int], bool]:
    """Takes the start and end of each function, and finds those with the comment inside, just above or at the end.

    Returns their starts, and whether there is also a comment that belongs to none of them.
    """
    if not _MARK.search(text):
        return set(), False
    text = _without_quoted_marks(text, language)
    starts, ends = sorted(start for start, _ in spans), {end: start for start, end in spans}
    loose, found, previous = [], set(), 0
    for token, offset in (*language.token_spans(text), ("", len(text))):
        if _MARK.search(gap := text[previous:offset]) and _MARK.search(gap := _comments(gap)):
            shared = previous in ends or (previous and "\n" in gap)  # its first line belongs to the code before it
            trailing, _, below = gap.partition("\n") if shared else ("", "", gap)
            owners = [ends[previous]] if previous in ends and _MARK.search(trailing) else []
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


def _comments(gap: str) -> str:
    """Empties each string, and puts each comment on one line."""
    return _COMMENT_OR_STRING.sub(lambda found: (found[1] or '""').replace("\n", " "), gap)


def _without_quoted_marks(text: str, language: Language) -> str:
    """Each mark is numbered, and one whose number reaches a token is in a string. Every offset stays as it is."""
    tokens = language.tokens(_MARK.sub(lambda mark: f"fedvul_mark_{mark.start()}_", text))
    quoted = {int(number) for token in tokens for number in _NUMBERED.findall(token)}
    return _MARK.sub(lambda mark: f"_{mark[0][1:]}" if mark.start() in quoted else mark[0], text)
