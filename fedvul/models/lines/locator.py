"""A locator scores the lines of a function, by the line head or by attribution. It needs no torch."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fedvul.core.errors import InputError, suggest
from fedvul.data.encoding import Encoder, Row
from fedvul.data.listing import Listing
from fedvul.data.representations import Raw, Renamed, Representation
from fedvul.models.hashing import HashedNgrams
from fedvul.models.light.portable.base import sum_runs
from fedvul.models.light.portable.network import log_odds
from fedvul.models.light.portable.offset import CountAndRuns
from fedvul.models.lines.attribution import hashed_occlusion, ngram_contributions, occlusion
from fedvul.models.lines.features import line_features

_METHODS = ("auto", "head", "attribution")


class PortableHead(NamedTuple):
    """This is a trained `LineHead` in NumPy."""

    weight: np.ndarray
    gain: float

    def shares(self, listing: Listing) -> np.ndarray:
        """Returns each line of code's share of the suspicion."""
        of_tokens, of_lines, sizes = line_features(listing, len(self.weight).bit_length() - 1)
        sums = sum_runs(self.weight[of_tokens].sum(1, keepdims=True), sizes)[:, 0]
        logits = (self.gain * (sums * sizes.astype(np.float32) ** -0.5 + self.weight[of_lines].sum(1))).astype(float)
        return (odds := np.exp(logits - logits.max())) / odds.sum()


@dataclass(frozen=True)
class Locator:
    representation: Representation
    encoder: Encoder
    logits: Callable[[list[str]], np.ndarray]  # of functions
    head: PortableHead | None
    linear: tuple[np.ndarray, np.ndarray] | None  # the weight and the bias of a plain n-gram network
    logits_of_rows: Callable[[list[Row]], np.ndarray] | None = None  # of functions that are encoded already

    @cached_property
    def methods(self) -> tuple[str, ...]:
        """Names this model's ways to score lines, the better first. A head that saw no flaw line is still all zero."""
        return ("head", "attribution") if self.head and self.head.weight.any() else ("attribution",)

    def choose(self, method: str) -> str:
        if method not in _METHODS:
            raise InputError(f"Lines cannot be scored by {method!r}. {suggest(method, _METHODS)}")
        if method not in ("auto", *self.methods):
            raise InputError("This model has no trained line head. Train with lines.head true on data with flaw lines.")
        return self.methods[0] if method == "auto" else method

    def scores(self, listing: Listing, method: str) -> np.ndarray:
        """Returns a score for each line of code, by one of `methods`."""
        form = type(self.representation)
        if not len(listing):
            return np.zeros(0)
        if method == "head" and self.head:
            return self.head.shares(listing)
        if self.linear and type(self.encoder) is HashedNgrams and form in (Raw, Renamed):
            return ngram_contributions(listing, form is Renamed, self.encoder, *self.linear)
        logits = self.logits_of_rows
        if logits and type(self.encoder) is CountAndRuns and form is Raw and _is_plain(listing):
            return hashed_occlusion(listing, self.encoder, lambda all_ids: log_odds(logits(list(map(_row, all_ids)))))
        return occlusion(listing, lambda texts: log_odds(self.logits(texts)))


def _is_plain(listing: Listing) -> bool:
    """Says whether it is C with no open quote. Its other tokens then stay as they are when a line is removed."""
    language, tokens = listing.language, listing.tokens
    return language.family == "c" and "'" not in tokens and language.tokens(" ".join(tokens)) == tokens


def _row(ids: np.ndarray) -> Row:
    return Row([ids], False, None)
