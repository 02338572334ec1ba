"""Library calls give numbers: parsed from text, decoded from bytes, counted, or chosen from two."""

from math import inf
from typing import TYPE_CHECKING

from fedvul.analysis.facts import declarations, overruns, places
from fedvul.analysis.facts.access import Access
from fedvul.analysis.facts.amounts import FIXED, NOUGHT, ONE, Amount, constant, plus, quotient, symbol, times
from fedvul.analysis.facts.arguments import Argument, Arguments
from fedvul.analysis.facts.flaws import Operation
from fedvul.analysis.facts.library import Entry
from fedvul.analysis.facts.state import State
from fedvul.analysis.facts.values import CONTENT, HIGH, LOW, Taint, Value, marked, number, united

if TYPE_CHECKING:
    from fedvul.analysis.facts.run import Run

_WORD = 64
_KEPT = frozenset(("local", "option"))  # the traits of a text that its number has too


def result(run: "Run", state: State, entry: Entry, call: Arguments) -> Value | None:
    """Returns None if the entry describes no such number."""
    if entry.bits:
        return decoded(run, state, entry, call)
    if limit := call.first(entry.at_most):
        failure = run.step(call.term, f"`{call.name}` returns -1 if it fails.") if entry.fails else None
        return _under(state, symbol(run.fresh(call.term)), [limit.value])._replace(failure=failure)
    if operands := [argument.value for argument in call.select(entry.least)]:
        high = min(value.exact.high if value.exact else inf for value in operands)
        smaller = _under(state, symbol(run.fresh(call.term), high=high), operands)
        return smaller._replace(taints=marked(united(*(value.taints for value in operands)), [LOW, HIGH]))
    if array := call.first(entry.counts):
        return _elements(run, state, array)
    return None


def decoded(run: "Run", state: State, entry: Entry, call: Arguments) -> Value:
    """A call that decodes its arguments gives the same number each time. One that reads on gives a new one."""
    width = entry.bits[0]
    given = call.first(entry.bits[1:]) if width == "argument" else None
    bits = constant(given.value.exact) if given else int(width) if width.isdecimal() else None
    if not bits or not 0 < bits <= _WORD:
        return Value()
    pointer = call.all[0] if len(call.all) == 1 and call.all[0].value.unit == ONE else None
    if pointer and not given:
        reading = Operation(run, state, call.term, call.name)
        overruns.check(Access(reading, pointer, Argument(pointer.term, number(bits // 8)), False, ONE))
    sources = [argument.value for argument in call.select(entry.decodes)]
    if any(value.origin == "constant" for value in sources):
        return Value()
    positions = [(value.block, value.exact) for value in sources]
    name = run.named(call.name, *positions) if sources else run.fresh(call.term)
    wholes = [taint for value in sources for taint in state.taints(value)]
    checks = frozenset([CONTENT, *(check for taint in wholes for check in taint.checks if check.startswith("tested"))])
    step = run.step(call.term, f"`{call.name}` reads a number of {bits} bits.")
    is_part = wholes and sources[0].offset == NOUGHT  # A check of the whole then covers it.
    id_ = f"{wholes[0].id}.{call.name}{run.named(run.quote(call.term))}" if is_part else name
    taint = Taint(id_, "bytes", "", (step,), checks, frozenset(["decoded"]))
    return Value(symbol(name, 0, (1 << bits) - 1), taints=state.recalled([taint]))


def parsed(run: "Run", call: Arguments, texts: tuple[Taint, ...]) -> tuple[Taint, ...]:
    step, name = run.step(call.term, f"`{call.name}` makes a number of it."), run.named(run.quote(call.term))
    checks, traits = frozenset([CONTENT]), frozenset(["parsed"])
    return tuple(
        Taint(f"{text.id}.{name}", text.source, "", text.with_step(step).steps, checks, traits | text.traits & _KEPT)
        for text in texts
    )


def fill(run: "Run", state: State, target: Argument, taints: tuple[Taint, ...]) -> None:
    """Stores input in the variable or the buffer that a pointer leads to."""
    if place := target.value.address:
        type_ = state.values.get(place, Value()).type
        state.store(place, declarations.typed(Value(taints=taints), type_, run.fresh(target.term)))
    else:
        state.change(target.value, taints=taints, length=None)


def _under(state: State, amount: Amount, limits: list[Value]) -> Value:
    for limit in limits:
        if not limit.taints or len(limits) == 1:
            state.bounds = state.bounds.at_most_zero(plus(amount, limit.exact, -1) or NOUGHT)
    return Value(amount)


def _elements(run: "Run", state: State, array: Argument) -> Value:
    """What is counted is an array, though its declaration may be in another file."""
    value = array.value
    if not state.block(value).size and (place := places.place_of(run, state, array.term)):
        name = run.quote(array.term)
        unit = value.unit or symbol(f"sizeof {name}[0]", low=1, role=FIXED)
        size = times(unit, symbol(f"count {name}", low=1, role=FIXED))
        state.values[place] = value = value._replace(unit=unit, nonzero=True)
        state.change(value, name=name, size=size, region="static")
    return Value(quotient(state.block(value).size, value.unit), "constant", nonzero=True, type="size_t")
