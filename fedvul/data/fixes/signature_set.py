"""A set of signatures is kept by column. Its file is safetensors, with a format version and a checksum."""

import hashlib
import math
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, get_args

import numpy as np
import safetensors.numpy

from fedvul.core.errors import InputError, first_line, needing_full_install
from fedvul.core.storage import write_bytes
from fedvul.core.validation import Stored
from fedvul.data.fixes import SIGNATURE_FILE
from fedvul.data.fixes.columns import Arrays, Columns, arrays_of, check, items_of, sizes_of
from fedvul.data.fixes.signature import NAMELESS, Change, Form, Signature

_VERSION_KEY, _CHECKSUM_KEY = "fedvul_fixes_format_version", "sha256"
_PARQUET = b"PAR1"  # A file of the first format starts and ends with this.
_HASHES = [np.uint32]
_CHANGE = {"form": str, "start": np.int32, "end": np.int32, "removed": _HASHES, "added": _HASHES}
SCHEMA: dict[str, Any] = {
    **{"name": np.uint32, "is_region": np.bool_, "shapes": _HASHES, "wordings": _HASHES, "weights": [np.int8]},
    "changes": [_CHANGE | {"adds_branch": np.bool_, "subjects": _HASHES}],
    **{"fixed": _HASHES, "is_minor": np.bool_, "ids": [str], "cwes": [str]},
    **{"project": str, "commit": str, "path": str, "time": np.float64, "family": str},
}


class _Format(Stored):
    newest_version = 2


class SignatureSet:
    def __init__(self, arrays: Arrays) -> None:
        self.arrays, self._columns = arrays, Columns(arrays)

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
        if len(parts) < 2:
            return parts[0] if parts else as_set([])
        return cls({name: np.concatenate([part.arrays[name] for part in parts]) for name in parts[0].arrays})

    def __len__(self) -> int:
        return len(self.arrays["name"])

    def __getitem__(self, row: int) -> Signature:
        return signature_of(self._columns.values(SCHEMA, row, row + 1)[0])

    def __iter__(self) -> Iterator[Signature]:
        batches = (self._columns.values(SCHEMA, start, start + 1024) for start in range(0, len(self), 1024))
        return (signature_of(row) for batch in batches for row in batch)

    @property
    def families(self) -> set[str]:
        return set(self._columns.values(str, 0, len(self), "family"))

    def flattened(self, column: str) -> tuple[np.ndarray, np.ndarray]:
        """Returns the entries of a column of lists, and the row of each."""
        return self.arrays[items_of(column)], np.arange(len(self), dtype=np.int32).repeat(self.arrays[sizes_of(column)])

    @cached_property
    def as_bytes(self) -> bytes:
        """Gives the content of the set's file."""
        checksum = np.frombuffer(bytes.fromhex(self.digest), np.uint8)
        stamp: Arrays = {_VERSION_KEY: np.array([_Format.newest_version], np.int64), _CHECKSUM_KEY: checksum}
        return safetensors.numpy.save(self.arrays | stamp)

    @cached_property
    def digest(self) -> str:
        """Identifies the content. A file carries it as its checksum, so its recipe is part of the format."""
        total = hashlib.sha256()
        for name, array in sorted(self.arrays.items()):
            total.update(f"{name} {array.size}\n".encode())
            total.update(array.data)
        return total.hexdigest()

    def write(self, path: Path) -> None:
        write_bytes(path, self.as_bytes)

    @classmethod
    def read(cls, path: Path, content: bytes | None = None) -> "SignatureSet":
        """Reads a file of either format. With `content`, the path only names it in a message."""
        try:
            content = path.read_bytes() if content is None else content
            is_parquet = content.startswith(_PARQUET)
            arrays = _parquet_arrays(path) if is_parquet else safetensors.numpy.load(content)
            _Format.refuse_if_later(path, arrays.pop(_VERSION_KEY).item())
            checksum, found = arrays.pop(_CHECKSUM_KEY, np.zeros(0)), cls(arrays)
            check(SCHEMA, arrays, len(found))
            if unknown := arrays.keys() - as_set([]).arrays.keys():
                raise ValueError(f"its column {min(unknown)!r} is unknown")
            if not is_parquet and checksum.tobytes().hex() != found.digest:
                raise ValueError("its checksum is wrong")
            if fault := found.misfit():
                raise ValueError(fault)
        except (OSError, ValueError, KeyError, TypeError, safetensors.SafetensorError) as error:
            raise InputError(
                f"{path} is damaged, or is no signature file ({first_line(error)}). Build it again with "
                "`fedvul fixes build`."
            ) from error
        return found

    def misfit(self) -> str | None:
        """Names a fault that matching would trip over, if any signature has one."""
        start, end = (self.arrays[f"changes.items.{name}"] for name in ("start", "end"))
        counts, length, *others = (self.arrays[sizes_of(name)] for name in ("changes", "shapes", "wordings", "weights"))
        if not (length.all() and counts.all()):
            return "a signature has no statement or no change"
        if not all(np.array_equal(other, length) for other in others):
            return "the lists of statements differ in length, so they do not fit each other"
        if not self.arrays[items_of("weights")].all():
            return "a statement has an impossible weight"
        if not ((start >= 0) & (start <= end) & (end <= np.repeat(length, counts))).all():
            return "a change lies outside the function"
        forms = self._columns.values(str, 0, len(start), "changes.items.form")
        first = {forms[at] for at in (counts.cumsum() - counts).tolist()}
        return None if first <= set(NAMELESS) and set(forms) <= set(get_args(Form)) else "a change has an unknown form"


def as_set(signatures: Iterable[Signature]) -> SignatureSet:
    """Merges nothing, unlike `SignatureSet.of`, under which one site's signature could alter another's."""
    return SignatureSet(arrays_of(SCHEMA, list(signatures)))


def _parquet_arrays(path: Path) -> Arrays:
    converted = path.with_suffix(Path(SIGNATURE_FILE).suffix)
    remedy = f"Convert it once with the full fedvul: `fedvul fixes build {path} --out {converted}`."
    with needing_full_install(f"{path} is a signature file of the first format, and reading it", remedy):
        from fedvul.data.fixes.parquet import read_arrays
    return read_arrays(path, SCHEMA, _VERSION_KEY)


def is_signature_file(path: Path) -> bool:
    """Tells a signature file from a table of pairs, by the version's key in its header or in Parquet's footer."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                if not (header := file.read(4096)).startswith(_PARQUET):
                    return header[8:10] == b'{"' and _VERSION_KEY.encode() in header
                file.seek(-8, os.SEEK_END)
                file.seek(-8 - int.from_bytes(file.read(4), "little"), os.SEEK_END)
                return _VERSION_KEY.encode() in file.read()
    return False


def refuse_to_overwrite(path: Path) -> None:
    """Lets a signature file be replaced, and nothing else."""
    if path.is_file() and path.stat().st_size and not is_signature_file(path):
        raise InputError(f"{path} exists and is no signature file, so it is not overwritten. Choose another name.")


def row_of(signature: Signature) -> dict[str, Any]:
    return signature._asdict() | {"changes": [change._asdict() for change in signature.changes]}


def signature_of(row: dict[str, Any]) -> Signature:
    changes = [Change(**change) for change in row["changes"]]
    time = None if math.isnan(row.get("time", math.nan)) else row["time"]  # An array holds None as NaN.
    return Signature(**row)._replace(changes=changes, ids=tuple(row["ids"]), cwes=tuple(row["cwes"]), time=time)


def _pooled(first: Signature, second: Signature) -> Signature:
    """Pools the ids and CWEs of two copies. A shared signature has no origin, so the other copy's is kept."""
    ids, cwes = (tuple(dict.fromkeys(both)) for both in (first.ids + second.ids, first.cwes + second.cwes))
    fixed, is_minor = sorted({*first.fixed, *second.fixed}), first.is_minor and second.is_minor
    kept = first if first.project or first.commit or first.path else second
    return kept._replace(ids=ids, cwes=cwes, fixed=fixed, is_minor=is_minor)
