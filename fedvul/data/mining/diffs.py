"""A patch is read as its prose and the unified diffs of its files, in the plain form or in git's."""

import codecs
import re
from dataclasses import dataclass, field

from fedvul.data.mining.hunks import Hunk

_HUNK = re.compile(r"@@ -(\d{1,9})(?:,(\d{1,9}))? \+(\d{1,9})(?:,(\d{1,9}))? @@")
_GIT_MOVE = re.compile(r"(rename|copy) (from|to) (.+)")
_QUOTED = re.compile(r'"((?:\\.|[^"\\])*)"')
#: These lines name files, whose names say nothing of what the patch fixes.
_NOT_PROSE = re.compile(r"diff |Index: |Only in |Binary files | \S.* \| +(?:\d+|Bin)| (?:create|delete) mode ")
NO_FILE = "/dev/null"


class BadPatch(ValueError):
    """The message says why a patch cannot be read or applied."""


@dataclass
class Diff:
    old: str  # as the patch writes it, before any folder is stripped
    new: str
    hunks: list[Hunk] = field(default_factory=list)
    move: str = ""  # git's `rename` or `copy`; otherwise both names stand for one file

    def reversed(self) -> "Diff":
        return Diff(self.new, self.old, [hunk.reversed() for hunk in self.hunks], self.move)


def parse_patch(lines: list[str]) -> tuple[str, list[Diff]]:
    """Returns the text around the diffs, and the diffs in order. The lines have no ends."""
    prose: list[str] = []
    diffs: list[Diff] = []
    at, moved = 0, None
    while at < len(lines):
        line, following = lines[at], lines[at + 1 : at + 3]
        at += 1
        if (
            line.startswith("--- ")
            and len(following) == 2
            and following[0].startswith("+++ ")
            and _HUNK.match(following[1])
        ):
            diffs += [] if moved else [Diff("", "")]
            diffs[-1].old, diffs[-1].new, moved = _name(line[4:]), _name(following[0][4:]), None
            at += 1
        elif diffs and (header := _HUNK.match(line)):
            hunk, at = _hunk(header, lines, at)
            diffs[-1].hunks.append(hunk)
        elif (
            (move := _GIT_MOVE.fullmatch(line))
            and move[2] == "from"
            and following[:1]
            and (to := _GIT_MOVE.fullmatch(following[0]))
        ):
            diffs.append(moved := Diff(f"a/{_name(move[3], True)}", f"b/{_name(to[3], True)}", move=move[1]))
            at += 1
        elif line == "*" * 15 and following and following[0].startswith("*** "):
            raise BadPatch("it is a context diff, which must be made again with `diff -u`")
        elif line.startswith("diff "):
            moved = None
        elif not _NOT_PROSE.match(line):
            prose.append(line)
    return "\n".join(prose), diffs


def _name(text: str, is_whole: bool = False) -> str:
    """Reads a file's name, which a tab or else a space sets apart from a date."""
    if quoted := _QUOTED.match(text):
        return (
            codecs.decode(quoted[1].encode(), "unicode_escape", "replace")
            .encode("latin-1", "replace")
            .decode(errors="replace")
        )
    return text.partition("\t")[0].strip() if is_whole or "\t" in text else next(iter(text.split()), "")


def _hunk(header: re.Match[str], lines: list[str], at: int) -> tuple[Hunk, int]:
    """Reads the hunk whose body starts at `at`, and returns it with the index of the line after it."""
    old_first, old_left, new_first, new_left = (int(number or 1) for number in header.groups())
    # A side with no lines gives the line before its place.
    hunk, start = Hunk(old_first - bool(old_left), new_first - bool(new_left), []), at
    while old_left or new_left:
        # Mailers and editors drop the space before an empty line or a tab, and empty lines at the very end.
        if at >= len(lines) and not old_left == new_left <= 3:
            raise BadPatch(f"it ends within the hunk at line {start}")
        line = lines[at] if at < len(lines) else ""
        sign, text = (line[0], line[1:]) if line and line[0] != "\t" else (" ", line)
        at += 1
        if sign == "\\":  # "No newline at end of file"
            continue
        old_left, new_left = old_left - (sign != "+"), new_left - (sign != "-")
        if sign not in " +-" or old_left < 0 or new_left < 0:
            raise BadPatch(f"line {at} does not fit the hunk that starts at line {start}")
        hunk.lines.append((sign, text))
    return hunk, at
