"""A test splits a state in two, and each side learns what the test says of its values."""

from typing import TYPE_CHECKING

from fedvul.analysis.facts import places
from fedvul.analysis.facts.state import State, merged
from fedvul.analysis.facts.values import (
    CONTENT,
    EVERY_CHECK,
    HIGH,
    LOW,
    UNKNOWN,
    ZERO,
    Amount,
    Taint,
    Value,
    constant,
    excess,
    number,
    plus,
    symbol,
)
from fedvul.analysis.form import Term

if TYPE_CHECKING:
    from fedvul.analysis.facts.run import Run

_OPPOSITE = {"<": ">=", ">=": "<", ">": "<=", "<=": ">", "==": "!=", "!=": "=="}
_MIRRORED = {"<": ">", ">": "<", "<=": ">=", ">=": "<=", "==": "==", "!=": "!="}
_UNKNOWN_BOUND = symbol("?")

Sides = tuple[list[State], list[State]]


def branch(run: "Run", state: State, test: Term) -> Sides:
    """Returns the states in which the test holds, and those in which it fails. The given one may be among them."""
    kind, operator, parts = test.kind, test.text, test.parts
    if kind == "unary" and operator == "!":
        yes, no = branch(run, state, parts[0])
        return no, yes
    if kind == "binary" and operator in ("&&", "||"):
        yes, no = branch(run, state, parts[0])
        seconds = [branch(run, path, parts[1]) for path in (yes if operator == "&&" else no)]
        holding = [*(yes if operator == "||" else []), *(path for sides in seconds for path in sides[0])]
        failing = [*(no if operator == "&&" else []), *(path for sides in seconds for path in sides[1])]
        return merged(holding), merged(failing)
    if kind == "call" and len(parts) == 2 and parts[0].text.lower().endswith("likely"):
        return branch(run, state, parts[1])
    if kind == "binary" and operator in _OPPOSITE:
        return _compare(run, state, parts[0], operator, parts[1], test)
    if kind == "binary" and operator == "in":
        values = [run.evaluate(state, part) for part in parts]
        # To ask whether input has a key says nothing of its values.
        is_key = values[1].taints and not places.place_of(run, state, parts[1]).count(":") and not values[0].taints
        return _inspected(state, [] if is_key else [taint for value in values for taint in state.taints(value)], test)
    return _compare(run, state, test, "!=", None, test)


def _compare(run: "Run", state: State, first: Term, operator: str, second: Term | None, test: Term) -> Sides:
    left = run.evaluate(state, first)
    right = run.evaluate(state, second) if second else number(0)
    if state.ended:
        return [], []
    inspected = [taint for term in (first, second) if term for taint in _looked_at(run, state, term)]
    sides = _inspected(state, inspected, test)
    for paths, relation in zip(sides, (operator, _OPPOSITE[operator]), strict=True):
        if _holds(state, left, _OPPOSITE[relation], right):
            paths.clear()
        for path in paths:
            _learn(run, path, first, left, relation, right)
            if second:
                _learn(run, path, second, right, _MIRRORED[relation], left)
    return sides


def _inspected(state: State, taints: list[Taint], test: Term) -> Sides:
    """Which side of a test such as `is_safe(name)` is the safe one cannot be told, so both count as checked.

    Each side has a mark of its own, which is lost where the two meet again.
    """
    sides = [state], [state.copy()]
    for side, (path,) in enumerate(sides):
        path.check(taints, [f"tested {test.start} {side}"])
    return sides


def _looked_at(run: "Run", state: State, term: Term) -> list[Taint]:
    """Returns the input that a test hands to a call, unless the library knows that the call checks nothing."""
    found: list[Taint] = []
    waiting = [term]
    while waiting:
        if (part := waiting.pop()).kind != "call":
            waiting += part.parts[1:] if part.kind == "assign" else part.parts
            continue
        callee = part.parts[0]
        entry = run.library.find(callee.text if callee.kind == "name" else f"_.{callee.text}")
        if entry and not entry.checks:
            waiting += [*callee.parts, *part.parts[1:]]
            continue
        for inner in (item for operand in (*callee.parts, *part.parts[1:]) for item in operand.walk()):
            if value := state.values.get(places.place_of(run, state, inner)):
                found += state.taints(value)
    return found


def _holds(state: State, left: Value, relation: str, right: Value) -> bool:
    """Says whether a relation is certain."""
    if relation in (">", ">="):
        return _holds(state, right, _MIRRORED[relation], left)
    if left.block or right.block or left.text is not None or right.text is not None:
        pointer, other = (right, left) if constant(left.exact) == 0 and not left.block else (left, right)
        return relation == "!=" and pointer.nonzero and not other.block and constant(other.exact) == 0
    if (difference := excess(left.exact, right.exact)) is not None:
        return {"<": difference < 0, "<=": difference <= 0, "==": difference == 0, "!=": difference != 0}[relation]
    gap = excess(right.low or right.exact, left.high or left.exact)
    if relation in ("<", "<="):
        return gap is not None and gap >= (relation == "<") and _UNKNOWN_BOUND not in (right.low, left.high)
    is_zero = constant(right.exact) == 0
    return relation == "!=" and (
        (is_zero and left.nonzero) or _holds(state, left, "<", right) or _holds(state, right, "<", left)
    )


def _learn(run: "Run", state: State, term: Term, value: Value, relation: str, other: Value) -> None:
    """Records on one path that `term`, whose value is `value`, stands in this relation to `other`."""
    is_zero = constant(other.exact) == 0 and not other.block
    if state.block(value).may_be_null:
        state.change(value, may_be_null="")
    place = places.place_of(run, state, term)
    state.check(value.taints, _checks(term, value, relation, other, bool(place)))
    if (
        term.kind == "unary"
        and term.text.endswith(("++", "--"))
        and (inner := places.place_of(run, state, term.parts[0]))
    ):
        state.values[inner] = Value(taints=state.values.get(inner, UNKNOWN).taints, unit=value.unit, block=value.block)
    if not place:  # The variables in it are bounded too, though by how much is not worked out.
        for part in term.walk():
            known = state.values.get(inner := places.place_of(run, state, part))
            if known and known.origin == "loop" and term.kind == "binary":
                state.values[inner] = known._replace(low=_UNKNOWN_BOUND, high=_UNKNOWN_BOUND, taints=())
        return
    taints = state.values.get(place, value).taints
    if relation == "==" and (is_zero or (other.origin == "constant" and not value.block)):
        is_null = is_zero and bool(value.unit or value.block)
        step = run.step(term, f"`{run.quote(term)}` is {'null' if is_null else 'tested'} here.")
        state.values[place] = other._replace(
            origin="", is_null=is_null, unit=value.unit, step=step, label=value.label, taints=() if is_null else taints
        )
    elif value.block or value.unit:
        state.values[place] = value._replace(nonzero=value.nonzero or (is_zero and relation == "!="), taints=taints)
    elif value.origin != "constant" or not value.exact:
        state.values[place] = _bounded(value, relation, other)._replace(
            taints=other.taints if value.origin == "loop" and relation in ("<", "<=") and not value.high else taints
        )


def _checks(term: Term, value: Value, relation: str, other: Value, is_place: bool) -> frozenset[str]:
    is_zero = constant(other.exact) == 0 or other.text == ""
    is_length = any("length" in taint.traits for taint in value.taints)
    if relation == "==":
        return EVERY_CHECK - {CONTENT} if is_length else EVERY_CHECK - {ZERO} if is_zero else EVERY_CHECK
    if relation == "!=":
        return frozenset([ZERO] if is_zero else [])
    if not is_place and not is_length and term.kind != "call":
        return EVERY_CHECK - {CONTENT}
    if relation in ("<", "<="):
        return frozenset([HIGH] + ([ZERO] if relation == "<" and is_zero else []))
    return frozenset([LOW] + ([] if relation == ">=" and is_zero else [ZERO]))


def _bounded(value: Value, relation: str, other: Value) -> Value:
    low, high = value.low, value.high
    if relation in ("<", "<=", "=="):
        high = _tighter(high, plus(other.exact, Amount(-(relation == "<"))), -1)
    if relation in (">", ">=", "=="):
        low = _tighter(low, plus(other.exact, Amount(int(relation == ">"))), 1)
    if relation == "!=":
        if value.origin == "loop" and not (low and high):  # A counter stops where it meets the other value.
            return _bounded(value, "<" if low else ">", other)
        low = plus(low, Amount(1)) if excess(low, other.exact) == 0 else low
        high = plus(high, Amount(-1)) if excess(high, other.exact) == 0 else high
    nonzero = value.nonzero or (relation in ("!=", "<", ">") and constant(other.exact) == 0)
    return value._replace(low=low, high=high, nonzero=nonzero)


def _tighter(old: Amount | None, new: Amount | None, sign: int) -> Amount:
    if old is None:
        return new or _UNKNOWN_BOUND
    difference = excess(new, old)
    return _UNKNOWN_BOUND if difference is None or new is None else new if sign * difference > 0 else old
