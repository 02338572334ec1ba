"""From a path to the sample table, by way of a disk cache that is mapped into memory."""

import inspect
import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa

from fedvul.core.errors import InputError
from fedvul.core.progress import log, track
from fedvul.core.storage import remove, replacing
from fedvul.data.cache import cache_entry, digest
from fedvul.data.files import disk_files, open_files
from fedvul.data.readers import READERS, Reader, Source
from fedvul.data.samples import SCHEMA, Samples, record_batches
from fedvul.data.screening import Screening


def cached_samples(root: Path, reader: Reader | None, columns: dict[str, str]) -> Samples:
    # One entry for each way of reading each path, so that editing a file replaces its entry and the cache stays small.
    slot = digest(str(root.absolute()), repr(reader), sorted(columns.items()))
    path = cache_entry("samples", f"{slot}-{digest(_stamps(root), _reading_code())}.arrow")
    try:
        return _mapped(path)
    except (OSError, ValueError, pa.ArrowException):  # not there yet, or damaged
        pass
    with _held_warnings() as warnings, open_files(root) as files, replacing(path) as side:
        source = Source(root, files, columns)
        _write(side, reader or _detect(source), source, warnings)
    for stale in set(path.parent.glob(f"*{slot}-*.arrow")) - {path}:
        remove(stale)
    return _mapped(path)


@contextmanager
def _held_warnings() -> Iterator[list[str]]:
    """Warnings go into the cache with the rows, so that they are given on every reading and not only the first."""
    held: list[str] = []

    def passes(record: logging.LogRecord) -> bool:
        if record.levelno == logging.WARNING:
            held.append(record.getMessage())
        return record.levelno != logging.WARNING

    log.addFilter(passes)
    try:
        yield held
    finally:
        log.removeFilter(passes)


def _detect(source: Source) -> Reader:
    readers = [kind() for kind in READERS.entries().values()]
    readers.sort(key=lambda reader: -reader.specificity)
    # The reader of any table is the one that can say best what is missing.
    return next((reader for reader in readers if reader.detect(source)), None) or READERS.get("table")()


def _write(path: Path, reader: Reader, source: Source, warnings: list[str]) -> None:
    screening = Screening()
    with pa.ipc.new_file(str(path), SCHEMA) as writer:
        for batch in record_batches(screening.accepted(track(reader.read(source), f"Reading {source.root}"))):
            writer.write_batch(batch)
        if not screening.rows:
            causes = [f" {text}" for text in screening.rejections()]
            raise InputError(f"{source.root} has no samples in the {reader.name} format.{''.join(causes)}")
        screening.warn()
        # The counts are known only now, so they ride on a last, empty batch.
        facts = json.dumps([reader.name, reader.synthetic, screening.rejected, warnings])
        writer.write_batch(pa.RecordBatch.from_pylist([], SCHEMA), custom_metadata={"facts": facts})


def _mapped(path: Path) -> Samples:
    stored = pa.ipc.open_file(pa.memory_map(str(path)))
    last = stored.num_record_batches - 1
    *facts, warnings = json.loads(stored.get_batch_with_custom_metadata(last).custom_metadata["facts"])
    for text in warnings:
        log.warning("%s", text)
    return Samples(pa.Table.from_batches(map(stored.get_batch, range(last)), SCHEMA), *facts)


def _stamps(root: Path) -> list[tuple[str, int, int, int]]:
    """The change time is there because `cp -p` and archivers can put new content under an old modification time."""
    stats = ((path, path.stat()) for path in disk_files(root))
    return [(str(path), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for path, stat in stats]


def _reading_code() -> list[bytes | int]:
    """The code that reads, so that neither an upgrade nor an edited plug-in is served stale rows."""
    package = Path(__file__).parent
    paths = [*sorted(package.rglob("*.py")), *sorted((package.parent / "analysis").glob("*.py"))]
    code: list[bytes | int] = [path.read_bytes() for path in paths]
    for kind in READERS.entries().values():
        path = Path(getattr(inspect.getmodule(kind), "__file__", None) or "")
        code.append(path.read_bytes() if path.is_file() else id(kind))  # a class typed into a notebook has no file
    return code
