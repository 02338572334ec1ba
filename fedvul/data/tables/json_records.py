"""A JSON table has one object a line, an array of them, or a layout that pandas writes."""

import json
import re
from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple, TextIO

from fedvul.core.errors import InputError
from fedvul.data.files import MAX_RECORD, File, too_long
from fedvul.data.rejected import Rejected

#: Arrays and objects may nest so deep. No data set goes past 4.
MAX_DEPTH = 100
_BROKEN = object()
_SPACE = re.compile(r"(?:\s+|[\ufeff\x1e]|(?://|#)[^\n]*\n|```\w*)*+")

IsHeader = Callable[[Collection[str]], bool]


class Record(NamedTuple):
    where: str  # "line 3"
    cells: dict[str, Any]


def json_records(file: File, is_header: IsHeader) -> Iterator[Record | Rejected]:
    with file.text() as stream:
        for line, item, value in _Scanner(stream, file.where).values():
            where = f"line {line}" + (f", item {item}" if item else "")
            if value is _BROKEN:
                yield Rejected("invalid JSON", f"{file.where}, {where}")
            elif not isinstance(value, dict):
                yield Rejected("not a JSON object", f"{file.where}, {where}")
            elif not item and (rows := _table_inside(value, is_header)) is not None:
                yield from (Record(f"{where}, item {number}", row) for number, row in enumerate(rows, 1))
            elif value:
                yield Record(where, value)


def _table_inside(value: dict[str, Any], is_header: IsHeader) -> list[dict[str, Any]] | None:
    """Returns the rows, if this object is a whole table and not one row."""
    parts = list(value.values())
    if not any(isinstance(part, list | dict) for part in parts):
        return None
    if is_header(list(value)):  # by column, or one row with a list in it
        if all(isinstance(part, dict) for part in parts):
            return [{name: part.get(key) for name, part in value.items()} for key in parts[0]]
        if all(isinstance(part, list) and len(part) == len(parts[0]) for part in parts):
            return [dict(zip(value, row, strict=True)) for row in zip(*parts, strict=True)]
        return None
    names, data = value.get("columns"), value.get("data")
    if isinstance(names, list) and isinstance(data, list) and all(isinstance(row, list) for row in data):
        return [dict(zip(map(str, names), row, strict=False)) for row in data]
    if all(isinstance(part, dict) for part in parts) and is_header(list(parts[0])):
        return [{"id": key, **row} for key, row in value.items()]
    tables = {
        key: part
        for key, part in value.items()
        if isinstance(part, list) and part and all(isinstance(row, dict) for row in part) and is_header(list(part[0]))
    }
    if len(tables) > 1:  # {"train": [...], "test": [...]}
        return [{"split": key, **row} for key, rows in tables.items() for row in rows]
    return next(iter(tables.values()), None)


def _too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        holders = [item.values() if isinstance(item, dict) else item for item in level if isinstance(item, dict | list)]
        if not holders:
            return False
        level = [item for holder in holders for item in holder]
    return True


class _Scanner:
    """A scanner decodes one value at a time from a window on the text, so an array of any size streams."""

    def __init__(self, stream: TextIO, where: str) -> None:
        self._stream, self._where = stream, where
        # Strict decoding would refuse tabs and line breaks typed straight into strings.
        self._decoder = json.JSONDecoder(strict=False, object_pairs_hook=self._object)
        self._text, self._at, self._line = "", 0, 1

    def values(self) -> Iterator[tuple[int, int, Any]]:
        """Yields (line, place in the array or 0, value) for each top-level value or item of an array."""
        in_array, item = False, 0
        while character := self._peek():
            if character == ("]" if in_array else "["):
                in_array, item = not in_array, 0
            elif character != ",":
                item = item + 1 if in_array else 0
                yield self._line, item, self._value(in_array)
                continue
            self._move(self._at + 1)
        if in_array:
            raise InputError(f"{self._where} ends in the middle of its array. It was cut short: copy it again.")

    def _value(self, in_array: bool) -> Any:
        while True:
            try:
                value, end = self._decoder.raw_decode(self._text, self._at)
                if _too_deep(value):
                    raise RecursionError
            except RecursionError:
                raise self._fault(f"The JSON is nested more than {MAX_DEPTH} deep. Flatten it.") from None
            except json.JSONDecodeError as error:
                window_ended = error.msg.startswith("Unterminated") or error.pos > len(self._text) - 16
                if window_ended and self._fill():
                    continue
                if in_array or not self._skip_line():
                    line = self._line + self._text.count("\n", self._at, error.pos)
                    raise InputError(f"{self._where}, line {line}: Not valid JSON ({error.msg}). Correct it.") from None
                return _BROKEN
            except ValueError:
                raise self._fault("A number is too long. Put it in quotes.") from None
            if end - self._at > MAX_RECORD:
                raise too_long(f"{self._where}, line {self._line}")
            self._move(end)
            return value

    def _object(self, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        cells = dict(pairs)
        for key, value in pairs if len(cells) < len(pairs) else ():
            if value != cells[key]:
                raise self._fault(f"The key {key[:40]!r} has two values. Keep one.")
        return cells

    def _fault(self, text: str) -> InputError:
        return InputError(f"{self._where}, line {self._line}: {text}")

    def _skip_line(self) -> bool:
        """Skips a broken line of JSON Lines, but refuses to for an object that spreads over lines."""
        while (end := self._text.find("\n", self._at)) < 0 and self._fill():
            pass
        end = len(self._text) if end < 0 else end
        if self._text[self._at : end].rstrip().endswith(("{", "[")) or self._text[end + 1 : end + 2] in (" ", "\t"):
            return False
        self._move(end)
        return True

    def _peek(self) -> str:
        while True:
            self._move(_SPACE.match(self._text, self._at).end())  # type: ignore[union-attr]
            if len(self._text) - self._at > 4096 or not self._fill():
                return self._text[self._at : self._at + 1]

    def _move(self, to: int) -> None:
        self._line += self._text.count("\n", self._at, to)
        self._at = to

    def _fill(self) -> bool:
        held = len(self._text) - self._at
        if held > MAX_RECORD:
            raise too_long(f"{self._where}, line {self._line}")
        if more := self._stream.read(max(1 << 18, held)):
            self._text, self._at = self._text[self._at :] + more, 0
        return bool(more)
