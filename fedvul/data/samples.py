"""The sample table: what every reader produces and everything else consumes."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa

SPLITS = ("train", "val", "test")


class Sample(NamedTuple):
    code: str
    label: int  # 1 is vulnerable
    cwes: tuple[str, ...] = ()  # as "CWE-89"; safe rows may carry them too, so they are never a label
    project: str = ""
    commit: str = ""
    pair: str = ""  # shared by a vulnerable function and its fix
    flaw_lines: tuple[int, ...] = ()  # from 1
    language: str = ""
    split: str = ""  # one of SPLITS, where the data set has its own
    id: str = ""


SCHEMA = pa.schema(
    {
        "code": pa.large_string(),
        "label": pa.int8(),
        "cwes": pa.list_(pa.string()),
        "project": pa.string(),
        "commit": pa.string(),
        "pair": pa.string(),
        "flaw_lines": pa.list_(pa.int32()),
        "language": pa.string(),
        "split": pa.string(),
        "id": pa.string(),
    }
)


@dataclass(frozen=True)
class Samples:
    table: pa.Table

    @classmethod
    def of(cls, samples: Iterable[Sample]) -> "Samples":
        return cls(pa.Table.from_batches(record_batches(samples), SCHEMA))

    def __len__(self) -> int:
        return self.table.num_rows

    def column(self, name: str) -> np.ndarray:
        return self.table[name].to_numpy()

    def codes(self) -> Iterator[str]:
        for batch in self.table.select(["code"]).to_batches(1024):
            yield from batch["code"].to_pylist()

    def rows_of(self, split: str) -> np.ndarray:
        return np.flatnonzero(self.column("split") == split)

    def take(self, rows: np.ndarray) -> "Samples":
        return Samples(self.table.take(rows))

    @cached_property
    def code_sha256(self) -> str:
        """Identifies the texts and their order, whatever file they came from."""
        digest = hashlib.sha256()
        for code in self.codes():
            digest.update(hashlib.sha256(code.encode()).digest())
        return digest.hexdigest()


def record_batches(samples: Iterable[Sample], size: int = 2048) -> Iterator[pa.RecordBatch]:
    remaining = iter(samples)
    while chunk := list(islice(remaining, size)):
        yield pa.record_batch([list(column) for column in zip(*chunk, strict=True)], schema=SCHEMA)
