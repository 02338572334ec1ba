"""What a file usually does shows what its authors believe (Engler et al., 2001), and what they do not care about."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from fedvul.analysis.facts.fact import Fact
from fedvul.analysis.flow import Flow
from fedvul.analysis.sources import is_test

_ALLOCATOR = re.compile(r"alloc(?!a$)|dup|(^|_)(new|create)($|_)|acquire\w*memory", re.IGNORECASE)
_NULLS = ("NULL", "nullptr")
_REACH = 60  # tokens from a call to the end of the test of its result
_HABIT = 3


def fallible_allocators(flows: Iterable[Flow]) -> set[str]:
    """Names the allocators whose result is tested for null at once after most of their calls, though not after all."""
    calls, tested = Counter[str](), Counter[str]()
    for tokens in (flow.outline.tokens for flow in flows):
        for at in (at for at, token in enumerate(tokens) if token == "=" and at):
            following = tokens[at + 1 : at + _REACH]
            start = following.index(")") + 1 if following[:1] == ["("] and ")" in following else 0
            if following[start + 1 : start + 2] == ["("] and _ALLOCATOR.search(name := following[start]):
                calls[name] += 1
                tested[name] += _tests_for_null(following, tokens[at - 1])
    return {name for name, count in calls.items() if count / 2 <= tested[name] < count}


def _tests_for_null(following: list[str], variable: str) -> bool:
    after = following[following.index(";") + 1 :] if ";" in following else []
    test = after[: after.index(";")] if ";" in after else after
    return test[:1] == ["if"] and variable in test and ("!" in test or any(null in test for null in _NULLS))


def in_program(found: list[list[Fact]]) -> list[list[Fact]]:
    """A program that leaves several allocations unchecked has chosen to crash when memory runs out."""
    if sum(map(_is_own_allocation, (fact for facts in found for fact in facts))) < _HABIT:
        return found
    return [[_with(fact, "by-habit") if _is_own_allocation(fact) else fact for fact in facts] for facts in found]


def in_file(fact: Fact, path: str) -> Fact:
    """Adds what the file's path says. In a test, an allocation that fails only fails the test."""
    return _with(fact, "in-test") if _is_own_allocation(fact) and is_test(path) else fact


def _is_own_allocation(fact: Fact) -> bool:
    return fact.kind == "null" and fact.source in ("allocation", "wrapper") and "given-size" not in fact.features


def _with(fact: Fact, feature: str) -> Fact:
    return replace(fact, features=(*fact.features, feature))
