"""Rows may repeat one another exactly or nearly, within a split or client or across them."""

from functools import lru_cache

import numpy as np

from fedvul.core.progress import track
from fedvul.data.samples import Samples, digest64, without_layout

#: Two texts are near copies when, without layout and comments, they share this much of their 8-byte shingles.
NEAR = 0.8
_BINS, _BAND = 64, 4  # a pair at NEAR meets in one of the 16 bands 99.9% of the time
_EMPTY = np.iinfo(np.uint32).max


def text_keys(samples: Samples) -> np.ndarray:
    """Numbers the distinct texts."""
    digests = np.fromiter((digest64(code.encode()) for code in samples.codes()), np.int64, len(samples))
    return np.unique(digests, return_inverse=True)[1]


def layout_keys(samples: Samples, quick: bool = False) -> np.ndarray:
    """Numbers the texts that are distinct in their own language, layout and comments aside.

    A fingerprint reads every row as C. With `quick`, only the rows that it finds alike are read again.
    """
    digests, unsure = samples.column("fingerprint").copy(), ~samples.read_as_c()
    if quick:
        _, places, counts = np.unique(digests, return_inverse=True, return_counts=True)
        unsure &= counts[places] > 1
    codes = track(samples.where(unsure).codes(), "Looking for copies", int(unsure.sum()))
    digests[unsure] = [digest64(without_layout(code)) for code in codes]
    return np.unique(digests, return_inverse=True)[1]


def shared_keys(keys: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """Returns one link for each key that occurs on several sides."""
    links = links_across(keys, sides)
    return links[np.sort(np.unique(keys[links[:, 1]], return_index=True)[1])]


def links_across(keys: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """Links (earlier row, row) for each row whose key occurs on a lower side. A negative key or side is none."""
    rows = np.flatnonzero((keys >= 0) & (sides >= 0))
    rows = rows[np.lexsort((sides[rows], keys[rows]))]
    starts = np.diff(keys[rows], prepend=-1) != 0
    firsts = rows[starts][np.cumsum(starts) - 1]
    links = np.stack([firsts, rows], axis=1)[sides[firsts] < sides[rows]]
    return links[np.argsort(links[:, 1])]


class NearCopies:
    """One-permutation MinHash finds candidates in linear time, and each is then checked exactly."""

    def __init__(self, samples: Samples) -> None:
        self._shingles = lru_cache(4096)(lambda row: np.unique(_shingles(samples.code_at(row))))
        self._sketches = np.full((len(samples), _BINS), _EMPTY, np.uint32)
        for row, code in enumerate(track(samples.codes(), "Looking for near copies", len(samples))):
            hashes = _mixed(_shingles(code))
            bins = (hashes % np.uint64(_BINS)).astype(np.intp)
            np.minimum.at(self._sketches[row], bins, (hashes >> np.uint64(32)).astype(np.uint32))

    def links_across(self, sides: np.ndarray, known: np.ndarray) -> np.ndarray:
        """Adds links between near copies to the `known` ones."""
        partner = np.full(len(sides), -1)
        partner[known[:, 1]] = known[:, 0]
        refuted: set[tuple[int, int]] = set()
        for band in np.split(self._sketches, _BINS // _BAND, axis=1):
            keys = np.zeros(len(band), np.uint64)
            for column in band.T:
                keys = _mixed(keys + column)
            links = links_across(
                np.where((band == _EMPTY).all(axis=1), -1, (keys >> np.uint64(1)).astype(np.int64)), sides
            )
            links = links[partner[links[:, 1]] < 0]
            for first, row in links[self._estimate(links) > NEAR - 0.15].tolist():
                if (first, row) not in refuted and self._similarity(first, row) >= NEAR:
                    partner[row] = first
                else:
                    refuted.add((first, row))
        rows = np.flatnonzero(partner >= 0)
        return np.stack([partner[rows], rows], axis=1)

    def _estimate(self, links: np.ndarray) -> np.ndarray:
        left, right = self._sketches[links[:, 0]], self._sketches[links[:, 1]]
        used = np.minimum(left, right) != _EMPTY
        return ((left == right) & used).sum(axis=1) / np.maximum(used.sum(axis=1), 1)

    def _similarity(self, first: int, second: int) -> float:
        left, right = self._shingles(first), self._shingles(second)
        shared = len(np.intersect1d(left, right, assume_unique=True))
        return shared / (len(left) + len(right) - shared)


def _shingles(code: str) -> np.ndarray:
    """Returns every run of 8 bytes as a number."""
    text = without_layout(code).ljust(8)
    return np.ndarray(len(text) - 7, "<u8", text, strides=(1,))


def _mixed(numbers: np.ndarray) -> np.ndarray:
    for _ in range(2):
        numbers = numbers * np.uint64(0x9E3779B97F4A7C15)
        numbers ^= numbers >> np.uint64(32)
    return numbers
