"""An abstract value holds what is known of a number, a pointer or a text. What is not known is None."""

from collections.abc import Collection, Iterable
from functools import lru_cache

from fedvul.analysis.facts.amounts import NOUGHT, Amount, constant
from fedvul.analysis.facts.fact import Step
from fedvul.analysis.records import Record, record

MAX_TAINTS = 4
MAX_STEPS = 8

#: A check may bound a number from below or above, rule out zero, or look at the content of a text.
LOW, HIGH, ZERO, CONTENT = "low", "high", "zero", "content"
EVERY_CHECK = frozenset((LOW, HIGH, ZERO, CONTENT))
#: A number that was given to an unknown function may have decided the size of some buffer.
HANDED = "handed"
#: A bound from above also rules out negative numbers, if they are compared as unsigned ones.
AS_UNSIGNED = "as unsigned"


@record
class Taint(Record):
    """A taint marks a value that comes from outside the function."""

    id: str  # That of a part begins with that of the whole, so a check of the whole covers its parts.
    source: str  # `input`, `parameter`, a `field` of a parameter, or a number that is decoded from `bytes`
    variable: str  # the first to hold it; empty until one does
    steps: tuple[Step, ...]
    checks: frozenset[str] = frozenset()  # those that every path has made, and the kinds that it is sanitised for
    traits: frozenset[str] = frozenset()  # what was done to it, such as `built` into a longer text

    def marked(self, checks: Collection[str], traits: Collection[str] = ()) -> "Taint":
        """Most taints have their marks already, and then stay the same object, which merges at no cost."""
        if self.checks.issuperset(checks) and self.traits.issuperset(traits):
            return self
        return self._replace(
            checks=self.checks.union(checks) if checks else self.checks,
            traits=self.traits.union(traits) if traits else self.traits,
        )

    def unmarked(self, traits: Collection[str]) -> "Taint":
        return self if self.traits.isdisjoint(traits) else self._replace(traits=self.traits.difference(traits))

    def with_step(self, step: Step) -> "Taint":
        return self if len(self.steps) >= MAX_STEPS or step in self.steps else self._replace(steps=(*self.steps, step))


@record
class Value(Record):
    exact: Amount | None = None  # For a pointer into a block, this is its offset in bytes.
    origin: str = ""  # `constant` or `loop`, if the program itself gives it every value within its bounds
    taints: tuple[Taint, ...] = ()
    nonzero: bool = False
    block: str = ""
    unit: Amount | None = None  # the size of what it points to
    address: str = ""  # the place that it points to, after `&x`
    label: str = ""  # the dotted name by which the library may know it
    text: str | None = None  # a constant string, or the constant start of one that was built
    is_null: bool = False
    step: Step | None = None  # where a constant or a null was assigned
    type: str = ""
    shift: tuple[Taint, ...] = ()  # the taints of a pointer's offset
    up_to: tuple[str, Step] | None = None  # a count that it may equal, with the test that allows that
    failure: Step | None = None  # the call that gave it and may have given -1, until it is tested

    @property
    def identity(self) -> str:
        """Names the block that it points into. An unknown pointer has a block of its own."""
        if self.block or not self.exact:
            return self.block
        offset, terms = self.exact.constant, self.exact.terms
        return terms[0][0].name if not offset and len(terms) == 1 and terms[0][1] == 1 else ""

    @property
    def offset(self) -> Amount | None:
        return self.exact if self.block else NOUGHT

    @property
    def is_zero(self) -> bool:
        return self.exact == NOUGHT and not self.block

    @property
    def is_pointer(self) -> bool:
        return bool(self.block or self.unit or self.address) or "*" in self.type

    def marked(self, checks: Collection[str] = (), traits: Collection[str] = ()) -> "Value":
        return self._replace(taints=marked(self.taints, checks, traits)) if self.taints else self

    def forgotten(self) -> "Value":
        """Returns what is still known of a variable after it may have been assigned."""
        return Value(unit=self.unit, type=self.type) if self.unit or self.type else UNKNOWN


UNKNOWN = Value()


@lru_cache(maxsize=1 << 10)
def number(value: int) -> Value:
    return Value(Amount(value), "constant", nonzero=value != 0)


def marked(taints: Iterable[Taint], checks: Collection[str] = (), traits: Collection[str] = ()) -> tuple[Taint, ...]:
    return tuple([item.marked(checks, traits) for item in taints]) if taints else ()


def unmarked(taints: Iterable[Taint], *traits: str) -> tuple[Taint, ...]:
    return tuple([item.unmarked(traits) for item in taints]) if taints else ()


def united(*groups: Iterable[Taint]) -> tuple[Taint, ...]:
    """A taint that is in several groups keeps the checks that all of them have. Input comes first."""
    found: dict[str, Taint] = {}
    for group in groups:
        for taint in group:
            if (other := found.setdefault(taint.id, taint)) is not taint:
                found[taint.id] = _weaker(other, taint)
    if len(found) < 2:
        return tuple(found.values())
    return tuple(sorted(found.values(), key=_strength)[:MAX_TAINTS])


def _weaker(first: Taint, second: Taint) -> Taint:
    is_weaker = (len(second.checks), len(first.traits)) < (len(first.checks), len(second.traits))
    weaker, other = (second, first) if is_weaker else (first, second)
    return weaker if weaker.checks <= other.checks else weaker._replace(checks=weaker.checks & other.checks)


def _strength(taint: Taint) -> tuple[bool, int, bool]:
    return taint.source == "field", len(taint.checks), taint.source != "input"


def either(first: Value, second: Value) -> Value:
    """Returns what is known of a value that is one of the two. A pointer that may be null still has its block."""
    if first.taints == second.taints and first == second:  # Most that differ do so in their checks.
        return first
    if first.is_null != second.is_null:
        return (second if first.is_null else first)._replace(nonzero=False, origin="", step=None)
    taints, nonzero = united(first.taints, second.taints), first.nonzero and second.nonzero
    unit, type_ = first.unit if first.unit == second.unit else None, first.type if first.type == second.type else ""
    label = first.label if first.label == second.label else ""
    if first.block != second.block:
        return Value(taints=taints, nonzero=nonzero, unit=unit, label=label, type=type_)
    exact = first.exact if first.exact == second.exact else None
    return Value(
        exact,
        first.origin if exact and first.origin == second.origin else "",
        taints,
        nonzero,
        first.block,
        unit,
        first.address if first.address == second.address else "",
        label if first.label and second.label else first.label or second.label,
        first.text if first.text == second.text else None,
        first.is_null,
        first.step if first.step == second.step else None,
        type_,
        first.shift if first.shift == second.shift else (),
        first.up_to if first.up_to == second.up_to else None,
        first.failure if first.failure == second.failure else None,
    )


@record
class Block(Record):
    """A block is an array, an allocation, or whatever an unknown pointer points to."""

    name: str = ""
    size: Amount | None = None  # in bytes
    region: str = ""  # `stack`, `heap`, `static`, `member`, or `parameter` if another parameter gives its size
    made: Step | None = None
    length: Amount | None = None  # of the string in it, in elements
    taints: tuple[Taint, ...] = ()  # of its content
    may_be_null: str = ""  # the call that returned it, until that result is tested
    is_size_given: bool = False  # by a parameter or by input
    replaces: tuple[str, str] | None = None  # the place and the block that it releases, unless it is null
    released: Step | None = None
    released_by: str = ""  # the function, if only its name says that it releases
    passed_to: tuple[str, Step] | None = None  # the last unknown function that took it, and so may have released it

    @property
    def overflow_cwe(self) -> int:
        return {"stack": 121, "heap": 122}.get(self.region, 787)

    def described(self, fallback: str) -> str:
        size = constant(self.size)
        return f"`{self.name or fallback}`" + ("" if size is None else f" ({size} byte{'' if size == 1 else 's'})")


NO_BLOCK = Block()
