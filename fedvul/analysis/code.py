"""Source text carries its language wherever it goes, so a plug-in that takes a string needs no second argument."""

from collections.abc import Sequence
from typing import Any

from fedvul.analysis.language import Language, language_named


class Code(str):
    """This is a string that knows its language. Slicing or joining gives a plain string, which is read as C."""

    language: str
    _tokens: Sequence[str] | None

    def __new__(cls, text: str, language: str = "", tokens: Sequence[str] | None = None) -> "Code":
        code = super().__new__(cls, text)
        code.language, code._tokens = language, tokens
        return code

    def __reduce__(self) -> tuple[Any, ...]:
        return Code, (self[:], self.language, self._tokens)


def language_in(code: str | bytes) -> Language:
    return language_named(code.language if isinstance(code, Code) else "")


def tokens_of(code: str) -> list[str]:
    """Returns the tokens of a function in its own language, or those that `joined` was given."""
    if isinstance(code, Code) and code._tokens is not None:
        return list(code._tokens)
    return language_in(code).tokens(code)


def joined(tokens: Sequence[str], language: Language) -> str:
    """Puts tokens one space apart. Only C can be cut into tokens again from there, so other languages keep theirs."""
    text = " ".join(tokens)
    return text if language.family == "c" else Code(text, language.name, tokens)
