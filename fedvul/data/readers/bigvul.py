"""Big-Vul is by Fan et al. (2020), and its LineVul form by Fu and Tantithamthavorn (2022)."""

from collections.abc import Iterator
from functools import partial
from typing import ClassVar

from fedvul.data.files import File
from fedvul.data.readers import register_reader
from fedvul.data.readers.table import Table
from fedvul.data.samples import Rejected, Sample
from fedvul.data.tables.cells import parse_lines
from fedvul.data.tables.columns import are_split_by_name, split_in_name
from fedvul.data.tables.rows import Row


@register_reader("bigvul")
class BigVul(Table):
    """Functions as they were before a CVE's fix. A flawed one keeps its fixed text, which is no row of its own."""

    specificity = 2
    signature: ClassVar[tuple[str, ...]] = ("func_before", "func_after", "vul")
    columns = {"code": "func_before", "label": "vul"}

    def choose(self, tables: list[File]) -> list[File]:
        parts = [file for file in tables if split_in_name(file.name)]  # the whole may lie beside its parts
        return parts if are_split_by_name(file.name for file in parts) else tables

    def samples(self, row: Row) -> Iterator[Sample | Rejected]:
        for sample in super().samples(row):
            if isinstance(sample, Sample) and sample.label and not sample.flaw_lines:
                lines = row.parsed("flaw_line_index", row.cell("flaw_line_index"), partial(parse_lines, first=0))
                sample = sample._replace(flaw_lines=lines)
            yield sample


@register_reader("linevul")
class LineVul(BigVul):
    """Big-Vul as LineVul published it, in three files with `processed_func` and `target`."""

    specificity = 3  # its files keep Big-Vul's columns too
    signature = ("processed_func", "target")
    columns = {"code": "processed_func", "label": "target"}
