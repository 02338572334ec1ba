"""Runs fedvul's flow evidence and other scanners on the same files. Each gives a list of hits."""

import csv
import io
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from fedvul.analysis.facts.file import file_facts
from fedvul.analysis.facts.habits import in_file
from fedvul.analysis.facts.weights import built_in_weights
from fedvul.analysis.functions import extract_functions
from fedvul.analysis.language import language_of
from fedvul.analysis.sources import source_text

_CPPCHECK_SECONDS = 2  # for each file, since a few would take it many minutes
_FILES_AT_ONCE = 500


class Hit(NamedTuple):
    file: str
    line: int
    rule: str
    reason: str


def fedvul(files: Sequence[Path]) -> Iterator[Hit]:
    for file in files:
        text, language = source_text(file.read_bytes()), language_of(file)
        for facts in file_facts(text, language, extract_functions(text, language)):
            for fact in filter(built_in_weights().is_evidence, (in_file(fact, file.as_posix()) for fact in facts)):
                yield Hit(str(file), fact.line, f"{fact.kind}:{fact.source}", fact.reason)


def flawfinder(files: Sequence[Path]) -> Iterator[Hit]:
    """Hits of level 2 or more count, since level 1 is every `strlen`. It reads only UTF-8, so it is given copies."""
    with tempfile.TemporaryDirectory() as folder:
        originals = {Path(folder, f"{number}{file.suffix}"): file for number, file in enumerate(files)}
        for copy, file in originals.items():
            copy.write_text(source_text(file.read_bytes()), encoding="utf-8", errors="replace")
        for output in _outputs(["env", "PYTHONUTF8=1", "flawfinder", "--csv", "--minlevel=2"], list(originals)):
            for row in csv.DictReader(io.StringIO(output)):
                yield Hit(str(originals[Path(row["File"])]), int(row["Line"]), row["Name"], row["Warning"])


def cppcheck(files: Sequence[Path]) -> Iterator[Hit]:
    """Errors and warnings count if they have a CWE. A run that is out of time starts again at its unfinished file."""
    command = ["prlimit", f"--cpu={_CPPCHECK_SECONDS}", "cppcheck", "--enable=warning", "--max-configs=2"]
    command.append("--template={file}\t{line}\t{cwe}\t{id}\t{message}")
    names, found, start = list(map(str, files)), set[Hit](), 0
    while batch := names[start : start + _FILES_AT_ONCE]:
        done = subprocess.run([*command, *batch], capture_output=True, text=True, errors="replace")
        rows = (line.split("\t") for line in done.stderr.splitlines())
        found |= {Hit(row[0], int(row[1]), *row[3:]) for row in rows if len(row) == 5 and row[2] != "0"}
        finished = len(batch) if done.returncode >= 0 else done.stdout.count(" files checked ")
        if not finished:
            print(f"cppcheck gave up on {batch[0]}", file=sys.stderr)
        start += finished or 1
    yield from sorted(found)


def bandit(files: Sequence[Path]) -> Iterator[Hit]:
    """Hits of medium severity or more count, since the low ones include every `assert`."""
    for output in _outputs(["bandit", "--quiet", "--format=json", "--severity-level=medium"], files):
        for result in json.loads(output)["results"] if output else ():
            yield Hit(result["filename"], result["line_number"], result["test_id"], result["issue_text"])


def _outputs(command: list[str], files: Sequence[Path]) -> Iterator[str]:
    for start in range(0, len(files), _FILES_AT_ONCE):
        arguments = [*command, *map(str, files[start : start + _FILES_AT_ONCE])]
        yield subprocess.run(arguments, capture_output=True, text=True, errors="replace").stdout


Scanner = Callable[[Sequence[Path]], Iterator[Hit]]
_OTHERS: dict[str, tuple[Scanner, ...]] = {"c": (flawfinder, cppcheck), "python": (bandit,)}


def scanners(family: str, with_others: bool) -> tuple[Scanner, ...]:
    """The other tools must be on the PATH."""
    return (fedvul, *(_OTHERS.get(family, ()) if with_others else ()))
