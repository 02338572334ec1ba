"""Hunks are placed as GNU patch places them: at the nearest offset, and with as little fuzz as will do."""

from collections.abc import Iterable
from itertools import takewhile
from typing import NamedTuple

#: At most so many lines of context may differ at each end of a hunk.
_MAX_FUZZ = 2
_OPPOSITE = {" ": " ", "+": "-", "-": "+"}


class Hunk(NamedTuple):
    old_start: int  # from 0
    new_start: int
    lines: list[tuple[str, str]]  # each with its sign: a space, `-` or `+`

    def reversed(self) -> "Hunk":
        return Hunk(self.new_start, self.old_start, [(_OPPOSITE[sign], text) for sign, text in self.lines])


class Patched(NamedTuple):
    lines: list[str]
    fuzz: int  # summed over the hunks
    moved: int  # the hunks that lay at an offset


class Misfit(ValueError):
    """A hunk has no place in the file. The argument is its number, from 1."""


def apply_hunks(lines: list[str], hunks: Iterable[Hunk]) -> Patched:
    """Returns the patched lines, and leaves `lines` as they are."""
    result: list[str] = []
    copied = offset = total_fuzz = moved = 0
    for number, hunk in enumerate(hunks, 1):
        if not (place := _place(lines, hunk, hunk.old_start + offset, copied)):
            raise Misfit(number)
        at, fuzz = place
        offset = at - hunk.old_start
        total_fuzz, moved = total_fuzz + fuzz, moved + bool(offset)
        for sign, text in hunk.lines:
            # Context is copied from the file, and only up to a change, so the next hunk may share it.
            if sign != " ":
                if at < copied:
                    raise Misfit(number)
                result += lines[copied:at] + ([text] if sign == "+" else [])
                copied = at + (sign == "-")
            at += sign != "+"
    return Patched(result + lines[copied:], total_fuzz, moved)


def _place(lines: list[str], hunk: Hunk, guess: int, copied: int) -> tuple[int, int] | None:
    """Returns where the hunk starts, and the fuzz that it needs there."""
    old = [text for sign, text in hunk.lines if sign != "+"]
    if not old:
        return max(0, guess), 0
    before, after = (len(list(takewhile(lambda line: line[0] == " ", side))) for side in (hunk.lines, hunk.lines[::-1]))
    context = max(before, after)
    for fuzz in range(min(_MAX_FUZZ, context) + 1):
        # Less context on one side means that the file starts or ends there, until the fuzz covers the difference.
        head, tail = fuzz + before - context, fuzz + after - context
        is_first, is_last = head < 0 and hunk.old_start == 0, tail < 0
        head, tail = max(0, head), max(0, tail)
        wanted = old[head : len(old) - tail]
        starts = range(copied, len(lines) - len(old) + tail + 1)
        if is_first:
            starts = range(1 if copied <= before else 0)
        fits = [
            start
            for start in starts
            if (not wanted or lines[start + head : start + head + 1] == wanted[:1])
            and lines[start + head : start + head + len(wanted)] == wanted
            and not (is_last and start + len(old) != len(lines))
        ]
        if fits:
            return min(fits, key=lambda start: (abs(start - guess), -start)), fuzz
    return None
