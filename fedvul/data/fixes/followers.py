"""A signature describes a whole function, so it gives away the fixes that the function has had before."""

from collections.abc import Collection, Iterator, Sequence
from math import inf

from fedvul.analysis.code import Code
from fedvul.data.fixes.fix_pair import FixPair, names_of
from fedvul.data.fixes.outlines import outline_of
from fedvul.data.fixes.signature import weight_of

#: Statements in a row that weigh this much seldom recur in unrelated code.
_TELLING = 60


def followers(pairs: Sequence[FixPair], secret: Collection[FixPair]) -> dict[FixPair, str]:
    """Returns those of `pairs` that may hold one of the `secret` fixes, each with the reason."""
    if not (pairs and secret):
        return {}
    found = dict.fromkeys(_later_namesakes(pairs, secret), "may follow a fix of the same function that stays")
    # Names and dates miss a function that another commit renamed, a copy of it, and a fix that was rebased.
    traces = set().union(*(_passages(one.fixed, one) - _passages(one.flawed, one) for one in secret))
    for pair in pairs:
        if pair not in found and any(traces & _passages(code, pair) for code in (pair.flawed, pair.fixed)):
            found[pair] = "holds code of a fix that stays"
    return found


def _later_namesakes(pairs: Sequence[FixPair], secret: Collection[FixPair]) -> set[FixPair]:
    """Follows a function through any file, and through the fixes that rename it. An undated fix may be later."""
    names = {pair: [(pair.project, name) for name in names_of(pair)] for pair in (*pairs, *secret)}
    since: dict[tuple[str, str], float] = {}
    found: set[FixPair] = set()
    new = [(pair, -inf if pair.time is None else pair.time) for pair in secret]
    while new:
        before = since.copy()
        for pair, start in new:
            since |= {name: min(start, since.get(name, inf)) for name in names[pair]}
        named = ((pair, since[name]) for pair in pairs for name in names[pair] if since.get(name) != before.get(name))
        new = [(pair, start) for pair, start in named if pair.time is None or pair.time >= start]
        found.update(pair for pair, _ in new)
    return found


def _passages(code: str, pair: FixPair) -> set[int]:
    """Hashes the whole code and each shortest telling run of statements, with and without the names of variables."""
    outline = outline_of(Code(code, pair.language), pair.is_region)
    runs = list(_telling_runs(list(map(weight_of, outline.shapes))))
    forms = (tuple(outline.keys_of(form)) for form in ("wordings", "texts"))
    return {hash(keys[run]) for keys in forms for run in (slice(None), *runs)}


def _telling_runs(weights: list[int]) -> Iterator[slice]:
    start = total = 0
    for end, weight in enumerate(weights, start=1):
        total += weight
        while total >= _TELLING:
            yield slice(start, end)
            total, start = total - weights[start], start + 1
