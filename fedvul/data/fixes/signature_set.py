"""A set of signatures is an Arrow table. Its file is Parquet, which any data tool can open."""

import hashlib
import io
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from fedvul.core.errors import InputError, first_line
from fedvul.core.storage import write_bytes
from fedvul.core.validation import Stored
from fedvul.data.fixes.signature import NAMELESS, Change, Form, Signature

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
        "family": pa.string(),
    }
)


class SignatureSet:
    def __init__(self, table: pa.Table) -> None:
        self.table = table.combine_chunks()

    @classmethod
    def of(cls, signatures: Iterable[Signature]) -> "SignatureSet":
        """Keeps one of each signature, in the order given."""
        unique: dict[tuple[Any, ...], Signature] = {}
        for one in signatures:
            changes = tuple((*change[:3], tuple(change.added)) for change in one.changes)
            key = (one.name, one.is_region, tuple(one.shapes), tuple(one.wordings), changes)
            unique[key] = _pooled(unique[key], one) if key in unique else one
        return as_set(unique.values())

    @classmethod
    def joined(cls, parts: Sequence["SignatureSet"]) -> "SignatureSet":
        """Puts sets end to end, without looking for copies."""
        return cls(pa.concat_tables([part.table for part in parts]) if parts else SCHEMA.empty_table())

    def __len__(self) -> int:
        return self.table.num_rows

    def __getitem__(self, row: int) -> Signature:
        return signature_of(self.table.slice(row, 1).to_pylist()[0])

    def __iter__(self) -> Iterator[Signature]:
        return (signature_of(row) for batch in self.table.to_batches(1024) for row in batch.to_pylist())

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
                table = file.read(SCHEMA.names, use_threads=False)
            if "family" not in table.column_names:  # The release that wrote it read only C and C++.
                table = table.append_column("family", pa.repeat("c", table.num_rows))
            found = cls(table.cast(SCHEMA))
            if fault := "a value is missing" if found._has_nulls() else found.misfit():
                raise ValueError(fault)
        except (OSError, ValueError, KeyError, pa.ArrowException) as error:
            raise InputError(
                f"{source} is damaged, or is no signature file ({first_line(error)}). Build it again with "
                "`fedvul fixes build`."
            ) from error
        return found

    def misfit(self) -> str | None:
        """Names a fault that matching would trip over, if any signature has one. It has no loop over the rows."""
        changes = pc.list_flatten(self.table["changes"])
        start, end = (pc.struct_field(changes, name).to_numpy() for name in ("start", "end"))
        lists = ("changes", "shapes", "wordings", "weights")
        counts, length, *others = (pc.list_value_length(self.table[name]).to_numpy() for name in lists)
        if not (length.all() and counts.all()):
            return "a signature has no statement or no change"
        if not all(np.array_equal(other, length) for other in others):
            return "the lists of statements differ in length, so they do not fit each other"
        if not pc.list_flatten(self.table["weights"]).to_numpy().all():
            return "a statement has an impossible weight"
        if not ((start >= 0) & (start <= end) & (end <= np.repeat(length, counts))).all():
            return "a change lies outside the function"
        forms = pc.struct_field(changes, "form")
        first, every = (set(pc.unique(some).to_pylist()) for some in (forms.take(counts.cumsum() - counts), forms))
        return None if first <= set(NAMELESS) and every <= set(get_args(Form)) else "a change has an unknown form"

    def _has_nulls(self) -> bool:
        changes = pc.list_flatten(self.table["changes"])
        columns = [*(self.table[name] for name in SCHEMA.names if name != "time"), *changes.flatten()]
        lists = [pc.list_flatten(column) for column in columns if pa.types.is_list(column.type)]
        return any(column.null_count for column in (*columns, *lists))


def as_set(signatures: Iterable[Signature]) -> SignatureSet:
    """Merges nothing, unlike `SignatureSet.of`, under which one site's signature could alter another's."""
    return SignatureSet(pa.Table.from_pylist(list(map(row_of, signatures)), SCHEMA))


def is_signature_file(path: Path) -> bool:
    """Tells a signature file from a table of pairs, which may be Parquet too."""
    try:
        return _VERSION_KEY in (pq.read_schema(path).metadata or {})
    except (OSError, pa.ArrowException):
        return False


def refuse_to_overwrite(path: Path) -> None:
    """Lets a signature file be replaced, and nothing else."""
    if path.is_file() and path.stat().st_size and not is_signature_file(path):
        raise InputError(f"{path} exists and is no signature file, so it is not overwritten. Choose another name.")


def row_of(signature: Signature) -> dict[str, Any]:
    return signature._asdict() | {"changes": [change._asdict() for change in signature.changes]}


def signature_of(row: dict[str, Any]) -> Signature:
    changes = [Change(**change) for change in row["changes"]]
    return Signature(**row)._replace(changes=changes, ids=tuple(row["ids"]), cwes=tuple(row["cwes"]))


def _pooled(first: Signature, second: Signature) -> Signature:
    """Pools the ids and CWEs of two copies. A shared signature has no origin, so the other copy's is kept."""
    ids, cwes = (tuple(dict.fromkeys(both)) for both in (first.ids + second.ids, first.cwes + second.cwes))
    fixed, is_minor = sorted({*first.fixed, *second.fixed}), first.is_minor and second.is_minor
    kept = first if first.project or first.commit or first.path else second
    return kept._replace(ids=ids, cwes=cwes, fixed=fixed, is_minor=is_minor)
