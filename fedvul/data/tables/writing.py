"""A table is written in the format that its file's name asks for."""

import csv
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from fedvul.core.errors import InputError
from fedvul.core.storage import replacing

_FORMATS = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet")
_FORMULA = re.compile(r"\s*[-+=@]|[\t\r]")


def check_table_name(path: Path) -> None:
    if path.suffix.lower() not in _FORMATS or path.is_dir():
        raise InputError(f"Cannot write a table to {path}. Give a file name that ends in one of {', '.join(_FORMATS)}.")


def write_table(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    """Writes rows that all have the same keys. The file is replaced only once it is whole."""
    check_table_name(path)
    suffix = path.suffix.lower()
    with replacing(path) as side:
        if suffix == ".parquet":
            import pyarrow.parquet as pq

            pq.write_table(pa.Table.from_pylist(rows), side)
        elif suffix in (".csv", ".tsv"):
            # Without the byte order mark, a spreadsheet takes the text for its local code page.
            with side.open("w", encoding="utf-8-sig", newline="") as file:
                delimiter = "," if suffix == ".csv" else "\t"
                writer = csv.DictWriter(file, list(rows[0]), delimiter=delimiter, quoting=csv.QUOTE_NONNUMERIC)
                writer.writerow({name: _cell(name) for name in rows[0]})
                writer.writerows({name: _cell(value) for name, value in row.items()} for row in rows)
        else:
            with side.open("w", encoding="utf-8") as file:
                if suffix == ".json":
                    json.dump(rows, file, indent=1)
                else:
                    file.writelines(json.dumps(row) + "\n" for row in rows)


def _cell(value: Any) -> Any:
    """An apostrophe makes a spreadsheet show as text what it would otherwise run."""
    if isinstance(value, list):
        value = ", ".join(map(str, value))
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value
