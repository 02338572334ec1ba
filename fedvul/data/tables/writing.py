"""Rows to a table file, in the format that its name asks for."""

import csv
import json
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from fedvul.core.errors import InputError
from fedvul.core.storage import replacing

Rows = Sequence[Mapping[str, Any]]

_FORMULA = re.compile(r"\s*[-+=@]|[\t\r]")


def check_table_name(path: Path) -> None:
    if path.suffix.lower() not in _WRITERS or path.is_dir():
        raise InputError(f"Cannot write a table to {path}. Give a file name that ends in one of {', '.join(_WRITERS)}.")


def write_table(path: Path, rows: Rows) -> None:
    """Every row has the same keys. The file is replaced only once it is whole."""
    check_table_name(path)
    with replacing(path) as side:
        _WRITERS[path.suffix.lower()](side, rows)


def _json_lines(path: Path, rows: Rows) -> None:
    with path.open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows)


def _json(path: Path, rows: Rows) -> None:
    with path.open("w", encoding="utf-8") as file:
        json.dump(rows, file, indent=1)


def _parquet(path: Path, rows: Rows) -> None:
    import pyarrow.parquet as pq

    pq.write_table(pa.Table.from_pylist(rows), path)


def _delimited(path: Path, rows: Rows, delimiter: str) -> None:
    # Without the byte order mark, a spreadsheet takes the text for its local code page.
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), delimiter=delimiter, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow({name: _cell(name) for name in rows[0]})
        writer.writerows({name: _cell(value) for name, value in row.items()} for row in rows)


def _cell(value: Any) -> Any:
    """An apostrophe makes a spreadsheet show as text what it would otherwise run."""
    if isinstance(value, list):
        value = ", ".join(map(str, value))
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


_WRITERS: dict[str, Callable[[Path, Rows], None]] = {
    ".jsonl": _json_lines,
    ".ndjson": _json_lines,
    ".json": _json,
    ".csv": partial(_delimited, delimiter=","),
    ".tsv": partial(_delimited, delimiter="\t"),
    ".parquet": _parquet,
}
