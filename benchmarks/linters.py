"""Runs fedvul's flow evidence and other scanners on the same files. Each gives a list of hits."""

import csv
import io
import json
import subprocess
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from fedvul.analysis.facts.file import file_facts
from fedvul.analysis.facts.weights import built_in_weights
from fedvul.analysis.functions import extract_functions
from fedvul.analysis.language import language_of
from fedvul.analysis.sources import source_text

_CPPCHECK_SECONDS = 20  # for each file, since a few would take it many minutes


class Hit(NamedTuple):
    file: str
    line: int
    rule: str
    reason: str


def fedvul(files: Sequence[Path]) -> Iterator[Hit]:
    for file in files:
        text, language = source_text(file.read_bytes()), language_of(file)
        for facts in file_facts(text, language, extract_functions(text, language)):
            for fact in filter(built_in_weights().is_evidence, facts):
                yield Hit(str(file), fact.line, f"{fact.kind}:{fact.source}", fact.reason)


def flawfinder(files: Sequence[Path]) -> Iterator[Hit]:
    """Hits of level 2 or more count, since level 1 is every `strlen`."""
    for output in _outputs(["flawfinder", "--csv", "--minlevel=2"], files):
        for row in csv.DictReader(io.StringIO(output)):
            yield Hit(row["File"], int(row["Line"]), row["Name"], row["Warning"])


def cppcheck(files: Sequence[Path]) -> Iterator[Hit]:
    """Errors and warnings count if they have a CWE. Its complaints about syntax have none."""
    template = "--template={file}\t{line}\t{cwe}\t{id}\t{message}"
    command = ["cppcheck", "--quiet", "--enable=warning", "--output-file=/dev/stdout", template]
    for output in _outputs(["prlimit", f"--cpu={_CPPCHECK_SECONDS}", *command], files, at_once=1):
        for fields in (line.split("\t") for line in output.splitlines()):
            if len(fields) == 5 and fields[2] != "0":
                yield Hit(fields[0], int(fields[1]), fields[3], fields[4])


def bandit(files: Sequence[Path]) -> Iterator[Hit]:
    """Hits of medium severity or more count, since the low ones include every `assert`."""
    for output in _outputs(["bandit", "--quiet", "--format=json", "--severity-level=medium"], files):
        for result in json.loads(output)["results"] if output else ():
            yield Hit(result["filename"], result["line_number"], result["test_id"], result["issue_text"])


def _outputs(command: list[str], files: Sequence[Path], at_once: int = 500) -> Iterator[str]:
    for start in range(0, len(files), at_once):
        arguments = [*command, *map(str, files[start : start + at_once])]
        yield subprocess.run(arguments, capture_output=True, text=True, errors="replace").stdout


Scanner = Callable[[Sequence[Path]], Iterator[Hit]]
_OTHERS: dict[str, tuple[Scanner, ...]] = {"c": (flawfinder, cppcheck), "python": (bandit,)}


def scanners(family: str, with_others: bool) -> tuple[Scanner, ...]:
    """The other tools must be on the PATH."""
    return (fedvul, *(_OTHERS.get(family, ()) if with_others else ()))
