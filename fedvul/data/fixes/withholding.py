"""A site withholds the fixes that it names or dates, and any other pair that would give one of those away."""

from collections.abc import Hashable, Sequence
from datetime import UTC, date, datetime, time

from fedvul.analysis.functions import function_spans
from fedvul.core.errors import InputError
from fedvul.data.advisory_ids import advisory_ids
from fedvul.data.fixes.pairs import FixPair
from fedvul.data.samples import stripped

#: Git abbreviates a commit's hash to no fewer characters than this.
_SHORTEST_HASH = 7


def withheld_among(pairs: Sequence[FixPair], names: Sequence[str], first_day: str) -> dict[FixPair, str]:
    """Returns the pairs that stay at the site, each with the reason. A name that fits no pair is refused."""
    withheld: dict[FixPair, str] = {}
    for name in names:
        if not (named := _named(pairs, name)):
            raise InputError(
                f"fixes.withhold has {name!r}, which is the id, commit or function of no fix here. Nothing was shared. "
                "Write it as the table does, or remove it."
            )
        withheld |= dict.fromkeys(named, "named in fixes.withhold")
    if first_day:
        start = start_of(first_day)
        for pair in pairs:
            if pair.time is None or pair.time >= start:
                withheld.setdefault(pair, "no date" if pair.time is None else f"dated {first_day} or later")
    if withheld:
        _add_other_parts(pairs, withheld)
        _add_later_fixes(pairs, withheld)
    return withheld


def start_of(day: str) -> float:
    try:
        return datetime.combine(date.fromisoformat(day), time(), UTC).timestamp()
    except ValueError:
        raise InputError(f"fixes.withhold_from is a date such as 2025-01-31, and cannot be {day!r}.") from None


def function_of(pair: FixPair) -> str:
    return pair.name or next((name for name, _, _ in function_spans(pair.flawed)), "")


def _named(pairs: Sequence[FixPair], name: str) -> list[FixPair]:
    ids, lower = set(advisory_ids(name)), name.lower()

    def is_commit(commit: str) -> bool:
        shorter, longer = sorted((commit.lower(), lower), key=len)
        return bool(shorter) and (shorter == longer or (len(shorter) >= _SHORTEST_HASH and longer.startswith(shorter)))

    found = [pair for pair in pairs if ids.intersection(pair.ids) or is_commit(pair.commit)]
    return found or [pair for pair in pairs if name and function_of(pair) == name]


def _add_other_parts(pairs: Sequence[FixPair], withheld: dict[FixPair, str]) -> None:
    """One fix can be filed under aliases, such as a CVE and a GHSA, and can span commits and forks."""
    labels: dict[FixPair, set[Hashable]] = {
        pair: {*pair.ids, (stripped(pair.flawed), stripped(pair.fixed)), *filter(None, [pair.commit])} for pair in pairs
    }
    new = list(withheld)
    while new:
        found = set().union(*(labels[pair] for pair in new))
        new = [pair for pair in pairs if pair not in withheld and not found.isdisjoint(labels[pair])]
        withheld |= dict.fromkeys(new, "part of a withheld fix")


def _add_later_fixes(pairs: Sequence[FixPair], withheld: dict[FixPair, str]) -> None:
    """The signature of a later fix describes the function with the withheld fix in it. An undated one may be later."""
    earliest: dict[tuple[str, str], float] = {}
    for pair in withheld:
        key, moment = (pair.project, function_of(pair)), -float("inf") if pair.time is None else pair.time
        earliest[key] = min(moment, earliest.get(key, moment))
    for pair in pairs:
        since = earliest.get((pair.project, function_of(pair)))
        if since is not None and (pair.time is None or pair.time >= since):
            withheld.setdefault(pair, "may follow a withheld fix of the same function")
