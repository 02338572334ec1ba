"""A listing is a function's lines of code without their layout, which gives flaw lines away in public data."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow.compute as pc

from fedvul.analysis.code import Code, language_in
from fedvul.analysis.language import Language
from fedvul.data.samples import Samples


@dataclass(frozen=True)
class Listing:
    text: Code  # with line feeds alone
    tokens: list[str]
    numbers: np.ndarray  # of the lines on which a token starts, from 1
    sizes: np.ndarray  # their tokens

    @classmethod
    def of(cls, text: str) -> "Listing":
        language = language_in(text)
        text = Code(text.replace("\r\n", "\n").replace("\r", "\n"), language.name)
        tokens = language.tokenize(text)
        numbers, sizes = np.unique(np.array([token.line for token in tokens], int), return_counts=True)
        return cls(text, [token.text for token in tokens], numbers, sizes)

    @property
    def language(self) -> Language:
        return language_in(self.text)

    def __len__(self) -> int:
        return len(self.numbers)

    def lines(self) -> list[list[str]]:
        return [self.tokens[start:end] for start, end in pairwise([0, *self.sizes.cumsum().tolist()])]

    def among(self, numbers: Iterable[int]) -> np.ndarray:
        return np.isin(self.numbers, list(numbers))

    def per_text_line(self, scores: np.ndarray) -> np.ndarray:
        """Spreads the scores of the lines of code over all lines of the text. The others rank last."""
        placed = np.full(self.text.count("\n") + 1, -np.inf)
        placed[self.numbers - 1] = scores
        return placed


def marked_rows(samples: Samples) -> np.ndarray:
    """Returns a mask of the vulnerable rows that name flaw lines."""
    return (pc.list_value_length(samples.table["flaw_lines"]).to_numpy() > 0) & (samples.column("label") > 0)


def flawed_listings(samples: Samples, keep: np.ndarray) -> Iterator[tuple[int, Listing, np.ndarray]]:
    """Yields the index, listing and mask of flaw lines of each kept row that has code on a flaw line."""
    chosen = samples.where(keep)
    for row, code, numbers in zip(np.flatnonzero(keep), chosen.codes(), chosen.table["flaw_lines"], strict=True):
        listing = Listing.of(code)
        if (flawed := listing.among(numbers.as_py())).any():
            yield int(row), listing, flawed
