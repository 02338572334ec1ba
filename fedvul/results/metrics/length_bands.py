"""A site counts its test functions by bands of length, from which a server can set the model beside length.

A count's place is its kind (untouched, flawed or fixed), its band of length, and its group of scores. A site's groups
are equal parts of its own score histogram, so the server, which has that histogram, can order all the sites' groups.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from fedvul.core.streams import stream
from fedvul.results.against_length import AgainstLength
from fedvul.results.metrics.curves import LOWER_EDGES, histogram
from fedvul.results.metrics.figures import Figures
from fedvul.results.metrics.length import Rows, deciding_measure, length_figures, measure
from fedvul.results.metrics.verdicts import against_length

#: A site offers the counts under this name among the facts of its join, and sends them among its test counts.
BANDS = "length_bands"
#: There are two bands for each doubling, from 16 to 4,096 tokens.
_EDGES = 16 * 2 ** (np.arange(17) / 2)
_GROUPS = 16
_FLAWED, _FIXED = 1, 2
#: Larger counts are sampled down to about this many rows, so that no claim of a site's can exhaust the server.
_MOST_ROWS = 200_000


def blank_bands() -> np.ndarray:
    return np.zeros((3, len(_EDGES) + 1, _GROUPS), np.int32)


def count_bands(rows: Rows, scores: np.ndarray) -> np.ndarray:
    groups = _groups(histogram(scores, rows.flawed).sum(axis=0))[LOWER_EDGES.searchsorted(scores, "right") - 1]
    kinds, counts = _FLAWED * rows.flawed + _FIXED * rows.fixed, blank_bands()
    np.add.at(counts, (kinds, _EDGES.searchsorted(rows.tokens, "right"), groups), 1)
    return counts


def covers(bands: np.ndarray, scores: np.ndarray) -> bool:
    """Says whether counts by bands have as many flawed and safe functions as a score histogram."""
    return bool(bands.sum() == scores.sum() and bands[_FLAWED].sum() == scores[1].sum())


def _groups(sizes: np.ndarray) -> np.ndarray:
    """Gives each bin of a score histogram its group."""
    middles = (sizes.cumsum() - sizes / 2) / max(sizes.sum(), 1)
    return np.minimum(_GROUPS * middles, _GROUPS - 1).astype(int)


@dataclass(frozen=True)
class Banded:
    """A server holds each place that has a count, with its kind, its band, its group's score and its site."""

    counts: np.ndarray
    kinds: np.ndarray
    bands: np.ndarray
    scores: np.ndarray
    sites: np.ndarray

    @classmethod
    def of(cls, counts: np.ndarray, scores: np.ndarray) -> Self:
        """Takes one site's counts by bands, and its score histogram. A group's score is its mean bin there."""
        sizes = scores.sum(axis=0)
        totals, sums = (np.bincount(_groups(sizes), own, _GROUPS) for own in (sizes, sizes * np.arange(len(sizes))))
        kinds, bands, groups = places = counts.nonzero()
        return cls(counts[places], kinds, bands, (sums / np.maximum(totals, 1))[groups], np.zeros(len(kinds), int))

    @classmethod
    def joined(cls, each: Sequence[Self]) -> Self:
        parts = ((own.counts, own.kinds, own.bands, own.scores, own.sites + site) for site, own in enumerate(each))
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def figures(self) -> Figures:
        """Bands hold no lines and no pairs, so they give only these figures."""
        return {name: measure(name, *self._functions) for name in ("untouched_auc", "matched_auc")}

    def length_figures(self) -> Figures:
        return length_figures(self._functions[0]) | {"recall_at_20_lines": None}

    def verdict(self) -> AgainstLength:
        name = deciding_measure(self._functions[0])
        found = against_length(*self._functions, "roc_auc" if name == "pair_order" else name)
        found.resampled = "sites" if found.resampled == "projects" else "rows"
        found.sites = len(np.unique(self.sites))
        return found

    @property
    def _functions(self) -> tuple[Rows, np.ndarray]:
        """Returns a row and a score for each function that was counted. Each site stands as a project."""
        share = min(1.0, _MOST_ROWS / max(1, self.counts.sum()))
        places = np.repeat(np.arange(len(self.counts)), stream(0, "bands").binomial(self.counts, share))
        # Lengths that double from band to band match only within a band. No fix is paired with its flaw.
        kinds, tokens, unknown = self.kinds[places], 2 ** self.bands[places], np.full(len(places), -1)
        pairs = np.where(kinds == _FIXED, np.arange(len(places)), -1)
        return Rows(kinds == _FLAWED, tokens, tokens, pairs, unknown, self.sites[places]), self.scores[places]
