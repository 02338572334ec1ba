"""The rows that belong to fixes are read from a table of any shape. This reader is no `data.type`."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field

from fedvul.core.errors import InputError
from fedvul.data.files import File
from fedvul.data.readers import Source
from fedvul.data.readers.table import Table
from fedvul.data.samples import Rejected, Sample
from fedvul.data.tables.cells import parse_code
from fedvul.data.tables.columns import side_roles
from fedvul.data.tables.rows import Row

WHAT_A_PAIR_IS = (
    "Give a table that `fedvul data mine` wrote, one with the columns `code`, `label` and `pair`, or one with the "
    "columns `func_before` and `func_after`. Name other columns with --columns, or data.columns in a run: "
    "'{code: BEFORE, fixed: AFTER, cves: ID}'."
)


@dataclass
class BeforeAndAfter(Table):
    """Any table, in which a row may also hold both the flawed and the fixed text, with or without a label."""

    #: These are the column names of the data set that was detected, if any.
    known: dict[str, str] = field(default_factory=dict)

    def roles(self, file: File, chosen: Mapping[str, str], names: tuple[str, ...]) -> dict[str, str]:
        sides = side_roles(names, chosen)
        return super().roles(file, {**chosen, **sides} if sides else {**self.known, **chosen}, names)

    def samples(self, row: Row) -> Iterator[Sample | Rejected]:
        if "fixed" not in row.roles or "code" not in row.roles:
            yield from super().samples(row)
            return
        flawed, fixed = (parse_code(row.record.cells[row.roles[role]]) for role in ("code", "fixed"))
        if flawed == fixed:  # Most of Big-Vul's rows repeat a function that the fix left alone.
            return
        fields = row.fields()
        is_flawed = fields.pop("label", None) != 0
        if flawed:
            sample = Sample(flawed, int(is_flawed), **fields)
            yield sample if is_flawed else sample._replace(fixed="")
        elif is_flawed:
            yield Rejected("no flawed code", row.where)

    def is_header(self, names: Collection[str], source: Source) -> bool:
        return bool(side_roles(names, source.columns)) or super().is_header(names, source)

    def missing_columns(self, file: File, names: list[str], source: Source) -> InputError:
        listed = ", ".join(repr(name[:30]) for name in names[:40])
        return InputError(f"{file.where} has no fix pairs; its columns are {listed}. {WHAT_A_PAIR_IS}")
