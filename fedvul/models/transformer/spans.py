"""Packed sequences lie end to end, and spans say where each one is."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Spans:
    """Spans say how many of the packed query rows and key rows belong to each sequence."""

    queries: np.ndarray
    keys: np.ndarray

    def __iter__(self) -> Iterator[tuple[slice, slice]]:
        ends = zip(self.queries.cumsum().tolist(), self.keys.cumsum().tolist(), strict=True)
        query_start = key_start = 0
        for query_end, key_end in ends:
            yield slice(query_start, query_end), slice(key_start, key_end)
            query_start, key_start = query_end, key_end
