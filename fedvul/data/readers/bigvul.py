"""Big-Vul (Fan et al., 2020), and LineVul's preparation of it (Fu and Tantithamthavorn, 2022)."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

from fedvul.data.files import File
from fedvul.data.readers import register_reader
from fedvul.data.readers.table import Row, Table
from fedvul.data.samples import Rejected, Sample
from fedvul.data.tables.cells import parse_lines
from fedvul.data.tables.columns import are_split_by_name, split_in_name


@register_reader("bigvul")
@dataclass
class BigVul(Table):
    """Functions as they were before a CVE's fix. The fixed text is not read."""

    specificity: ClassVar[int] = 2
    signature: ClassVar[tuple[str, ...]] = ("func_before", "func_after", "vul")
    columns: ClassVar[dict[str, str]] = {"code": "func_before", "label": "vul"}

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
@dataclass
class LineVul(BigVul):
    """Big-Vul as LineVul published it, in three files with `processed_func` and `target`."""

    specificity: ClassVar[int] = 3  # its files keep Big-Vul's columns too
    signature: ClassVar[tuple[str, ...]] = ("processed_func", "target")
    columns: ClassVar[dict[str, str]] = {"code": "processed_func", "label": "target"}
