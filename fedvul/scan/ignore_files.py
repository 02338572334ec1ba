"""The patterns of a `.gitignore` decide as they do for git, and quickly enough to try each on every file of a tree."""

import os
import re
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from fedvul.analysis.sources import source_text
from fedvul.core.errors import InputError

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

_LITERAL = re.compile(r"[^*?/!\s]+")


class Rules(NamedTuple):
    prefix: str  # the folder that its patterns start from, with a final separator
    lines: list[tuple[str, str]]  # the last first, each after some text that is in every name that it matches

    @classmethod
    def read(cls, file: Path, folder: Path) -> "Rules":
        """Like git, it passes over a file that it cannot read."""
        try:
            lines = source_text(file.read_bytes()).split("\n")
        except OSError:
            lines = []
        return cls(prefix_of(folder), [(_literal(line), line) for line in reversed(lines) if line[:1] not in "#"])


def prefix_of(folder: Path) -> str:
    return str(folder).rstrip(os.sep) + os.sep


def relative(path: str | Path, prefix: str, is_folder: bool) -> str:
    return str(path)[len(prefix) :].replace(os.sep, "/") + ("/" if is_folder else "")


def is_ignored(path: str | Path, is_folder: bool, rules: list[Rules]) -> bool:
    """The last pattern that matches decides, in the deepest file that has one."""
    for prefix, lines in reversed(rules):
        name = relative(path, prefix, is_folder) if lines else ""
        for literal, line in lines:
            if literal in name and (pattern := _compiled(line)) and pattern.search(name):
                return not line.startswith("!")
    return False


def matcher_of(option: str, patterns: Sequence[str]) -> Callable[[str], bool] | None:
    """Returns the test of a name against an option's patterns, if it has any."""
    for pattern in patterns:
        if not _is_pattern(pattern):
            raise InputError(f"{option}: {pattern!r} is not a pattern. Write it as in .gitignore: tests/ or *.pb.cc.")
    return _spec([re.sub(r"^\./", "/", pattern) for pattern in patterns]).match_file if patterns else None


def _spec(lines: list[str]) -> "GitIgnoreSpec":
    from pathspec import GitIgnoreSpec  # A scan of named files seldom needs it.

    return GitIgnoreSpec.from_lines(lines)


def _is_pattern(line: str) -> bool:
    try:
        return any(pattern.include is not None for pattern in _spec([line]).patterns)
    except (ValueError, re.error):
        return False


def _literal(line: str) -> str:
    """Returns the longest plain text before any bracket or escape."""
    return max(_LITERAL.findall(line.partition("[")[0].partition("\\")[0]), key=len, default="")


@cache
def _compiled(line: str) -> re.Pattern[str] | None:
    """Like git, it passes over a line that is no pattern."""
    if not _is_pattern(line):
        return None
    # pathspec's patterns match all that is in a folder too, and its `a/**` the folder. To git, each path is on its own.
    (item,) = _spec([re.sub(r"/\*\*(/?) *$", r"/**/*\1", line)]).patterns
    return item.regex and re.compile(rf"(?:{item.regex.pattern})\Z")
