"""Numbers keep their symbols and their input through arithmetic, and pointers keep their block."""

import operator as operators
from collections.abc import Callable
from math import inf
from typing import TYPE_CHECKING

from fedvul.analysis.facts import overflows, types
from fedvul.analysis.facts.amounts import FIXED, LOOSE, ONE, Amount, constant, plus, quotient, symbol, times
from fedvul.analysis.facts.arguments import Argument
from fedvul.analysis.facts.flaws import Operation
from fedvul.analysis.facts.state import State
from fedvul.analysis.facts.values import CONTENT, EVERY_CHECK, HIGH, LOW, ZERO, Value, marked, number, united, unmarked
from fedvul.analysis.form import Term

if TYPE_CHECKING:
    from fedvul.analysis.facts.run import Run

_FOLDED: dict[str, Callable[[int, int], int]] = {
    **{"/": operators.floordiv, "%": operators.mod, "&": operators.and_},
    **{"|": operators.or_, "^": operators.xor, ">>": operators.rshift},
}
_SMALL = 1 << 24  # Arithmetic on a number under this cannot wrap around a size.
_WORD = 64


def combine(run: "Run", state: State, term: Term, operator: str, left: Value, right: Value) -> Value:
    if operator in ("/", "%"):
        overflows.check_divisor(Operation(run, state, term, operator), Argument(term.parts[1], right))
    if left.is_pointer or right.is_pointer:
        return _with_pointer(operator, left, right)
    first, second = constant(left.exact), constant(right.exact)
    if operator in _FOLDED and first is not None and second is not None and first >= 0 and 0 < second < 1 << _WORD:
        return number(_FOLDED[operator](first, second))._replace(type=_type_of(left, right))
    is_shift = operator == "<<" and second is not None and 0 <= second < _WORD
    if operator in ("+", "-"):
        result = _sum(left, right, 1 if operator == "+" else -1)
    elif operator == "*" or is_shift:
        result = _product(left, number(1 << (second or 0)) if is_shift else right)
    else:
        return _reduced(run, state, operator, left, right)
    if operator in ("+", "*") and run.file.has_pointers:
        overflows.check_result(Operation(run, state, term, operator), (left, right), result)
    return result


def _origin_of(left: Value, right: Value) -> str:
    return left.origin if right.origin == "constant" else right.origin if left.origin == "constant" else ""


def _type_of(left: Value, right: Value) -> str:
    return right.type if types.is_unsigned(right.type) or not left.type else left.type


def _sum(left: Value, right: Value, sign: int) -> Value:
    exact, taints = plus(left.exact, right.exact, sign), left.taints
    if left.taints or right.taints:
        is_offset = left.origin == "constant" or right.origin == "constant"
        traits = ["added"] if sign > 0 and not (_is_small(left) and _is_small(right)) else []
        second = right.taints if sign > 0 else marked(right.taints, [HIGH], ["subtracted"])
        first = left.taints if sign > 0 or is_offset else marked(left.taints, [HIGH])
        taints = marked(united(first, second), [ZERO, CONTENT] if is_offset else [ZERO, CONTENT, LOW], traits)
    return Value(exact, _origin_of(left, right), taints, type=_type_of(left, right))


def _product(left: Value, right: Value) -> Value:
    is_harmless = (_is_small(left) and _is_small(right)) or ONE in (left.exact, right.exact)
    taints = marked(united(left.taints, right.taints), [CONTENT], [] if is_harmless else ["multiplied"])
    return Value(times(left.exact, right.exact), _origin_of(left, right), taints, type=_type_of(left, right))


def _is_small(value: Value) -> bool:
    return not value.taints or (value.exact is not None and value.exact.high < _SMALL)


def _reduced(run: "Run", state: State, operator: str, left: Value, right: Value) -> Value:
    """The result has a symbol of its own, which is the same each time that the same operands give it."""
    taints, type_, by = united(left.taints, right.taints), _type_of(left, right), constant(right.exact)
    if not left.exact or not right.exact:
        return Value(taints=marked(taints, EVERY_CHECK), type=type_)
    is_fixed = left.exact.is_fixed and right.exact.is_fixed
    if operator == "/" and (whole := quotient(left.exact, right.exact)):
        return Value(whole, _origin_of(left, right), left.taints, type=type_)
    low, high, role = -inf, inf, FIXED if is_fixed else LOOSE
    checks = EVERY_CHECK
    if operator in ("&", "%") and by is not None and by > 0:
        low, high = 0, min(by - (operator == "%"), left.exact.high if left.exact.low >= 0 else inf)
        if taints:
            role, checks = "", frozenset([LOW, CONTENT])
    elif operator == "|" and min(left.exact.low, right.exact.low) >= 0:
        low, high, role, checks = 0, left.exact.high + right.exact.high, "", frozenset([CONTENT])
    operands = [item for side in (left.exact, right.exact) for item, _ in side.terms if item.role != FIXED]
    name = run.named(operator, left.exact, right.exact)
    exact = symbol(name, low, high, role, *(item._replace(operands=()) for item in operands))
    if operator == "%" and by is None and (beyond := plus(plus(exact, ONE), right.exact, -1)):
        state.bounds = state.bounds.at_most_zero(beyond)
    taints = marked(unmarked(taints, "multiplied", "added"), checks, ["reduced"] if operator != "|" else [])
    return Value(exact, "constant" if is_fixed else "", taints, type=type_)


def _with_pointer(operator: str, left: Value, right: Value) -> Value:
    if left.is_pointer and right.is_pointer:
        is_distance = operator == "-" and left.identity and left.identity == right.identity
        distance = quotient(plus(left.offset, right.offset, -1), left.unit) if is_distance else None
        return Value(distance, taints=marked((*left.shift, *right.shift), EVERY_CHECK, ["subtracted"]))
    pointer, offset = (left, right) if left.is_pointer else (right, left)
    return moved(pointer, offset, 1 if operator == "+" else -1) if operator in ("+", "-") else Value()


def moved(pointer: Value, offset: Value, sign: int) -> Value:
    """Returns a pointer that is so many elements further on."""
    exact: Amount | None = plus(pointer.offset, times(offset.exact, pointer.unit), sign) if pointer.identity else None
    shift = united(pointer.shift, [taint for taint in offset.taints if taint.source in ("input", "bytes") and sign > 0])
    origin = pointer.origin if pointer.block and offset.origin == "constant" else ""
    return Value(exact, origin, pointer.taints, True, pointer.identity, pointer.unit, type=pointer.type, shift=shift)
