"""The sample table: what every reader produces and everything else consumes."""

import hashlib
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

SPLITS = ("train", "val", "test")


class Sample(NamedTuple):
    code: str
    label: int  # 1 is vulnerable
    cwes: tuple[str, ...] = ()  # as "CWE-89"; safe rows may carry them too, so they are never a label
    project: str = ""
    commit: str = ""
    pair: str = ""  # shared by a vulnerable function and its fix
    flaw_lines: tuple[int, ...] = ()  # from 1
    language: str = ""  # "c", "cpp", "c/cpp", "python"...; empty where unknown
    split: str = ""  # one of SPLITS, where the data set has its own
    id: str = ""  # reading fills it in where it is missing, and makes it unique
    program: str = ""  # shared by the parts of one test case, which a split keeps together
    time: float | None = None  # seconds since 1970
    file: str = ""  # the `File.name` that it was read from
    client: str = ""  # its owner, where the data names one


class Rejected(NamedTuple):
    """A row that cannot be a sample. It is counted and reported, and reading goes on."""

    reason: str  # a few words, the same for every such row
    where: str  # the file and the line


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
        "program": pa.string(),
        "time": pa.float64(),
        "file": pa.string(),
        "client": pa.string(),
        "fingerprint": pa.int64(),  # derived: equal for texts that differ only in layout and comments
    }
)


@dataclass(frozen=True)
class Samples:
    table: pa.Table
    format: str = ""  # the reader's name
    synthetic: bool = False
    rejected: dict[str, int] = field(default_factory=dict)  # rows that could not be read, by reason

    is_code: ClassVar[bool] = True

    @classmethod
    def of(cls, samples: Iterable[Sample]) -> "Samples":
        return cls(pa.Table.from_batches(record_batches(samples), SCHEMA))

    def __len__(self) -> int:
        return self.table.num_rows

    def column(self, name: str) -> np.ndarray:
        return self.table[name].to_numpy()

    def categories(self, name: str) -> tuple[list[str], np.ndarray]:
        """A column's distinct values as sorted text, and each row's place among them. `cwe` is a row's first CWE."""
        if name == "cwe":
            values = pc.binary_join(pc.list_slice(self.table["cwes"], 0, 1), "")
        else:
            values = self.table[name].cast(pa.string()).fill_null("")
        distinct = pc.unique(values).sort()
        return distinct.to_pylist(), pc.index_in(values, distinct).to_numpy().astype(np.int64)

    def codes(self) -> Iterator[str]:
        for batch in self.table.select(["code"]).to_batches(1024):
            yield from batch["code"].to_pylist()

    def inputs(self) -> Iterator[Any]:
        """Yields what a model is to read of each row."""
        return self.codes()

    def targets(self) -> np.ndarray:
        """Returns what a model is to predict for each row."""
        return self.column("label")

    def rows_of(self, split: str) -> np.ndarray:
        return np.flatnonzero(pc.equal(self.table["split"], split).to_numpy())

    def take(self, rows: np.ndarray) -> Self:
        return replace(self, table=self.table.take(rows))

    def where(self, keep: np.ndarray) -> Self:
        """The rows of a mask. Unlike `take`, it never gathers a mapped table into memory first."""
        return self if keep.all() else replace(self, table=self.table.filter(keep))

    def with_column(self, name: str, values: pa.Array) -> Self:
        return replace(self, table=self.table.set_column(SCHEMA.get_field_index(name), name, values))

    @property
    def inputs_sha256(self) -> str:
        return self.code_sha256

    @cached_property
    def code_sha256(self) -> str:
        """Identifies the texts and their order, whatever file they came from."""
        digest = hashlib.sha256()
        for code in self.codes():
            digest.update(hashlib.sha256(code.encode()).digest())
        return digest.hexdigest()


def record_batches(samples: Iterable[Sample], size: int = 2048) -> Iterator[pa.RecordBatch]:
    chunk: list[tuple] = []
    characters = 0
    for sample in samples:
        chunk.append((*sample, digest64(squeezed(sample.code))))
        characters += len(sample.code)
        if len(chunk) == size or characters > 32 << 20:
            yield _batch(chunk)
            chunk, characters = [], 0
    if chunk:
        yield _batch(chunk)


def _batch(rows: list[tuple]) -> pa.RecordBatch:
    return pa.record_batch([list(column) for column in zip(*rows, strict=True)], schema=SCHEMA)


_LITERAL_OR_COMMENT = re.compile(rb"""("(?:\\.|[^"\\\n])*+"?|'(?:\\.|[^'\\\n])')|//[^\n]*|/\*.*?(?:\*/|\Z)""", re.S)


def squeezed(code: str) -> bytes:
    """The text without comments or white space. Tokens would take several times as long as all the rest of reading."""
    text = code.encode()
    if b"/*" in text or b"//" in text:
        text = _LITERAL_OR_COMMENT.sub(lambda match: match[1] or b"", text)
    return text.translate(None, b" \t\n\r\f\v")


def digest64(content: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(content, digest_size=8).digest(), "little", signed=True)
