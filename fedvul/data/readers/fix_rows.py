"""The rows that belong to fixes are read from a table of any shape. This reader is no `data.type`."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field

from fedvul.core.errors import InputError
from fedvul.data.files import File
from fedvul.data.readers import Source
from fedvul.data.readers.table import Row, Table
from fedvul.data.samples import Rejected, Sample
from fedvul.data.tables.cells import parse_code
from fedvul.data.tables.columns import candidates, column_key

WHAT_A_PAIR_IS = (
    "Give a table that `fedvul data mine` wrote, one with the columns `code`, `label` and `pair`, or one with the "
    "columns `func_before` and `func_after`. Name other columns with --columns, or data.columns in a run: "
    "'{code: BEFORE, fixed: AFTER, cves: ID}'."
)
_BEFORE = (
    "func_before code_before function_before source_before before_code vulnerable_code vuln_code vul_code "
    "vulnerable_func vul_func buggy_code flawed_code old_code before flawed vulnerable buggy"
)
#: These hold the fixed text only beside a column of the flawed text. MegaVul's is `func`.
_LOOSE_AFTER = "after fixed patched new_code fix func"


@dataclass
class BeforeAndAfter(Table):
    """Any table, in which a row may also hold both the flawed and the fixed text, with or without a label."""

    #: These are the column names of the data set that was detected, if any.
    known: dict[str, str] = field(default_factory=dict)

    def roles(self, file: File, chosen: Mapping[str, str], names: tuple[str, ...]) -> dict[str, str]:
        if not (sides := _sides(names, chosen)):
            return super().roles(file, {**self.known, **chosen}, names)
        labels = candidates("label", [name for name in names if name not in sides.values()], chosen)
        return super().roles(file, {**chosen, **sides, "label": labels[0] if labels else ""}, names)

    def samples(self, row: Row) -> Iterator[Sample | Rejected]:
        if "fixed" not in row.roles:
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
        return bool(_sides(names, source.columns)) or super().is_header(names, source)

    def missing_columns(self, file: File, names: list[str], source: Source) -> InputError:
        listed = ", ".join(repr(name[:30]) for name in names[:40])
        return InputError(f"{file.where} has no fix pairs; its columns are {listed}. {WHAT_A_PAIR_IS}")


def _sides(names: Collection[str], chosen: Mapping[str, str]) -> dict[str, str]:
    """Returns the columns of the flawed and the fixed text as `code` and `fixed`, if there are both."""
    before = candidates("code", names, chosen) if "code" in chosen else _named(names, _BEFORE)
    after = candidates("fixed", names, chosen)
    if after:
        before = before or candidates("code", names, chosen)
    elif before and "fixed" not in chosen and not candidates("pair", names, chosen):
        # Beside a column of code, `vulnerable` and `fixed` say yes or no.
        others = [name for name in candidates("code", names, {}) if name not in before]
        after = _named(names, _LOOSE_AFTER) if not others or column_key(before[0]) == "funcbefore" else []
    return {"code": before[0], "fixed": after[0]} if before and after and before[0] != after[0] else {}


def _named(names: Collection[str], known: str) -> list[str]:
    return [name for key in map(column_key, known.split()) for name in names if column_key(name) == key]
