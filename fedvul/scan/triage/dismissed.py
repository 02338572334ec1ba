"""A scan reads the rows of `fedvul data triage`, and holds back the evidence that they dismiss."""

from collections.abc import Sequence
from pathlib import Path

from pydantic import TypeAdapter

from fedvul.core.errors import InputError
from fedvul.core.validation import Stored
from fedvul.data.tables.plain import read_table
from fedvul.scan.findings import Mark
from fedvul.scan.triage.words import ADVICE, REAL, UNDECIDED, verdict_in

FORMAT_VERSION = 1
_COLUMNS = ("format_version", "verdict", "marks")


def dismissed_marks(paths: Sequence[Path]) -> list[Mark]:
    """Of several verdicts on the same evidence, the last counts."""
    reader, dismissed = TypeAdapter(list[Mark]), dict[tuple[str, ...], Mark]()
    try:
        for row in (row for path in paths for row in read_table(path, _COLUMNS)):
            try:
                Stored.refuse_if_later(Path(row.where), int(row.text("format_version")))
                marks = reader.validate_json(row.text("marks"))
            except ValueError as error:
                raise InputError(f"{row.where} is damaged.") from error
            if (word := verdict_in(row.get("verdict"))) is None:
                raise InputError(f"{row.where}: The verdict is unclear. {ADVICE}")
            for mark in marks:
                # A flow's number passes to its twin once it is fixed, so the id alone does not tell them apart.
                key = (mark.finding, mark.id, mark.trace.context if mark.trace else "")
                if word in (REAL, UNDECIDED):
                    dismissed.pop(key, None)
                else:
                    dismissed[key] = mark
    except InputError as error:
        raise InputError(f"--verdicts: {error} It takes what `fedvul data triage` writes.") from error
    return list(dismissed.values())
