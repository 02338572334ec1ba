"""A site withholds the fixes that it names or dates, and any other pair that would give one of those away."""

import re
from collections.abc import Hashable, Sequence
from datetime import UTC, date, datetime, time

from fedvul.core.errors import InputError
from fedvul.data.advisory_ids import advisory_ids
from fedvul.data.fixes.fix_pair import FixPair, function_of, names_of
from fedvul.data.fixes.followers import followers
from fedvul.data.fixes.pairs import contents_of

#: Git abbreviates a commit's hash to no fewer characters than this.
_SHORTEST_HASH = 7


def withheld_among(
    pairs: Sequence[FixPair], names: Sequence[str], first_day: str, only_public: bool = False
) -> dict[FixPair, str]:
    """Returns the pairs that stay at the site, each with the reason. A name that fits no pair is refused."""
    withheld: dict[FixPair, str] = {}
    for name in names:
        if not (named := _named(pairs, name)):
            raise InputError(
                f"fixes.withhold has {name!r}, which is the id, commit or function of no fix here. Nothing was shared. "
                "Write it as the table does, with commas between entries, or remove it."
            )
        withheld |= dict.fromkeys(named, "named in fixes.withhold")
    if first_day:
        start = start_of(first_day)
        for pair in pairs:
            if pair.time is None or pair.time >= start:
                withheld.setdefault(pair, "no date" if pair.time is None else f"dated {first_day} or later")
    if withheld:
        _add_other_parts(pairs, withheld)
    private = [pair for pair in pairs if only_public and not pair.ids and pair not in withheld]
    stay = withheld | dict.fromkeys(private, "no public id")
    others = [pair for pair in pairs if pair not in stay]
    return stay | followers(others, [*withheld, *_undisclosed(private, others)])


def start_of(day: str) -> float:
    try:
        return datetime.combine(date.fromisoformat(day), time(), UTC).timestamp()
    except ValueError:
        raise InputError(f"fixes.withhold_from is a date such as 2025-01-31, and cannot be {day!r}.") from None


def _named(pairs: Sequence[FixPair], name: str) -> list[FixPair]:
    """The whole name must fit. If a part sufficed, the fix that the rest names would leave unnoticed."""
    if ids := {one for one in advisory_ids(name) if _bare(one) == _bare(name)}:
        return [pair for pair in pairs if ids.intersection(pair.ids) or _is_commit(name, pair.commit)]
    found = [pair for pair in pairs if _is_commit(name, pair.commit)]
    return found or [pair for pair in pairs if name and name in names_of(pair)]


def _bare(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def _is_commit(name: str, commit: str) -> bool:
    """Either may be abbreviated, but only a hash can be longer than what the table has."""
    name, commit = name.lower(), commit.lower()
    if min(len(name), len(commit)) < _SHORTEST_HASH:
        return bool(name) and name == commit
    return commit.startswith(name) or bool(re.fullmatch(f"{re.escape(commit)}[0-9a-f]+", name))


def _undisclosed(private: Sequence[FixPair], public: Sequence[FixPair]) -> list[FixPair]:
    """A backport that names no advisory is no secret if it makes the same edit as a public fix of its function."""

    def edit(pair: FixPair) -> Hashable:
        before, after = (frozenset(re.split(rb"[;{}]", content)) for content in contents_of(pair))
        return (function_of(pair), before - after, after - before) if before != after else pair[:2]

    disclosed = set(map(edit, public)) if private else set()
    return [pair for pair in private if edit(pair) not in disclosed]


def _add_other_parts(pairs: Sequence[FixPair], withheld: dict[FixPair, str]) -> None:
    """One fix can be filed under aliases, such as a CVE and a GHSA, and can span commits and forks."""
    labels: dict[FixPair, set[Hashable]] = {
        pair: {*pair.ids, contents_of(pair), *filter(None, [pair.commit])} for pair in pairs
    }
    new = list(withheld)
    while new:
        found = set().union(*(labels[pair] for pair in new))
        new = [pair for pair in pairs if pair not in withheld and not found.isdisjoint(labels[pair])]
        withheld |= dict.fromkeys(new, "part of a withheld fix")
