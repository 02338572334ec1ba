"""Functions as sequences of integer ids, computed once and mapped from a disk cache."""

import hashlib
import inspect
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from fedvul.analysis import lexer
from fedvul.core.progress import track
from fedvul.core.storage import cache_folder, replacing
from fedvul.data.representations import Representation
from fedvul.data.samples import Samples

_SCHEMA = pa.schema({"sequences": pa.list_(pa.list_(pa.int32())), "cut": pa.bool_()})
_CHUNK = 512


class Encoded(NamedTuple):
    sequences: Sequence[Sequence[int] | np.ndarray]  # one, or a window each; none is empty
    cut: bool = False  # whether part of the function is in no sequence


class Encoder(Protocol):
    def encode(self, texts: list[Any], /) -> list[Encoded]:
        """Takes texts, or graphs if that is the form of the representation."""

    def fingerprint(self) -> str:
        """Changes whenever the ids would."""


class _Chunk(NamedTuple):
    ids: np.ndarray
    sequence_starts: np.ndarray  # into ids
    function_starts: np.ndarray  # into sequence_starts


@dataclass(frozen=True)
class Features:
    chunks: list[_Chunk]
    cut: np.ndarray
    lengths: np.ndarray  # the ids of each function, over all its sequences

    @classmethod
    def of(cls, batches: Iterable[pa.RecordBatch]) -> "Features":
        chunks, cut, lengths = [], [np.empty(0, bool)], [np.empty(0, int)]
        for batch in batches:
            functions = batch["sequences"]
            sequences = functions.values
            chunk = _Chunk(sequences.values.to_numpy(), sequences.offsets.to_numpy(), functions.offsets.to_numpy())
            chunks.append(chunk)
            cut.append(batch["cut"].to_numpy(zero_copy_only=False))
            lengths.append(np.diff(chunk.sequence_starts[chunk.function_starts]))
        return cls(chunks, np.concatenate(cut), np.concatenate(lengths))

    def __len__(self) -> int:
        return len(self.cut)

    def sequences(self, row: int) -> list[np.ndarray]:
        ids, starts, functions = self.chunks[row // _CHUNK]
        first, end = functions[row % _CHUNK : row % _CHUNK + 2]
        return [ids[starts[index] : starts[index + 1]] for index in range(first, end)]


def featurize(codes: Iterable[str], representation: Representation, encoder: Encoder) -> Features:
    return Features.of(_batches(codes, representation, encoder))


def cached_features(samples: Samples, representation: Representation, encoder: Encoder) -> Features:
    recipe = (samples.code_sha256, repr(representation), encoder.fingerprint(), _sources(representation, encoder))
    path = cache_folder("features") / f"{hashlib.sha256(repr(recipe).encode()).hexdigest()}.arrow"
    try:
        return _mapped(path)
    except (OSError, pa.ArrowInvalid):  # not there yet, or damaged
        codes = track(samples.codes(), "Computing features", len(samples))
        with replacing(path) as side, pa.ipc.new_file(str(side), _SCHEMA) as writer:
            for batch in _batches(codes, representation, encoder):
                writer.write_batch(batch)
        return _mapped(path)


def _batches(codes: Iterable[str], representation: Representation, encoder: Encoder) -> Iterator[pa.RecordBatch]:
    remaining = iter(codes)
    while texts := [representation.render(code) for code in islice(remaining, _CHUNK)]:
        encoded = encoder.encode(texts)
        yield pa.record_batch([[item.sequences for item in encoded], [item.cut for item in encoded]], schema=_SCHEMA)


def _mapped(path: Path) -> Features:
    reader = pa.ipc.open_file(pa.memory_map(str(path)))
    return Features.of(reader.get_batch(index) for index in range(reader.num_record_batches))


def _sources(*parts: Any) -> list[str]:
    """The code that computes the features, so that editing a plug-in never serves stale ones."""
    modules = [lexer, *(inspect.getmodule(type(part)) for part in parts)]
    paths = [Path(getattr(module, "__file__", None) or "") for module in modules]
    # Code typed into a notebook has no file: its features are reused for as long as its class lives.
    unsaved = str([id(type(part)) for part in parts])
    return [hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else unsaved for path in paths]
