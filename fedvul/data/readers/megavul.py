"""MegaVul is by Ni et al. (2024)."""

from collections.abc import Mapping

from fedvul.data.files import File
from fedvul.data.readers import register_reader
from fedvul.data.readers.table import Table
from fedvul.data.tables.columns import column_key


@register_reader("megavul")
class MegaVul(Table):
    """Functions from the fix commits of CVEs. A vulnerable row is read as a pair, of `func_before` and `func`."""

    specificity = 2
    signature = ("is_vul", "func", "abstract_func", "commit_hash")

    def choose(self, tables: list[File]) -> list[File]:
        # The simple file has the rows of the full one, with fewer columns.
        names = {file.name for file in tables}
        return [file for file in tables if "_simple" not in file.name or file.name.replace("_simple", "") not in names]

    def roles(self, file: File, chosen: Mapping[str, str], names: tuple[str, ...]) -> dict[str, str]:
        if column_key(chosen.get("code")) == "funcbefore":  # Safe rows have nothing there.
            chosen = {**chosen, "code": "func"}
        return super().roles(file, chosen, names)
