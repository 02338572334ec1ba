"""A call's arguments are picked out as the library names them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from fedvul.analysis.facts.amounts import times
from fedvul.analysis.facts.values import Value, united
from fedvul.analysis.form import Term


class Argument(NamedTuple):
    term: Term
    value: Value


@dataclass
class Arguments:
    term: Term  # the call
    name: str  # of the callee, as it is written
    receiver: Argument | None
    all: list[Argument]

    def select(self, words: Sequence[str]) -> list[Argument]:
        if not words:
            return []
        positional = [argument for argument in self.all if argument.term.kind != "keyword"]
        found: list[Argument] = []
        for word in words:
            if (number := word.removesuffix("..")).isdecimal():
                found += positional[int(number) : None if word.endswith("..") else int(number) + 1]
            elif word == "only":
                found += positional if len(positional) == 1 else []
            elif word == "self":
                found += [self.receiver] if self.receiver else []
            else:
                found += [item for item in self.all if item.term.kind == "keyword" and word in (item.term.text, "*")]
        return found

    def first(self, words: Sequence[str]) -> Argument | None:
        return next(iter(self.select(words)), None) if words else None

    def after(self, argument: Argument) -> list[Argument]:
        return [item for item in self.all if item.term.start > argument.term.start]

    def product(self, words: Sequence[str]) -> Argument | None:
        """Multiplies a count by a size, as `fread` and `calloc` do. The term is that of the factor that varies."""
        factors = sorted(self.select(words), key=lambda factor: factor.value.origin == "constant")
        if len(factors) < 2:
            return factors[0] if factors else None
        (term, first), (_, second) = factors[:2]
        origin = first.origin if second.origin == "constant" else ""
        return Argument(term, Value(times(first.exact, second.exact), origin, united(first.taints, second.taints)))
