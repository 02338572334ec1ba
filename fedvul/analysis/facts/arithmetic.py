"""Numbers keep their bounds through arithmetic, pointers their block, and texts the input that they are built from."""

import operator as operators
from collections.abc import Sequence
from typing import TYPE_CHECKING

from fedvul.analysis.facts.state import State
from fedvul.analysis.facts.values import (
    CONTENT,
    EVERY_CHECK,
    HIGH,
    LOW,
    ZERO,
    Amount,
    Value,
    constant,
    marked,
    number,
    plus,
    times,
    united,
)
from fedvul.analysis.form import Term

if TYPE_CHECKING:
    from fedvul.analysis.facts.run import Run

_FOLDED = {"/": operators.floordiv, "%": operators.mod, "&": operators.and_, "|": operators.or_}
_FOLDED |= {"^": operators.xor, "<<": operators.lshift, ">>": operators.rshift}
_SMALL = 1 << 24  # Arithmetic on a number under this cannot wrap around a size.


def combine(run: "Run", state: State, term: Term, operator: str, left: Value, right: Value) -> Value:
    is_text = left.text is not None or right.text is not None
    if run.file.language.family != "c" and (operator == "+" or (operator in "%/" and is_text)):
        return built([left, right]) if is_text or left.taints or right.taints else Value()
    if operator in ("/", "%"):
        _check_divisor(run, term, operator, right)
    if left.block or right.block or left.unit or right.unit:
        pointer, offset = (left, right) if left.block or left.unit else (right, left)
        is_offset = operator in ("+", "-") and not (offset.block or offset.unit)
        return moved(pointer, offset, 1 if operator == "+" else -1) if is_offset else Value()
    first, second = constant(left.exact), constant(right.exact)
    if operator in _FOLDED and first is not None and second is not None and first >= 0 and 0 < second < 1 << 64:
        return number(_FOLDED[operator](first, second)) if operator != "<<" or second < 64 else Value()
    if operator == "/" and left.exact and right.exact and left.exact[:2] == right.exact[:2] == (0, left.exact.symbol):
        return number(left.exact.scale // right.exact.scale) if right.exact.scale else Value()
    if operator == "<<" and second is not None and 0 <= second < 64:
        operator, right = "*", number(1 << second)
    origin = (
        "constant"
        if left.origin == right.origin == "constant"
        else "loop"
        if {left.origin, right.origin} == {"constant", "loop"}
        else ""
    )
    if operator in ("+", "-", "|"):
        return _sum(left, right, -1 if operator == "-" else 1, operator == "|")._replace(origin=origin)
    if operator == "*":
        return _product(left, right)._replace(origin=origin)
    taints = united(left.taints, right.taints)
    if operator in ("&", "%") and (limit := constant(right.exact)) is not None and limit > 0 and taints:
        return Value(None, Amount(0), Amount(limit - (operator == "%")), taints=marked(taints, [LOW, HIGH]))
    return Value(taints=marked(taints, EVERY_CHECK))  # It is smaller than it was, by an unknown amount.


def _sum(left: Value, right: Value, sign: int, is_union: bool) -> Value:
    low, high = (right.low, right.high) if sign > 0 else (right.high, right.low)
    taints = united(left.taints, right.taints if sign > 0 else marked(right.taints, [HIGH], ["subtracted"]))
    if sign > 0 and not is_union and not (_is_small(left) and _is_small(right)):
        taints = marked(taints, traits=["added"])
    exact = None if is_union else plus(left.exact, right.exact, sign)
    return Value(exact, plus(left.low, low, sign), plus(left.high, high, sign), taints=marked(taints, [ZERO, CONTENT]))


def _product(left: Value, right: Value) -> Value:
    taints = united(left.taints, right.taints)
    if not (_is_small(left) and _is_small(right)) and 1 not in (constant(left.exact), constant(right.exact)):
        taints = marked(taints, traits=["multiplied"])
    value, factor = (left, right) if right.origin == "constant" else (right, left)
    keeps_order = factor.origin == "constant" and factor.exact and min(factor.exact.constant, factor.exact.scale) >= 0
    low, high = (times(value.low, factor.exact), times(value.high, factor.exact)) if keeps_order else (None, None)
    return Value(times(left.exact, right.exact), low, high, taints=marked(taints, [CONTENT]))


def _is_small(value: Value) -> bool:
    high = constant(value.high)
    return not value.taints or (high is not None and high < _SMALL)


def moved(pointer: Value, offset: Value, sign: int) -> Value:
    """Returns a pointer that is so many elements further on."""
    if not pointer.block:
        return Value(taints=pointer.taints, unit=pointer.unit, block=pointer.identity)
    exact = plus(pointer.exact, times(offset.exact, pointer.unit), sign)
    return Value(exact, exact, exact, taints=pointer.taints, block=pointer.block, unit=pointer.unit, nonzero=True)


def built(pieces: Sequence[Value]) -> Value:
    """A text that is built keeps its constant start, which shows what kind of text it is."""
    start = ""
    for piece in pieces:
        start += piece.text or ""
        if piece.text is None or piece.taints:
            break
    taints = united(*(piece.taints for piece in pieces))
    has_text = any(piece.text for piece in pieces)
    return Value(taints=marked(taints, traits=["built"] if has_text else []), text=start[:200] if has_text else None)


def _check_divisor(run: "Run", term: Term, operator: str, divisor: Value) -> None:
    name = run.quote(term.parts[1])
    if constant(divisor.exact) == 0 and not divisor.taints and term.parts[1].kind == "name":
        reason = f"`{name}` is zero when it is used as a divisor."
        run.report("division", 369, term, name, reason, operation=operator, source="constant", steps=[divisor.step])
    for taint in divisor.taints:
        if "length" not in taint.traits:
            variable = taint.variable or name
            run.report(
                *(
                    "division",
                    369,
                    term,
                    variable,
                    f"`{variable}` is used as a divisor, and nothing checks it for zero.",
                ),
                operation=operator,
                source=taint.source,
                steps=taint.steps,
                traits=taint.traits,
                checked=divisor.nonzero or ZERO in taint.checks,
            )
