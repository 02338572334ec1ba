"""A function inside another is run with the values that it is called with, or that a library function gives it."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from fedvul.analysis.facts import statements
from fedvul.analysis.facts.flaws import direct, is_checked
from fedvul.analysis.facts.state import State
from fedvul.analysis.facts.values import CONTENT, UNKNOWN, Value
from fedvul.analysis.flow import Flow
from fedvul.analysis.form import Term

if TYPE_CHECKING:
    from fedvul.analysis.facts.run import Run

#: A function of more statements than this is run again only for input or a parameter.
_SHORT = 5
#: For each of those two, it is run again so many times, or more while its runs add up to so few statements.
_RERUNS, _RERUN_STATEMENTS = 2, 300
_CALLBACK_NAME = re.compile(r"<(?:[\w$.]*\.)?([\w$]+)(?: .(.*).)?>\Z")


class Holder(NamedTuple):
    """A holder is the call that a function is given to."""

    name: str = ""
    route: str = ""  # its first argument, if that is a string


class _Closures(NamedTuple):
    holders: dict[int, Holder]  # by the index of each function's head
    named: dict[str, int]


@lru_cache(maxsize=16)
def _closures(flow: Flow) -> _Closures:
    own = _CALLBACK_NAME.search(flow.name)
    found = _Closures({0: Holder(own[1], own[2] or "")} if own else {}, {})
    heads = [index for index, statement in enumerate(flow.statements) if statement.kind == "closure"]
    for index in heads:
        if name := re.search(r"\b(?:def|function) ([\w$]+) \(", head_of(flow, index)):
            found.named[name[1]] = index
    for call in (part for terms in (flow.terms if heads else ()) for term in terms for part in term.walk()):
        if call.kind == "call" and len(call.parts) > 1:
            holder = Holder(call.parts[0].text, call.parts[1].text[1:-1] if call.parts[1].kind == "string" else "")
            found.holders.update({int(part.text): holder for part in call.parts[1:] if part.kind == "closure"})
    return found


def head_of(flow: Flow, index: int) -> str:
    return " ".join(flow.outline.texts(flow.statements[index].positions))


def holder_of(flow: Flow, head: int) -> Holder:
    return _closures(flow).holders.get(head, Holder())


def closure(run: "Run", term: Term) -> Value:
    return Value(type=f"{run.frame.prefix}closure {term.text}", nonzero=True)


def head_for(run: "Run", term: Term, value: Value) -> int:
    """Returns the head of the function inside this one that a term stands for, or 0."""
    if value.type.startswith(prefix := f"{run.frame.prefix}closure "):
        return int(value.type.removeprefix(prefix))
    return _closures(run.frame.flow).named.get(term.text, 0) if term.kind == "name" else 0


def _may_rerun(run: "Run", head: int, arguments: Sequence[Value]) -> bool:
    """Each function has an allowance of its own, so the work is linear and early calls take nothing from late ones."""
    flow = run.frame.flow
    if (size := flow.outline.scope_ends[flow.statements[head].scope] - head) <= _SHORT:
        return True
    sources = {taint.source for value in arguments for taint in direct(value.taints) if not is_checked(taint, CONTENT)}
    if sources.isdisjoint(("input", "parameter")):
        return False
    has_input = "input" in sources
    run.reruns[flow, head, has_input] += 1
    is_allowed = run.reruns[flow, head, has_input] <= max(_RERUNS, _RERUN_STATEMENTS // size)
    run.is_cut |= has_input and not is_allowed
    return is_allowed


def apply(run: "Run", state: State, head: int, arguments: Sequence[Value]) -> Value:
    """What it assigns is seen afterwards, except in its own parameters. A recursion is not followed."""
    if (marker := f"{run.frame.prefix}running {head}") in state.values or not _may_rerun(run, head, arguments):
        return UNKNOWN
    names = [part.text for term in run.frame.flow.terms[head] for part in term.walk() if part.kind == "name"]
    hidden = {place: state.values.get(place) for place in (marker, *(run.frame.prefix + name for name in names))}
    entering = state.copy()
    entering.values[marker] = UNKNOWN
    ends = statements.Walker(run).closure(head, [entering], arguments)
    result = state.choose(ends) if ends else UNKNOWN
    for place, value in hidden.items():
        state.forget_parts(place)
        state.values.pop(place, None)
        state.values |= {place: value} if value else {}
    return result
