"""The name of a file, a folder or a class may give a label, as `Non_vulnerable_functions` does."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
_VULNERABLE = r"vuln?s?|vulnerables?|vulnerability|vulnerabilities"
_LABEL = re.compile(
    rf"(?P<opposite>non|not|no|un|in)?(?:(?P<plain>{_VULNERABLE})|(?P<flawed>bad|buggy|flawed|defective|positives?)"
    r"|safe|good|fixed|patched|clean|secure|benign|negatives?)"
)
_NOT_BEFORE = ("non", "not", "no", "un", "without", "false")
_NOT_AFTER = ("free", "false", "no", "not")  # only as a name's last word, except for `free`
_SIDE = re.compile(r" (before|after|pre|post)( fix| fixing| patch| patching)?$")
#: After a word for the flaw, these leave it unclear whether the code has it.
_FIXED = re.compile(r"\b(after(?! free)|fix|patch|repaired)\b")


class NamedLabel(NamedTuple):
    label: int
    rest: tuple[str, ...]  # the name's other words
    is_plain: bool  # It has a form of the word `vulnerable`.


@lru_cache(4096)
def label_in_name(name: str) -> NamedLabel | None:
    """Returns None for a name with no label, or with words for both. `vul_after` is the fixed side of `vul_before`."""
    words = [word.lower() for word in _WORD.findall(name)]
    side = _SIDE.search(" ".join(words))
    if side and (flaw := label_in_name(side.string[: side.start()])) and flaw.label:
        return flaw._replace(label=int(side[1] in ("before", "pre")))
    labels, used, is_plain = set[int](), set[int](), False
    for place, word in enumerate(words):
        if match := _LABEL.fullmatch(word):
            negations = [place - 1] if place and words[place - 1] in _NOT_BEFORE else []
            after = words[place + 1 :]
            if after[:1] == ["free"] or (len(after) == 1 and after[0] in _NOT_AFTER):
                negations.append(place + 1)
            if (match["plain"] or match["flawed"]) and _FIXED.search(" ".join(after)):
                return None
            labels.add((bool(match["plain"] or match["flawed"]) + bool(match["opposite"]) + len(negations)) % 2)
            used.update((place, *negations))
            is_plain = is_plain or bool(match["plain"])
    rest = tuple(word for place, word in enumerate(words) if place not in used)
    return NamedLabel(labels.pop(), rest, is_plain) if len(labels) == 1 else None


def labelling_names(names: Iterable[str], only_alike: bool = False) -> dict[str, int]:
    """Returns the names that label a data set's parts. `vul_data` or `safe_math` by itself is only a name.

    Names count if they differ only in the label. Where none do, and unless `only_alike` is set, all count if both
    labels occur and one name has a form of the word `vulnerable`.
    """
    named = {name: found for name in names if (found := label_in_name(name))}
    sides = {(found.label, found.rest) for found in named.values()}
    alike = {name: found.label for name, found in named.items() if (1 - found.label, found.rest) in sides}
    if alike or only_alike:
        return alike
    has_both = {label for label, _ in sides} == {0, 1} and any(found.is_plain for found in named.values())
    return {name: found.label for name, found in named.items()} if has_both else {}


def with_siblings(labels: dict[str, int], paths: Iterable[Sequence[str]]) -> dict[str, int]:
    """Adds the names such as `Non_vulnerable_functions` that lie in one folder with a name that is a label."""
    places = {(tuple(path[:depth]), name) for path in paths for depth, name in enumerate(path)}
    folders = {folder for folder, name in places if name in labels}
    beside = {name: found for folder, name in places if folder in folders and (found := label_in_name(name))}
    return labels | {
        name: found.label
        for name, found in beside.items()
        if found.is_plain and (not found.label or "vulnerable" in name.lower())
    }
