"""Nested records are kept by column, in flat arrays, so that a file of them opens without a loop over its rows.

A kind is a NumPy type, `str`, a list of one kind, or a dict of kinds. A column of texts or lists has all their items
end to end, and beside them the size of each.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from itertools import chain, pairwise
from typing import Any

import numpy as np

Arrays = dict[str, np.ndarray]


def arrays_of(kind: Any, values: Sequence[Any], name: str = "") -> Arrays:
    """Returns the arrays that hold these values. A record is a named tuple."""
    if isinstance(kind, dict):
        columns = ((field, [getattr(value, field) for value in values]) for field in kind)
        return merged(arrays_of(kind[field], column, within(name, field)) for field, column in columns)
    if kind is str:
        texts = [value.encode(errors="replace") for value in values]
        return {sizes_of(name): _sizes(texts), items_of(name): np.frombuffer(b"".join(texts), np.uint8)}
    if isinstance(kind, list):
        return {sizes_of(name): _sizes(values)} | arrays_of(kind[0], list(chain(*values)), items_of(name))
    return {name: np.array(values, kind)}


def merged(parts: Iterable[Arrays]) -> Arrays:
    return {name: array for part in parts for name, array in part.items()}


def within(name: str, field: str) -> str:
    return f"{name}.{field}" if name else field


def sizes_of(name: str) -> str:
    return f"{name}.sizes"


def items_of(name: str) -> str:
    return f"{name}.items"


def _sizes(values: Sequence[Any]) -> np.ndarray:
    return np.array(list(map(len, values)), np.uint32)


def check(kind: Any, arrays: Mapping[str, np.ndarray], count: int, name: str = "") -> None:
    """Raises `ValueError` unless the arrays hold `count` values of this kind."""
    if isinstance(kind, dict):
        for field, own in kind.items():
            check(own, arrays, count, within(name, field))
    elif kind is str or isinstance(kind, list):
        check(np.uint32, arrays, count, sizes_of(name))
        check(
            kind[0] if isinstance(kind, list) else np.uint8, arrays, int(arrays[sizes_of(name)].sum()), items_of(name)
        )
    elif name not in arrays or (arrays[name].dtype, arrays[name].shape) != (kind, (count,)):
        raise ValueError(f"its column {name} does not fit the others")


class Columns:
    def __init__(self, arrays: Arrays) -> None:
        self._arrays = arrays
        self._edges = cache(lambda name: np.append(0, arrays[sizes_of(name)].cumsum(dtype=np.int64)))

    def values(self, kind: Any, start: int, stop: int, name: str = "") -> list[Any]:
        """Returns some of a column's values. A record is a dict."""
        if isinstance(kind, dict):
            columns = [self.values(own, start, stop, within(name, field)) for field, own in kind.items()]
            return [dict(zip(kind, row, strict=True)) for row in zip(*columns, strict=True)]
        if kind is not str and not isinstance(kind, list):
            return self._arrays[name][start:stop].tolist()
        edges = self._edges(name)[start : stop + 1].tolist()
        first, last = edges[0], edges[-1]
        if not isinstance(kind, list):
            text = self._arrays[items_of(name)][first:last].tobytes()
            return [text[a - first : b - first].decode(errors="replace") for a, b in pairwise(edges)]
        items = self.values(kind[0], first, last, items_of(name))
        return [items[a - first : b - first] for a, b in pairwise(edges)]
