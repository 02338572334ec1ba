"""PrimeVul is by Ding et al. (2025)."""

from collections.abc import Iterator

from fedvul.data.files import File
from fedvul.data.readers import Source, register_reader
from fedvul.data.readers.table import Table
from fedvul.data.samples import Rejected, Sample


@register_reader("primevul")
class PrimeVul(Table):
    """Deduplicated functions split by time, some as pairs of a vulnerable function and its fix."""

    specificity = 2
    signature = ("idx", "project", "commit_id", "target", "func", "cwe", "cve")

    def choose(self, tables: list[File]) -> list[File]:
        # A paired file repeats the vulnerable functions of the full one.
        names = {file.name for file in tables}
        return [file for file in tables if "_paired" not in file.name or file.name.replace("_paired", "") not in names]

    def read_file(self, file: File, source: Source) -> Iterator[Sample | Rejected]:
        """A pair is two neighbours, and labels need not alternate: a copy of the file may lack either half."""
        held: Sample | None = None
        for number, row in enumerate(super().read_file(file, source)):
            if isinstance(row, Rejected):
                yield row
            elif held and _are_pair(held, row, "paired" in file.name.lower()):
                yield from (half._replace(pair=half.pair or f"{file.name}:{number}") for half in (held, row))
                held = None
            else:
                if held:
                    yield held
                held = row
        if held:
            yield held


def _are_pair(first: Sample, second: Sample, paired_file: bool) -> bool:
    same_function = first.code.partition("(")[0].split()[-1:] == second.code.partition("(")[0].split()[-1:]
    return first.commit == second.commit and (
        first.label != second.label if same_function else paired_file and first.label > second.label
    )
