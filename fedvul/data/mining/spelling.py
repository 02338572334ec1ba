"""Outside C, the choice of quotes and a comma before a closing bracket are layout, which formatters change at will."""

import re
from collections.abc import Sequence

from fedvul.analysis.code import language_in
from fedvul.analysis.form import Token

_STRING = re.compile(r"""([A-Za-z]{0,2})('''|\"\"\"|['"`])(?:(.*)\2)?""", re.DOTALL)
_ESCAPED_QUOTE = re.compile(r"""(\\\\)|\\(['"`])""")
_MARGIN = re.compile(r"[ \t]*\n[ \t]*")


def respelled(tokens: Sequence[str]) -> list[str]:
    """Gives every string double quotes, and puts the empty text in place of each token that is only layout."""
    plain = [_requoted(token) if token[-1] in "'\"`" else token for token in tokens]
    for at, token in enumerate(tokens):
        if token == "," and tokens[at + 1 : at + 2] in ([")"], ["]"], ["}"]) and not _is_tuple_of_one(tokens, at):
            plain[at] = ""
        elif token == "=>" and at > 2 and (tokens[at - 3], tokens[at - 1]) == ("(", ")"):
            plain[at - 3] = plain[at - 1] = ""
    return plain


def plain_tokens(code: str) -> list[str]:
    """Returns tokens that two texts share only if they differ in nothing but comments and layout."""
    tokens = (language := language_in(code)).tokens(code)
    return tokens if language.family == "c" else list(filter(None, respelled(tokens)))


def plain_tokenize(code: str) -> list[Token]:
    """Returns `plain_tokens(code)` with their lines."""
    tokens = (language := language_in(code)).tokenize(code)
    if language.family == "c":
        return tokens
    texts = respelled([token.text for token in tokens])
    return [Token(text, token.line) for text, token in zip(texts, tokens, strict=True) if text]


def _requoted(token: str) -> str:
    """Takes a whole string, or the quote that opens or closes one with values in it. Moving code indents strings."""
    if not (string := _STRING.fullmatch(token)):
        return token
    prefix = string[1].lower().replace("u", "")
    if string[3] is None:
        return f'{prefix}"'
    text = _MARGIN.sub("\n", _ESCAPED_QUOTE.sub(r"\1\2", string[3]))
    return f'{prefix}"{text}"'


def _is_tuple_of_one(tokens: Sequence[str], comma: int) -> bool:
    """The comma in `query(sql, (name,))` has a meaning. That after the last argument of a call has none."""
    depth = 0
    for at in range(comma - 1, 0, -1) if tokens[comma + 1] == ")" else ():
        depth += (tokens[at] in (")", "]", "}")) - (tokens[at] in ("(", "[", "{", "${"))
        if depth < 0:
            return tokens[at - 1] in ("(", "[", ",", ":", "=", "%", "+", "in", "return")
        if not depth and tokens[at] == ",":
            break
    return False
