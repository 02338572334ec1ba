"""A copy of a known function may stand inside another, as in a bundle, so known fixes look at inner functions too."""

import re
from bisect import bisect_right
from collections import Counter

from fedvul.analysis.code import language_in
from fedvul.analysis.form import TOP_LEVEL
from fedvul.scan.definitions import Definition, identity


def inner_definitions(text: str, outermost: list[Definition]) -> list[Definition]:
    """Each takes its identity from the function that holds it, and is ignored if that one is."""
    holders = [one for one in outermost if one.name != TOP_LEVEL]
    if not holders:
        return []
    starts, line_starts = [one.start for one in holders], [0, *(match.end() for match in re.finditer("\n", text))]
    twins: Counter[str] = Counter()
    found, reached = [], 0
    for name, first, last, code in language_in(text).functions(text, nested=True):
        if name == TOP_LEVEL or (start := text.find(code, max(reached, line_starts[first - 1]))) < 0:
            continue
        reached, end, holder = start, start + len(code), holders[bisect_right(starts, start) - 1]
        if holder.start <= start and end <= holder.end and (start, end) != (holder.start, holder.end):
            twins[head := identity(holder.signature, name)] += 1
            column, signature = start - line_starts[first - 1] + 1, f"{head}:{twins[head]}"
            found.append(Definition(name, start, end, first, last, column, signature, holder.suppressed))
    return found
