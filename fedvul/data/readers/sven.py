"""SVEN is by He and Vechev (2023)."""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath

from fedvul.data.readers import register_reader
from fedvul.data.readers.table import Table
from fedvul.data.samples import Rejected, Sample
from fedvul.data.tables.cells import parse_code, parse_cwes, parse_language, parse_lines, parse_text
from fedvul.data.tables.rows import Row

_COMMIT_LINK = re.compile(r"([^/]+/[^/]+)/commit/(\w+)")


@register_reader("sven")
class Sven(Table):
    """Functions before and after a fix, read as two samples each. Nearly half are Python, and marked so."""

    specificity = 2
    columns = {"code": "func_src_before"}
    signature = ("func_src_before", "func_src_after")
    required = ("code",)

    def samples(self, row: Row) -> Iterator[Sample | Rejected]:
        link = _COMMIT_LINK.search(parse_text(row.cell("commit_link")))
        pair = f"{row.file.name}, {row.record.where}"
        shared = Sample(
            code="",
            label=0,
            cwes=row.parsed("vul_type", row.cell("vul_type"), parse_cwes),
            project=link[1] if link else "",
            commit=link[2] if link else "",
            pair=pair,
            language=parse_language(PurePosixPath(parse_text(row.cell("file_name"))).suffix),
            file=row.file.name,
            name=parse_text(row.cell("func_name")),
            path=parse_text(row.cell("file_name")),
        )
        for column, label in (("func_src_before", 1), ("func_src_after", 0)):
            if code := parse_code(row.cell(column)):
                yield shared._replace(code=code, label=label, flaw_lines=_deleted_lines(row) if label else ())
            else:
                yield Rejected("no code", row.where)


def _deleted_lines(row: Row) -> tuple[int, ...]:
    match row.cell("line_changes"):
        case {"deleted": list(changes)}:
            numbers = [change.get("line_no") for change in changes if isinstance(change, dict)]
            return row.parsed("line_changes", numbers, parse_lines)
    return ()
