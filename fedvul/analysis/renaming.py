"""A project's own names are replaced by numbered ones, as in VulDeePecker (Li et al., 2018)."""

import re
from collections.abc import Iterable
from itertools import pairwise

from fedvul.analysis.language import Language, language_named

_OPEN_STRING = re.compile(r'(?:u8|[uUL])?"(?:\\.|[^"\\])*+')
_LITERAL_PREFIXES = ("L", "u8")  # the public slice files set them apart from their quotes


def rename(tokens: Iterable[str], language: Language | None = None) -> list[str]:
    """Called names become FUN1, FUN2... and other names VAR1, VAR2..., by first appearance. Library names stay."""
    language = language or language_named("c")
    functions: dict[str, str] = {}
    variables: dict[str, str] = {}
    renamed = []
    # Stray quotes and open strings would swallow their neighbours once the tokens stand on one line.
    for token, following in pairwise([*(token for token in tokens if token not in ("'", "\\")), ""]):
        if not language.is_name(token):
            if '"' in token or token[-1] == "'":
                token = token.encode("ascii", "replace").decode() + ('"' if _OPEN_STRING.fullmatch(token) else "")
        elif token in language.library_names or (token in _LITERAL_PREFIXES and following.startswith(("'", '"'))):
            pass
        elif following != "(":
            token = functions.get(token) or variables.setdefault(token, f"VAR{len(variables) + 1}")
        elif token not in language.library_functions:
            token = variables.get(token) or functions.setdefault(token, f"FUN{len(functions) + 1}")
        renamed.append(token)
    return renamed
