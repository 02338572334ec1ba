"""An abstract value holds what is known of a number, a pointer or a text. What is not known is None."""

from collections.abc import Iterable
from typing import NamedTuple

from fedvul.analysis.facts.fact import Step

MAX_TAINTS = 4
MAX_STEPS = 8

#: A check may bound a number from below or above, rule out zero, or look at the content of a text.
LOW, HIGH, ZERO, CONTENT = "low", "high", "zero", "content"
EVERY_CHECK = frozenset((LOW, HIGH, ZERO, CONTENT))


class Amount(NamedTuple):
    """An amount is `constant + scale * symbol`, where the symbol stands for one unknown number."""

    constant: int
    symbol: str = ""
    scale: int = 0


def symbol(name: str) -> Amount:
    return Amount(0, name, 1)


def plus(first: Amount | None, second: Amount | None, sign: int = 1) -> Amount | None:
    if first is None or second is None or (first.symbol and second.symbol and first.symbol != second.symbol):
        return None
    scale = first.scale + sign * second.scale
    return Amount(first.constant + sign * second.constant, (first.symbol or second.symbol) if scale else "", scale)


def times(first: Amount | None, second: Amount | None) -> Amount | None:
    if first is None or second is None:
        return None
    if first.symbol and second.symbol:
        product = "*".join(sorted((first.symbol, second.symbol)))
        fits = not first.constant and not second.constant and len(product) < 200
        return Amount(0, product, first.scale * second.scale) if fits else None
    factor, other = (second.constant, first) if first.symbol else (first.constant, second)
    result = Amount(factor * other.constant, other.symbol if factor else "", factor * other.scale)
    return result if max(abs(result.constant), abs(result.scale)) < 1 << 130 else None


def excess(first: Amount | None, second: Amount | None) -> int | None:
    """Returns by how much `first` is the larger, if that can be told. The size of a type counts as one."""
    difference = plus(first, second, -1)
    if difference and difference.symbol.startswith("sizeof") and "*" not in difference.symbol:
        return None if difference.constant else difference.scale
    return None if difference is None or difference.symbol else difference.constant


def constant(amount: Amount | None) -> int | None:
    return None if amount is None or amount.symbol else amount.constant


class Taint(NamedTuple):
    """A taint marks a value that comes from outside the function."""

    id: str  # That of a part begins with that of the whole, so a check of the whole covers its parts.
    source: str  # `input`, `parameter`, a `field` of a parameter, or a number read from a parameter's `bytes`
    variable: str  # the first to hold it; empty until one does
    steps: tuple[Step, ...]
    checks: frozenset[str] = frozenset()  # those that every path has made, and the kinds that it is sanitised for
    traits: frozenset[str] = frozenset()  # what was done to it, such as `built` into a longer text

    def with_step(self, step: Step) -> "Taint":
        return self if len(self.steps) >= MAX_STEPS or step in self.steps else self._replace(steps=(*self.steps, step))


class Value(NamedTuple):
    """The numbers of a pointer are its offset into its block, in bytes."""

    exact: Amount | None = None
    low: Amount | None = None
    high: Amount | None = None
    origin: str = ""  # `constant` or `loop`, if the program itself makes the value reach those bounds
    taints: tuple[Taint, ...] = ()
    nonzero: bool = False
    block: str = ""
    unit: Amount | None = None  # the size of what it points to
    address: str = ""  # the place that it points to, after `&x`
    label: str = ""  # the dotted name by which the library may know it
    text: str | None = None  # a constant string, or the constant start of one that was built
    is_null: bool = False
    step: Step | None = None  # where a constant or a null was assigned

    @property
    def identity(self) -> str:
        """Names the block that it points into. An unknown pointer has a block of its own."""
        return self.block or (self.exact.symbol if self.exact and self.exact[::2] == (0, 1) else "")

    def marked(self, checks: Iterable[str] = (), traits: Iterable[str] = ()) -> "Value":
        return self._replace(taints=marked(self.taints, checks, traits)) if self.taints else self


UNKNOWN = Value()


def number(value: int) -> Value:
    amount = Amount(value)
    return Value(amount, amount, amount, "constant", nonzero=value != 0)


def marked(taints: Iterable[Taint], checks: Iterable[str] = (), traits: Iterable[str] = ()) -> tuple[Taint, ...]:
    return tuple(item._replace(checks=item.checks.union(checks), traits=item.traits.union(traits)) for item in taints)


def united(*groups: Iterable[Taint]) -> tuple[Taint, ...]:
    """A taint that is in several groups keeps the checks that all of them have. Input comes first."""
    found: dict[str, Taint] = {}
    for taint in (taint for group in groups for taint in group):
        other = found.setdefault(taint.id, taint)
        if other is not taint:
            weaker = min(other, taint, key=lambda item: (len(item.checks), -len(item.traits)))
            found[taint.id] = weaker._replace(checks=other.checks & taint.checks)
    return tuple(sorted(found.values(), key=lambda taint: (len(taint.checks), taint.source != "input"))[:MAX_TAINTS])


def either(first: Value, second: Value) -> Value:
    """Returns what is known of a value that is one of the two."""
    if first is second or first == second:
        return first
    common = Value(*(a if a == b else blank for a, b, blank in zip(first, second, UNKNOWN, strict=True)))  # type: ignore[arg-type]
    taints = united(first.taints, second.taints)
    if first.block != second.block:
        return Value(taints=taints, nonzero=common.nonzero, unit=common.unit, label=common.label)
    below, above = excess(first.low, second.low), excess(first.high, second.high)
    return common._replace(
        low=None if below is None else first.low if below < 0 else second.low,
        high=None if above is None else first.high if above > 0 else second.high,
        origin=common.origin or ("loop" if {first.origin, second.origin} == {"constant", "loop"} else ""),
        taints=taints,
        label=common.label or ("" if first.label and second.label else first.label or second.label),
    )


class Block(NamedTuple):
    """A block is an array, an allocation, or whatever an unknown pointer points to."""

    name: str = ""
    size: Amount | None = None  # in bytes
    region: str = ""  # `stack`, `heap` or `static`
    made: Step | None = None
    length: Amount | None = None  # of the string in it, in elements
    taints: tuple[Taint, ...] = ()  # of its content
    may_be_null: str = ""  # the call that returned it, until that result is tested
    released: Step | None = None
    passed_to: tuple[str, Step] | None = None  # the last unknown function that took it, and so may have released it


NO_BLOCK = Block()
