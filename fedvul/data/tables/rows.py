"""A record's cells become the fields of a sample."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from fedvul.analysis.language import language_named, language_of
from fedvul.core.errors import InputError
from fedvul.data.evident_languages import evident_language
from fedvul.data.files import MAX_RECORD, File, too_long
from fedvul.data.row_languages import read_as
from fedvul.data.samples import REGION, Rejected, Sample
from fedvul.data.tables.cells import PARSERS, Unclear, parse_code, parse_text
from fedvul.data.tables.columns import column_key
from fedvul.data.tables.json_records import Record


@dataclass(frozen=True)
class Row:
    """A row is a file's record, with the column that plays each role. A pair has `flawed` for `code`."""

    file: File
    record: Record
    roles: Mapping[str, str]

    @property
    def where(self) -> str:
        return f"{self.file.where}, {self.record.where}"

    def cell(self, name: str) -> Any:
        """Returns a column's value, however its name is spelt, or None."""
        key = column_key(name)
        return next((value for own, value in self.record.cells.items() if column_key(own) == key), None)

    def fields(self) -> dict[str, Any]:
        """Returns what the columns give of a `Sample`, apart from its code."""
        found = {
            role: self.parsed(name, self.record.cells[name], PARSERS.get(role, parse_text), role)
            for role, name in self.roles.items()
            if role not in ("code", "flawed")
        }
        is_region = REGION in found.pop("flags", ())
        return found | {"file": self.file.name, "is_region": is_region}

    def as_pair(self) -> Iterator[Sample | Rejected]:
        """Gives a function and its fix. A row labelled safe, or left alone by the fix, is one safe function."""
        found = self.fields()
        flawed, fixed = parse_code(self.record.cells[self.roles["flawed"]]), found.pop("fixed")
        if max(len(flawed), len(fixed)) > MAX_RECORD:
            raise too_long(self.where)
        is_changed = _differ(flawed, fixed, read_as(found.get("language", "")) or language_of(found.get("path", "")))
        label = found.pop("label", int(is_changed))
        if not flawed and not fixed:
            yield Rejected("no code", self.where)
        elif label is None:
            yield Rejected("no label", self.where)
        elif not label:
            yield Sample(fixed or flawed, 0, **found)
        elif not flawed:
            yield Rejected("no flawed code", self.where)
        elif not fixed and "label" not in self.roles:  # It may be a note under the table.
            yield Rejected("no fixed code", self.where)
        elif not fixed or not is_changed:
            yield Sample(flawed, 1, **found)
        else:
            found["pair"] = found.get("pair") or f"{self.file.name}, {self.record.where}"
            yield (sample := Sample(flawed, 1, **found))
            yield sample._replace(code=fixed, label=0, flaw_lines=(), id=sample.id and f"fix of {sample.id}")

    def parsed(self, name: str, value: Any, parse: Callable[[Any], Any], role: str = "") -> Any:
        try:
            return parse(value)
        except Unclear as error:
            message = f"{self.where}: {str(value)[:60]!r} in column {name!r} is unclear. {error}"
            if role:
                remedy = "{label: NAME}" if role == "label" else f"{{{role}: null}}"
                message += f" If the column holds something else, set data.columns (or --columns) to {remedy}."
            raise InputError(message) from None


def _differ(flawed: str, fixed: str, language: str) -> bool:
    """Layout and comments are no change. What is layout in C may be a fix in a row that only omits its language."""
    if flawed.strip() == fixed.strip():
        return False
    tokens = language_named(language).tokens
    if not flawed or not fixed or tokens(flawed) != tokens(fixed):
        return True
    return not language and bool(evident := evident_language([flawed])) and _differ(flawed, fixed, evident)
