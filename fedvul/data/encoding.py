"""A representation and an encoder turn functions into sequences of ids, in training and in a scan alike."""

import gc
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from fedvul.analysis.code import Code, language_in
from fedvul.core.pool import parallel_map
from fedvul.data.representations import Representation

R = TypeVar("R")


class Encoded(NamedTuple):
    """An encoder returns one of these for each text or graph."""

    sequences: Sequence[Sequence[int] | np.ndarray]  #: The ids form one sequence, or one a window; none is empty.
    cut: bool = False  #: It is true if part of the function is in no sequence.


class Encoder(Protocol):
    def encode(self, texts: list[Any], /) -> list[Encoded]:
        """Takes texts, or graphs if that is the form of the representation."""

    def fingerprint(self) -> str:
        """Returns a text that changes whenever the ids would."""


class Row(NamedTuple):
    """A row is one function, with the sequences of all its slices or windows."""

    sequences: list[Any]
    cut: bool
    parse: str | None


def map_rows(
    use: Callable[[list[Row]], R], codes: Iterable[str], representation: Representation, encoder: Encoder, size: int
) -> Iterator[R]:
    """Encodes `size` functions at a time in the pool, and yields in order what `use` makes of them there."""
    remaining = iter(codes)
    chunks = iter(lambda: list(islice(remaining, size)), [])

    def compute(chunk: list[str]) -> R:
        with _collector_paused():
            return use(_rows(representation, encoder, chunk))

    return parallel_map(compute, chunks) if survive_a_fork(representation, encoder) else map(compute, chunks)


def survive_a_fork(*parts: object) -> bool:
    """A plug-in may hold state, threads or a GPU, none of which does."""
    return all(type(part).__module__.startswith("fedvul.") for part in parts)


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Analysis makes millions of small objects, and looking for cycles among them would take a fifth of its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _rows(representation: Representation, encoder: Encoder, codes: list[str]) -> list[Row]:
    views = [representation.render(code) for code in codes]
    groups = [(view or [""]) if isinstance(view, list) else [view] for view in views]
    inputs = [_in_language_of(code, part) for code, group in zip(codes, groups, strict=True) for part in group]
    encoded = iter(encoder.encode(inputs))
    rows = []
    for view, group in zip(views, groups, strict=True):
        parts = list(islice(encoded, len(group)))
        sequences = [sequence for part in parts for sequence in part.sequences]
        cut = any(part.cut for part in parts) or getattr(view, "cut", False)
        rows.append(Row(sequences, cut, getattr(view, "parse", None)))
    return rows


def _in_language_of(code: str, part: Any) -> Any:
    """An encoder may cut a text into tokens again, and a plug-in's plain string would be cut as C."""
    return Code(part, language_in(code).name) if type(part) is str and isinstance(code, Code) else part
