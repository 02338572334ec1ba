"""The readers of published tables build on the reader of any table."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import islice
from typing import Any, ClassVar

from fedvul.core.errors import InputError
from fedvul.core.progress import log
from fedvul.data.files import MAX_RECORD, File, too_long
from fedvul.data.readers import Reader, Source, register_reader
from fedvul.data.samples import REGION, Rejected, Sample
from fedvul.data.tables.cells import PARSERS, Unclear, parse_code, parse_text, parse_time
from fedvul.data.tables.columns import FIX_ROLES, USUAL_NAMES, are_split_by_name, candidates, column_key, split_in_name
from fedvul.data.tables.json_records import Record
from fedvul.data.tables.records import TABLE_SUFFIXES, records
from fedvul.data.tables.workbooks import is_workbook

_SPREADSHEETS = (".xlsx", ".xls", ".ods")


@dataclass(frozen=True)
class Row:
    """A row is a file's record, with the column that plays each role."""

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
            if role != "code"
        }
        is_region = REGION in found.pop("flags", ())
        return found | {"file": self.file.name, "is_region": is_region}

    def parsed(self, name: str, value: Any, parse: Callable[[Any], Any], role: str = "") -> Any:
        try:
            return parse(value)
        except Unclear as error:
            message = f"{self.where}: {str(value)[:60]!r} in column {name!r} is unclear. {error}"
            if role:
                remedy = "{label: NAME}" if role == "label" else f"{{{role}: null}}"
                message += f" If the column holds something else, set data.columns (or --columns) to {remedy}."
            raise InputError(message) from None


@register_reader("table")
class Table(Reader):
    """Any CSV, TSV, JSON, JSON Lines, Parquet or Excel table of code and labels."""

    specificity: ClassVar[int] = 1
    #: A data set is recognised by these columns.
    signature: ClassVar[tuple[str, ...]] = ()
    #: These column names override the usual ones for their roles, and `data.columns` overrides them.
    columns: ClassVar[dict[str, str]] = {}
    required: ClassVar[tuple[str, ...]] = ("code", "label")

    def detect(self, source: Source) -> bool:
        for file in self._table_files(source):
            with suppress(InputError):  # a broken file beside source folders must not hide them
                names = self._header(file, source)
                if self.is_header(names, source) and self.recognises(set(map(column_key, names))):
                    return True
        return False

    def recognises(self, keys: set[str]) -> bool:
        return keys.issuperset(map(column_key, self.signature))

    def read(self, source: Source) -> Iterator[Sample | Rejected]:
        headers = {file: self._header(file, source) for file in self._table_files(source)}
        tables = [file for file, names in headers.items() if self.is_header(names, source)]
        # A workbook beside other tables is most often what they were saved from.
        tables = [file for file in tables if not is_workbook(file)] or tables
        if not tables:
            raise self._no_table(source, headers)
        for file in (file for file in headers if file not in tables):
            if file.suffix in TABLE_SUFFIXES:
                yield Rejected("a whole file without code and label columns", file.where)
            elif file.suffix in _SPREADSHEETS:
                yield Rejected("a whole spreadsheet, which must be saved as CSV", file.where)
        chosen = self.choose(tables)
        for file in (file for file in tables if file not in chosen):
            log.warning("Skipping %s: in %s data, it repeats the rows of the files beside it.", file.where, self.name)
        named = len(chosen) == 1 or are_split_by_name(file.name for file in chosen)
        for file in chosen:
            split = split_in_name(file.name) if named else ""
            for row in self.read_file(file, source):
                yield row._replace(split=split) if split and isinstance(row, Sample) and not row.split else row

    def choose(self, tables: list[File]) -> list[File]:
        """Picks the files to read, for a data set that is published with the same rows twice."""
        return tables

    def read_file(self, file: File, source: Source) -> Iterator[Sample | Rejected]:
        roles_of = lru_cache(256)(partial(self.roles, file, {**self.columns, **source.columns}))
        unseen = {role: name for role, name in source.columns.items() if name}
        times_are_clear = True
        for record in records(file, partial(self.is_header, source=source)):
            if isinstance(record, Rejected):
                yield record
                continue
            roles = roles_of(tuple(record.cells))
            unseen = unseen and {role: name for role, name in unseen.items() if role not in roles}
            row = Row(file, record, roles)
            times_are_clear = times_are_clear and _time_is_clear(row)
            yield from self.samples(row)
        for role, name in unseen.items():
            raise InputError(f"data.columns: {file.where} has no column {name!r} to use as {role}. Check the name.")

    def roles(self, file: File, chosen: Mapping[str, str], names: tuple[str, ...]) -> dict[str, str]:
        """Maps each role to the one of a record's columns that plays it."""
        roles = {}
        for role in USUAL_NAMES:
            found = candidates(role, names, chosen)
            clash = len(found) > 1 and (role in ("code", "label") or column_key(found[0]) == column_key(found[1]))
            if clash and role not in FIX_ROLES:
                raise InputError(
                    f"{file.where}: Columns {found[0].strip()!r} and {found[1].strip()!r} could both be the {role}. "
                    f"Rename one, or choose with data.columns (or --columns): {{{role}: NAME}}."
                )
            if found:
                roles[role] = found[0]
        return roles

    def samples(self, row: Row) -> Iterator[Sample | Rejected]:
        cells = row.record.cells
        code = parse_code(cells[row.roles["code"]]) if "code" in row.roles else ""
        if len(code) > MAX_RECORD:
            raise too_long(row.where)
        if not code:
            yield Rejected("no code", row.where)
            return
        found = row.fields()
        labelled = found.get("label") is not None
        if not found.get("label"):
            found.pop("fixed", None)  # Big-Vul repeats a safe function there.
        yield Sample(code, **found) if labelled else Rejected("no label", row.where)

    def _table_files(self, source: Source) -> list[File]:
        suffixes = (*TABLE_SUFFIXES, *_SPREADSHEETS, ".txt", "")
        return [file for file in source.files if len(source.files) == 1 or file.suffix in suffixes]

    def is_header(self, names: Collection[str], source: Source) -> bool:
        return all(candidates(role, names, {**self.columns, **source.columns}) for role in self.required)

    def _header(self, file: File, source: Source) -> list[str]:
        """Collects the names in the first few records, since a JSON object may leave some out."""
        names: dict[str, Any] = {}
        with closing(records(file, partial(self.is_header, source=source))) as rows:
            try:
                for row in islice(rows, 20):
                    names.update(row.cells if isinstance(row, Record) else {})
            except InputError:
                # A fault is reported by whoever reads the file; a text that is no table has none.
                if not names and (file.suffix in TABLE_SUFFIXES or (is_workbook(file) and len(source.files) == 1)):
                    raise
        return list(names)

    def missing_columns(self, file: File, names: list[str], source: Source) -> InputError:
        chosen = {**self.columns, **source.columns}
        missing = [role for role in self.required if not candidates(role, names, chosen)]
        wanted = " or ".join(f"{role} ({chosen[role]!r})" if role in chosen else role for role in missing)
        return InputError(
            f"{file.where} has no column for {wanted}; its columns are "
            f"{', '.join(repr(name[:30]) for name in names[:40])}. Say which is which with data.columns "
            f"(or --columns): {{{', '.join(f'{role}: NAME' for role in missing)}}}."
        )

    def _no_table(self, source: Source, headers: dict[File, list[str]]) -> InputError:
        for file, names in headers.items():
            if file.suffix in _SPREADSHEETS and not (names and is_workbook(file)):
                return InputError(f"{file.where} is a spreadsheet that cannot be read. Save it as CSV.")
            if file.start.startswith(b"version https://git-lfs"):
                return InputError(f"{file.where} is a Git LFS pointer, not the data. Run `git lfs pull`.")
            if len(names) > 1 or (names and file.suffix in TABLE_SUFFIXES):
                return self.missing_columns(file, names, source)
        if source.root and (source.root / ".git").exists():
            return InputError(
                f"{source.root} is a git repository with no labelled samples. `fedvul data mine` makes a table of "
                "them from its fix commits."
            )
        return InputError(
            f"{source.root} has no samples in a format that fedvul knows. Give a table with a header and rows of code "
            "and labels, a public data set, or folders of source files named `vulnerable` and `safe`."
        )


def _time_is_clear(row: Row) -> bool:
    """Warns and goes on, because only a split by time needs the time, and that split stops where one is missing."""
    text = parse_text(row.record.cells[row.roles["time"]]) if "time" in row.roles else ""
    if text and parse_time(text) is None:
        log.warning("%s: The date %r is unclear, so it is not used. Write dates as 2024-02-01.", row.where, text[:40])
        return False
    return True
