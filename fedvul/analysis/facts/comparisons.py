"""A comparison of two numbers or pointers bounds their difference on the path where it holds."""

from fedvul.analysis.facts.amounts import ONE, Amount, plus, unbounded
from fedvul.analysis.facts.state import State
from fedvul.analysis.facts.values import Value


def assume(state: State, left: Value, relation: str, right: Value) -> bool:
    """Records that a relation holds, or returns False if it cannot."""
    if relation in (">", ">="):
        return assume(state, right, relation.replace(">", "<"), left)
    for value, other in ((left, right), (right, left)) if relation in ("==", "!=") else ():
        if (value.nonzero or value.block or value.text is not None) and other.is_zero:
            return relation == "!=" or not value.nonzero
    bounds, difference = state.bounds, plus(_position(left), _position(right), -1)
    if difference is None:
        if relation[0] == "<":
            state.bounds = bounds.blurred(left.exact).blurred(right.exact)
        return True
    if relation == "!=":
        if bounds.highest(difference) == 0 == bounds.least(difference):
            return False
        is_counting = left.origin == "loop" and left.exact and -left.exact.low < left.exact.high
        return _at_most_zero(state, plus(difference, ONE)) if is_counting else _not_zero(state, difference)
    if relation == "==":
        return (
            not bounds.excludes(difference) and _at_most_zero(state, difference) and _at_most_zero(state, -difference)
        )
    return _at_most_zero(state, plus(difference, ONE) if relation == "<" else difference)


def _position(value: Value) -> Amount | None:
    return plus(value.exact, unbounded(value.block)) if value.block else value.exact


def _at_most_zero(state: State, amount: Amount | None) -> bool:
    if state.bounds.least(amount, 1) > 0:
        return False
    if amount:
        state.bounds = state.bounds.at_most_zero(amount)
    return True


def _not_zero(state: State, amount: Amount) -> bool:
    if amount.terms:
        state.bounds = state.bounds.not_zero(amount)
    return True
