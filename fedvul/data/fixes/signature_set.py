"""A set of signatures is an Arrow table. Its file is Parquet, which any data tool can open."""

import hashlib
import io
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from fedvul.core.errors import InputError, first_line
from fedvul.core.storage import write_bytes
from fedvul.core.validation import Stored
from fedvul.data.fixes.signature import NAMELESS, Change, Signature

_VERSION_KEY = b"fedvul_fixes_format_version"
_HASHES, _TEXTS = pa.list_(pa.uint32()), pa.list_(pa.string())
_CHANGE = {"form": pa.string(), "start": pa.int32(), "end": pa.int32(), "removed": _HASHES, "added": _HASHES}
SCHEMA = pa.schema(
    {
        **{"name": pa.uint32(), "is_region": pa.bool_(), "shapes": _HASHES, "wordings": _HASHES},
        "weights": pa.list_(pa.int8()),
        "changes": pa.list_(pa.struct(_CHANGE | {"adds_branch": pa.bool_(), "subjects": _HASHES})),
        **{"fixed": _HASHES, "is_minor": pa.bool_(), "ids": _TEXTS, "cwes": _TEXTS},
        **{"project": pa.string(), "commit": pa.string(), "path": pa.string(), "time": pa.float64()},
    }
)


class SignatureSet:
    def __init__(self, table: pa.Table) -> None:
        self.table = table.combine_chunks()

    @classmethod
    def of(cls, signatures: Iterable[Signature]) -> "SignatureSet":
        """Keeps one of each signature, in the order given. Copies of one fix pool their ids and CWEs."""
        unique: dict[tuple[Any, ...], Signature] = {}
        for one in signatures:
            changes = tuple((*change[:3], tuple(change.added)) for change in one.changes)
            first = unique.setdefault(key := (one.name, tuple(one.wordings), changes), one)
            if first is not one:
                ids, cwes = (tuple(dict.fromkeys(both)) for both in (first.ids + one.ids, first.cwes + one.cwes))
                fixed, is_minor = sorted({*first.fixed, *one.fixed}), first.is_minor and one.is_minor
                unique[key] = first._replace(ids=ids, cwes=cwes, fixed=fixed, is_minor=is_minor)
        rows = [one._asdict() | {"changes": [change._asdict() for change in one.changes]} for one in unique.values()]
        return cls(pa.Table.from_pylist(rows, SCHEMA))

    @classmethod
    def joined(cls, parts: Sequence["SignatureSet"]) -> "SignatureSet":
        """Puts sets end to end, without looking for copies."""
        return cls(pa.concat_tables([part.table for part in parts]) if parts else SCHEMA.empty_table())

    def __len__(self) -> int:
        return self.table.num_rows

    def __getitem__(self, row: int) -> Signature:
        return _signature(self.table.slice(row, 1).to_pylist()[0])

    def __iter__(self) -> Iterator[Signature]:
        return (_signature(row) for batch in self.table.to_batches(1024) for row in batch.to_pylist())

    def flattened(self, column: str) -> tuple[np.ndarray, np.ndarray]:
        """Returns the entries of a column of lists, and the row of each."""
        lists = self.table[column]
        return pc.list_flatten(lists).to_numpy(), pc.list_parent_indices(lists).to_numpy().astype(np.int32)

    @cached_property
    def as_bytes(self) -> bytes:
        """Gives the content of the set's file."""
        stamped = self.table.replace_schema_metadata({_VERSION_KEY: str(Stored.newest_version)})
        pq.write_table(stamped, file := io.BytesIO(), compression="zstd", write_page_checksum=True)
        return file.getvalue()

    @property
    def digest(self) -> str:
        """Identifies the content, at a fraction of the cost of `as_bytes`."""
        total = hashlib.sha256()
        for buffer in (
            buffer for column in self.table.columns for chunk in column.chunks for buffer in chunk.buffers()
        ):
            total.update(b"%d:%b" % (len(buffer), buffer) if buffer else b"")
        return total.hexdigest()

    def write(self, path: Path) -> None:
        write_bytes(path, self.as_bytes)

    @classmethod
    def read(cls, source: Path | pa.NativeFile) -> "SignatureSet":
        try:
            with pq.ParquetFile(source, page_checksum_verification=True) as file:
                Stored.refuse_if_later(Path(str(source)), int((file.schema_arrow.metadata or {})[_VERSION_KEY]))
                found = cls(file.read(SCHEMA.names, use_threads=False).cast(SCHEMA))
            found._check()
        except (OSError, ValueError, KeyError, pa.ArrowException) as error:
            raise InputError(
                f"{source} is damaged, or is no signature file ({first_line(error)}). Build it again with "
                "`fedvul fixes build`."
            ) from error
        return found

    def _check(self) -> None:
        """Refuses a table that matching would trip over, without a loop over its rows."""
        table, changes = self.table, pc.list_flatten(self.table["changes"])
        start, end, form = (pc.struct_field(changes, name) for name in ("start", "end", "form"))
        columns = [*(table[name] for name in SCHEMA.names if name != "time"), *changes.flatten()]
        lists = [pc.list_flatten(column) for column in columns if pa.types.is_list(column.type)]
        if any(column.null_count for column in (*columns, *lists)):
            raise ValueError("a value is missing")
        sizes = {name: pc.list_value_length(table[name]).to_numpy() for name in ("shapes", "wordings", "weights")}
        counts, length = pc.list_value_length(table["changes"]).to_numpy(), sizes["shapes"]
        start, end = start.to_numpy(), end.to_numpy()
        if not (
            all(np.array_equal(size, length) for size in sizes.values())
            and length.all() and counts.all() and self.flattened("weights")[0].all()
            and ((start >= 0) & (start <= end) & (end <= np.repeat(length, counts))).all()
            and set(form.take(counts.cumsum() - counts).to_pylist()) <= set(NAMELESS)
            and set(pc.unique(form).to_pylist()) <= {*NAMELESS, *NAMELESS.values()}
        ):  # fmt: skip
            raise ValueError("a signature's parts do not fit each other")


def is_signature_file(path: Path) -> bool:
    """Tells a signature file from a table of pairs, which may be Parquet too."""
    try:
        return _VERSION_KEY in (pq.read_schema(path).metadata or {})
    except (OSError, pa.ArrowException):
        return False


def _signature(row: dict[str, Any]) -> Signature:
    changes = [Change(**change) for change in row["changes"]]
    return Signature(**row)._replace(changes=changes, ids=tuple(row["ids"]), cwes=tuple(row["cwes"]))
