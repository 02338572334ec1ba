"""The lexer turns any text into C and C++ tokens with their lines, in linear time."""

import re
from collections.abc import Iterator

from fedvul.analysis.form import Token

# Every open-ended form runs to its terminator or to the end of the line or text, so nothing is scanned twice.
_TOKEN = re.compile(
    r"""
    [\s\ufeff]*+ (?:                                                 # so that no form is tried at each space
    //(?:\\\n|[^\n])*+ | /\*.*?(?:\*/|\Z) | \\\n | \Z                # comments and line splices: no token
    | (
        (?:u8|[uUL])?R"([^\s()\\"]{0,16})\(.*?(?:\)\2"|\Z)           # raw string
      | (?:u8|[uUL])?"(?:\\.|[^"\\\n])*+"?                           # string
      | (?:u8|[uUL])?'(?:\\[^\n]|[^'\\\n]){1,12}'                    # character
      | \.?\d(?:[eEpP][+-]|'\w|[\w.])*+                              # number
      | [\w$]+                                                       # name or keyword
      | \.\.\. | <=> | <<= | >>= | ->\*? | :: | \+\+ | -- | << | >> | && | \|\| | \#\# | [-+*/%&|^<>=!]=
      | .
    ))
    """,
    re.VERBOSE | re.DOTALL,
)
OPENERS = {")": "(", "]": "[", "}": "{"}
_LINE_END = re.compile(r"\r\n?")


def tokenize(code: str) -> list[Token]:
    """Returns the tokens of `code`, without comments or layout."""
    code = _LINE_END.sub("\n", code)
    tokens = []
    line, counted = 1, 0
    for match in _TOKEN.finditer(code):
        if match[1]:
            line += code.count("\n", counted, match.start(1))
            counted = match.start(1)
            tokens.append(Token(match[1].replace("\\\n", ""), line))
    return tokens


def token_texts(code: str) -> list[str]:
    """Returns the texts of `tokenize(code)`, several times faster."""
    code = _LINE_END.sub("\n", code)
    texts = [text for text, _ in _TOKEN.findall(code) if text]
    return [text.replace("\\\n", "") for text in texts] if "\\\n" in code else texts


def token_spans(code: str) -> Iterator[tuple[str, int]]:
    """Yields each token as it is written, with its offset. Lines must end with a line feed alone."""
    return ((match[1], match.start(1)) for match in _TOKEN.finditer(code) if match[1])
