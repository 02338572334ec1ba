"""A listing is a function's lines of code without their layout, which gives flaw lines away in public data."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from fedvul.analysis.code import Code, language_in
from fedvul.analysis.language import Language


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
