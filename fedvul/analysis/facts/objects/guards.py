"""A test of input has a verdict: the checks that hold if it is true, and those that hold if it is false.

A verdict is a value, so it may be stored or returned before some branch acts on it. Where the safe side of a test
cannot be told, each side gets a mark of its own, which is lost where the two meet again.
"""

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING

from fedvul.analysis.facts.arguments import Argument
from fedvul.analysis.facts.objects import texts
from fedvul.analysis.facts.objects.parts import VERDICT, flattened
from fedvul.analysis.facts.objects.texts import SAFE
from fedvul.analysis.facts.state import State
from fedvul.analysis.facts.values import UNKNOWN, Taint, Value, number, united
from fedvul.analysis.form import NOTHING, Term

if TYPE_CHECKING:
    from fedvul.analysis.facts.run import Run

#: The result of an unknown function has the id of each argument, and then this.
RESULT = ".()"
FALSE = Argument(NOTHING, number(0))

_NUMBER_TYPES = re.compile(r"\b(number|boolean|bigint)\b")
_SIDES = ("true", "false")

Sides = tuple[list[State], list[State]]


def verdict(test: Term, taints: Iterable[Taint], kinds: frozenset[str] = SAFE, only_if_true: bool = False) -> Value:
    """Returns the outcome of a test that guards these taints against these kinds of injection."""
    traits = {f"true {kind}" for kind in kinds}
    if not only_if_true:
        marks = ["tested"] if kinds == SAFE else kinds
        traits |= {f"{side} {mark} {test.start} {side}" for side in _SIDES for mark in marks}
    ids = [taint.id for taint in flattened(taints) if taint.source != VERDICT and kinds]
    return Value(taints=united(_verdict_on(id_, traits) for id_ in ids))


def _verdict_on(id_: str, traits: Iterable[str]) -> Taint:
    return Taint(f"?{id_}", VERDICT, "", (), traits=frozenset(traits))


def search(test: Term, whole: Argument, item: Argument, only_if_true: bool) -> Value:
    """Looks for input in a list of allowed values, or for some characters in input."""
    if item.value.taints:
        is_allowed = not any(taint.source == "input" for taint in whole.value.taints)
        return verdict(test, item.value.taints if is_allowed else (), only_if_true=only_if_true)
    own = [taint for taint in whole.value.taints if "object" not in taint.traits]
    return verdict(test, own, texts.guarded_by(item.term.text))


def truth(run: "Run", state: State, test: Term) -> Value:
    """Returns the verdict of a condition that is evaluated for its value."""
    before, found = state.checked.copy(), dict[str, set[str]]()
    sides = run.branch(state.copy(), test)
    for side, paths in zip(_SIDES, sides, strict=True):
        for id_, checks in paths[0].checked.items() if len(paths) == 1 else ():
            if gained := checks.difference(before.get(id_, ())):
                found.setdefault(id_, set()).update(f"{side} {check}" for check in gained)
    state.become([*sides[0], *sides[1]])
    return Value(taints=united(_verdict_on(id_, traits) for id_, traits in found.items() if id_[0] != "?"))


def membership(run: "Run", state: State, test: Term) -> Sides:
    item, whole = (Argument(part, run.evaluate(state, part)) for part in test.parts)
    sides = [state], [state.copy()]
    _act(search(test, whole, item, only_if_true=True), (sides[0][0], sides[1][0]))
    return sides


def compared(run: "Run", state: State, left: Argument, operator: str, right: Argument) -> Sides:
    """Splits a state by a comparison. A plain test of a value is a comparison with zero."""
    sides = [state], [state.copy()]
    equal, unequal = (sides[0][0], sides[1][0]) if operator == "==" else (sides[1][0], sides[0][0])
    is_equality = operator in ("==", "!=")
    for own, other in ((left, right), (right, left)):
        if own.term.text == "typeof" and is_equality and _NUMBER_TYPES.search(other.value.text or ""):
            equal.check(run.evaluate(equal, own.term.parts[0]).taints, SAFE)
        if not own.value.taints:
            continue
        is_false, is_true = is_equality and other.value.is_zero, is_equality and other.term.text == "true"
        _act(_outcome(run, own), (equal, unequal) if is_true else (unequal, equal), is_false or is_true)
        if parsed := [taint for taint in own.value.taints if "parsed" in taint.traits and own.term.kind != "name"]:
            _act(verdict(own.term, parsed, frozenset(("redirect", "request"))), (equal, unequal), is_sided=False)
        if is_equality:
            equal.check(own.value.taints, SAFE)
            _clear(equal, [] if other.value.taints else own.value.taints)
    return sides


def _clear(state: State, taints: Iterable[Taint]) -> None:
    """A text that equals a constant is no input, so it takes nothing from the checks of a path that it meets."""
    ids = {taint.id for taint in taints if "number" not in taint.traits and taint.source != VERDICT}
    for place, value in state.values.items() if ids else ():
        if any(taint.id in ids for taint in value.taints):
            state.values[place] = value._replace(taints=tuple([one for one in value.taints if one.id not in ids]))


def _outcome(run: "Run", operand: Argument) -> Value:
    """A function that the library does not know, and whose result is tested at once, may be a validator."""
    term, taints = operand.term, operand.value.taints
    if any(taint.source == VERDICT for taint in taints):
        return operand.value
    if term.kind != "call" or run.library.find(f"_.{term.parts[0].text}"):
        return UNKNOWN
    return verdict(term, [taint._replace(id=taint.id.partition(RESULT)[0]) for taint in taints if RESULT in taint.id])


def _act(outcome: Value, paths: tuple[State, State], is_sided: bool = True) -> None:
    """Gives the true path and the false one their checks. If it is not known which is which, they get only marks."""
    for taint in flattened(outcome.taints):
        for side, path in zip(_SIDES, paths, strict=True) if taint.source == VERDICT else ():
            checks = [trait.partition(" ")[2] for trait in taint.traits if trait.startswith(f"{side} ")]
            path.check([taint._replace(id=taint.id[1:])], [check for check in checks if is_sided or " " in check])
