"""Every language's outline has the same four forms, and hashes them so that no other language's can equal them."""

from collections import Counter
from functools import cached_property
from zlib import crc32

VARIABLE, CALL = "$", "@"


def key_of(words: list[str], salt: int = 0) -> int:
    return crc32(" ".join(words).encode(errors="replace"), salt)


class Outline:
    """A subclass supplies the statements in each form, and their lines."""

    is_region = False
    #: Every hash of a statement or a name starts from this, which stands for the language's family. C's is 0.
    salt = 0
    name = ""  #: Outside C, this is the name that the text gives its function, if any.
    is_top_level = False  #: Outside C, this is the code that no function holds.

    def __len__(self) -> int:
        return len(self.shapes)

    @property
    def shapes(self) -> list[list[str]]:
        """Gives each statement without the names of variables and of called functions."""
        raise NotImplementedError

    @property
    def wordings(self) -> list[list[str]]:
        """Gives each statement with the names of the functions that it calls, but not the function's own."""
        raise NotImplementedError

    @property
    def texts(self) -> list[list[str]]:
        """Gives each statement's tokens as they are written, with the braces that follow it."""
        raise NotImplementedError

    @property
    def roles(self) -> list[list[str]]:
        """Gives `texts` with each variable named by the token before its first use, and a count: `int 2`."""
        raise NotImplementedError

    @property
    def lines(self) -> list[range]:
        """Gives each statement's lines, from 1."""
        raise NotImplementedError

    @property
    def decorated(self) -> "Outline":
        """Gives the outline with the function's decorators and modifiers, where the plain one leaves them out."""
        return self

    @cached_property
    def keys(self) -> list[int]:
        return self.keys_of("shapes")

    def keys_of(self, form: str) -> list[int]:
        return [key_of(words, self.salt) for words in getattr(self, form)]


def roles_of(tokens: list[str], shapes: list[str]) -> list[str]:
    names: dict[str, str] = {}
    counts: Counter[str] = Counter()
    for before, token, shape in zip(["", *shapes], tokens, shapes, strict=False):
        if shape == VARIABLE and token not in names:
            counts[before] += 1
            names[token] = f"{before} {counts[before]}"
    return [names[token] if shape == VARIABLE else shape for token, shape in zip(tokens, shapes, strict=True)]
