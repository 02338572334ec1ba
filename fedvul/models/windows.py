"""A function that is longer than a model reads is cut, or is seen in overlapping windows."""

from dataclasses import dataclass
from math import ceil

import numpy as np

from fedvul.data.encoding import Encoded


@dataclass(frozen=True)
class Windowing:
    room: int  # for the function's own tokens
    policy: str
    max_windows: int
    before: tuple[int, ...] = ()  # special tokens around each sequence
    after: tuple[int, ...] = ()

    def fit(self, ids: list[int]) -> Encoded:
        pieces, cut = self._pieces(ids)
        return Encoded([[*self.before, *piece, *self.after] for piece in pieces], cut)

    def _pieces(self, ids: list[int]) -> tuple[list[list[int]], bool]:
        room, excess = self.room, len(ids) - self.room
        if excess <= 0:
            return [ids], False
        if self.policy == "head":
            return [ids[:room]], True
        if self.policy == "head_tail":
            head = ceil(room / 2)
            return [ids[:head] + ids[head + excess :]], True
        # Windows are spaced evenly from the first token to the last. They overlap by a quarter, if max_windows allows.
        count = min(1 + ceil(excess / (0.75 * room)), self.max_windows)
        starts = np.linspace(0, excess, count).round().astype(int)
        return [ids[start : start + room] for start in starts], count * room < len(ids)
