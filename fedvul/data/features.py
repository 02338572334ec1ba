"""Features are rows as a network reads them. Those of source code are integer ids, mapped from the disk cache."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa

from fedvul.analysis.language import LANGUAGES
from fedvul.core.cache import cached, code_digest
from fedvul.core.errors import InputError
from fedvul.core.progress import log, track
from fedvul.data.encoding import Encoded as Encoded
from fedvul.data.encoding import Encoder, map_rows
from fedvul.data.evident_languages import refuse_unnamed_language
from fedvul.data.readers import READERS
from fedvul.data.representations import Representation
from fedvul.data.row_languages import read_as
from fedvul.data.samples import Samples, batch_of

_SCHEMA = pa.schema({"sequences": pa.list_(pa.list_(pa.int32())), "cut": pa.bool_(), "parse": pa.string()})
_CHUNK = 512


class _Chunk(NamedTuple):
    ids: np.ndarray
    sequence_starts: np.ndarray  # into ids
    function_starts: np.ndarray  # into sequence_starts

    def sequences(self, index: int) -> list[Any]:
        ids, starts, functions = self
        return [ids[starts[at] : starts[at + 1]] for at in range(*functions[index : index + 2])]


class _Inputs(NamedTuple):
    """Inputs that are not text reach the network as they are."""

    inputs: Sequence[Any]
    start: int

    def sequences(self, index: int) -> list[Any]:
        return [self.inputs[self.start + index]]


@dataclass(frozen=True)
class Features:
    chunks: list[_Chunk | _Inputs]
    cut: np.ndarray
    lengths: np.ndarray  # the ids of each function, over all its sequences

    @classmethod
    def of(cls, batches: Iterable[pa.RecordBatch]) -> "Features":
        chunks: list[_Chunk | _Inputs] = []
        cut, lengths = [np.empty(0, bool)], [np.empty(0, int)]
        for batch in batches:
            functions = batch["sequences"]
            sequences = functions.values
            chunk = _Chunk(sequences.values.to_numpy(), sequences.offsets.to_numpy(), functions.offsets.to_numpy())
            chunks.append(chunk)
            cut.append(batch["cut"].to_numpy(zero_copy_only=False))
            lengths.append(np.diff(chunk.sequence_starts[chunk.function_starts]))
        return cls(chunks, np.concatenate(cut), np.concatenate(lengths))

    @classmethod
    def of_inputs(cls, inputs: Sequence[Any]) -> "Features":
        count = len(inputs)
        return cls([_Inputs(inputs, at) for at in range(0, count, _CHUNK)], np.zeros(count, bool), np.ones(count, int))

    def __len__(self) -> int:
        return len(self.cut)

    @property
    def inputs(self) -> list[Any]:
        """Returns every row's input, for data that is not source code."""
        return [self.sequences(row)[0] for row in range(len(self))]

    def extended(self, more: "Features") -> "Features":
        """Appends the rows of `more`, after unused ones that fill up a chunk. No ids are copied."""
        unused = (0, -len(self) % _CHUNK)
        cut, lengths = np.pad(self.cut, unused), np.pad(self.lengths, unused)
        return Features(self.chunks + more.chunks, np.append(cut, more.cut), np.append(lengths, more.lengths))

    def sequences(self, row: int) -> list[Any]:
        return self.chunks[row // _CHUNK].sequences(row % _CHUNK)


def featurize(codes: Iterable[str], representation: Representation, encoder: Encoder) -> Features:
    return Features.of(_batches(codes, representation, encoder))


def representation_for(samples: Samples, representation: Representation) -> Representation:
    """Returns `representation`, or its substitute if the samples are slices already."""
    reader = READERS.find(samples.format)
    return representation.for_slices() if reader and reader.sliced else representation


def cached_features(samples: Samples, representation: Representation, encoder: Encoder) -> Features:
    representation = representation_for(samples, representation)
    unread = [name for name in samples.categories("language")[0] if name and not read_as(name)]
    if unread and representation.needs_statements:
        raise InputError(
            f"data.representation {representation.name} needs the statements of each function, and fedvul cannot read "
            f"{', '.join(unread)}. Leave those rows out with data.languages, or use a text model on `raw`."
        )

    def write(file: IO[bytes]) -> None:
        if representation.needs_statements:
            refuse_unnamed_language(samples, representation.name)
        with pa.ipc.new_file(file, _SCHEMA) as writer:
            for batch in _batches(track(samples.codes(), "Computing features", len(samples)), representation, encoder):
                writer.write_batch(batch)

    key = (samples.inputs_sha256, repr(representation), encoder.fingerprint())
    version = code_digest(type(representation), type(encoder), *LANGUAGES.entries().values())
    stored = pa.ipc.open_file(cached("features", key, write, version))
    batches = [stored.get_batch(index) for index in range(stored.num_record_batches)]
    _report_parsing(pa.Table.from_batches(batches, _SCHEMA)["parse"], samples.column("label"))
    return Features.of(batches)


def _batches(codes: Iterable[str], representation: Representation, encoder: Encoder) -> Iterator[pa.RecordBatch]:
    return map_rows(lambda rows: batch_of(list(rows), _SCHEMA), codes, representation, encoder, _CHUNK)


def _report_parsing(parses: pa.ChunkedArray, labels: np.ndarray) -> None:
    """Counts by label, since code that fails to parse is often of one class."""
    if parses.null_count < len(parses):
        masks = (parses.to_numpy() == name for name in ("clean", "repaired", "tokens"))
        counts = (f"{mask.sum():,} ({(labels[mask] > 0).sum():,} vulnerable)" for mask in masks)
        log.info("Functions parsed: %s as written, %s after repair, %s as bare tokens.", *counts)
