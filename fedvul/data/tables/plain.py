"""Data sets that are not source code read their tables by column name."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedvul.core.errors import InputError
from fedvul.core.progress import log
from fedvul.data.files import open_files
from fedvul.data.rejected import Rejected
from fedvul.data.tables.cells import Unclear, parse_split
from fedvul.data.tables.columns import are_split_by_name, column_key, split_in_name
from fedvul.data.tables.records import TABLE_SUFFIXES, records
from fedvul.data.tables.workbooks import is_workbook


@dataclass(frozen=True)
class TableRow:
    where: str  # the file and the line, for messages
    cells: dict[str, Any]  # by `column_key`
    split_of_file: str

    def get(self, column: str) -> Any:
        return self.cells.get(column_key(column))

    def text(self, column: str, default: str | None = None) -> str:
        """Returns a cell's text. Without a default, an empty cell is an error."""
        value = self.get(column)
        if isinstance(value, float):  # pandas writes a gap as NaN, and then whole numbers as floats
            value = None if math.isnan(value) else int(value) if value.is_integer() else value
        if value is not None and (text := str(value).strip()):
            return text
        if default is None:
            raise InputError(f"{self.where}: {column} is empty. Fill it in, or remove the row.")
        return default

    @property
    def split(self) -> str:
        try:
            return parse_split(self.text("split", "")) or self.split_of_file
        except Unclear as error:
            raise InputError(f"{self.where}: the split {self.text('split')!r:.60} is unclear. {error}") from None


def read_table(root: Path, columns: Sequence[str]) -> Iterator[TableRow]:
    """Yields the rows of a file, or of each table in a folder that has `columns`. If none, it raises `InputError`."""

    def has_columns(names: Collection[str]) -> bool:
        return set(map(column_key, names)).issuperset(map(column_key, columns))

    found, listed = False, ", ".join(columns)
    with open_files(root) as files:
        tables = [file for file in files if len(files) == 1 or file.suffix in TABLE_SUFFIXES]
        # Beside other tables, a workbook is most often what they were saved from, and a text is a note.
        tables = tables or [file for file in files if file.suffix == ".txt" or is_workbook(file)]
        named = len(tables) > 1 and are_split_by_name(file.name for file in tables)
        for file in tables:
            for number, record in enumerate(records(file, has_columns)):
                if isinstance(record, Rejected):
                    raise InputError(f"{record.where}: {record.reason}. Correct the row, or remove it.")
                if not number and not has_columns(record.cells):
                    if len(tables) > 1:
                        log.warning("Passing over %s, which lacks one of the columns %s.", file.where, listed)
                    break
                cells, found = {column_key(name): value for name, value in record.cells.items()}, True
                yield TableRow(f"{file.where}, {record.where}", cells, split_in_name(file.name) if named else "")
    if not found:
        raise InputError(f"{root} has no table with rows under the columns {listed}.")
