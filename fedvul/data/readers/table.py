"""The readers of published tables build on the reader of any table."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import closing, suppress
from functools import lru_cache, partial
from itertools import islice
from typing import Any, ClassVar

from fedvul.core.errors import InputError
from fedvul.core.progress import log
from fedvul.data.files import MAX_RECORD, File, too_long
from fedvul.data.readers import Reader, Source, register_reader
from fedvul.data.samples import Rejected, Sample
from fedvul.data.tables.cells import parse_code, parse_text, parse_time
from fedvul.data.tables.class_names import as_labels, class_names, with_classes
from fedvul.data.tables.columns import (
    FIX_ROLES,
    USUAL_NAMES,
    are_split_by_name,
    candidates,
    column_key,
    split_in_name,
    twin_columns,
)
from fedvul.data.tables.json_records import Record
from fedvul.data.tables.records import TABLE_SUFFIXES, records
from fedvul.data.tables.rows import Row
from fedvul.data.tables.workbooks import is_workbook

_SPREADSHEETS = (".xlsx", ".xls", ".ods")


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
        reader, headers = self, self._headers(source)
        tables = self.tables(headers, source)
        if not tables and type(self) is Table:
            from fedvul.data.readers.layouts import LabelledByLayout  # which builds on this class

            reader = LabelledByLayout()
            tables = reader.tables(reader._headers(source), source)
        if not tables:
            raise self._no_table(source, headers)
        return reader._read_tables(tables, headers, source)

    def tables(self, headers: Mapping[File, list[str]], source: Source) -> list[File]:
        return [file for file, names in headers.items() if self.is_header(names, source)]

    def _read_tables(self, tables: list[File], files: Iterable[File], source: Source) -> Iterator[Sample | Rejected]:
        # A workbook beside other tables is most often what they were saved from.
        tables = [file for file in tables if not is_workbook(file)] or tables
        for file in (file for file in files if file not in tables):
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
        times_are_clear, classes = True, None
        for record in records(file, partial(self.is_header, source=source)):
            if isinstance(record, Rejected):
                yield record
                continue
            roles = roles_of(tuple(record.cells))
            unseen = unseen and {role: name for role, name in unseen.items() if role not in _filled(roles)}
            if classes is None:
                classes = class_names(file)
                if (label := roles.get("label")) in classes:
                    classes[label] = as_labels(classes[label], file.where)
            row = Row(file, record._replace(cells=with_classes(record.cells, classes)) if classes else record, roles)
            times_are_clear = times_are_clear and _time_is_clear(row)
            yield from self.samples(row)
        for role, name in unseen.items():
            raise InputError(f"data.columns: {file.where} has no column {name!r} to use as {role}. Check the name.")

    def roles(self, file: File, chosen: Mapping[str, str], names: tuple[str, ...]) -> dict[str, str]:
        """Maps each role to the one of a record's columns that plays it."""
        roles = {}
        if twins := candidates("label", names, chosen) and twin_columns(names, chosen):
            chosen = {**chosen, "code": twins[0], "fixed": twins[1]}
        for role in USUAL_NAMES:
            found = candidates(role, names, chosen)
            clash = len(found) > 1 and (role in ("code", "label") or column_key(found[0]) == column_key(found[1]))
            if clash and role not in FIX_ROLES:
                raise InputError(
                    f"{file.where}: Columns {found[0].strip()!r} and {found[1].strip()!r} could both be the {role}. "
                    f"Rename one, or choose with data.columns (or --columns): {{{role}: NAME}}."
                )
            if found:
                roles["flawed" if twins and role == "code" else role] = found[0]
        return roles

    def samples(self, row: Row) -> Iterator[Sample | Rejected]:
        if "flawed" in row.roles:
            yield from row.as_pair()
            return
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

    def _headers(self, source: Source) -> dict[File, list[str]]:
        return {file: self._header(file, source) for file in self._table_files(source)}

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
            if is_workbook(file) and not names:
                return InputError(f"{file.where} has no row that can be read. If it holds some, save it as CSV.")
            if file.suffix in _SPREADSHEETS and not is_workbook(file):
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


def _filled(roles: Mapping[str, str]) -> set[str]:
    return {"code" if role == "flawed" else role for role in roles}


def _time_is_clear(row: Row) -> bool:
    """Warns and goes on, because only a split by time needs the time, and that split stops where one is missing."""
    text = parse_text(row.record.cells[row.roles["time"]]) if "time" in row.roles else ""
    if text and parse_time(text) is None:
        log.warning("%s: The date %r is unclear, so it is not used. Write dates as 2024-02-01.", row.where, text[:40])
        return False
    return True
