"""A call of a function in the same file is followed with the caller's values, where those can matter."""

from itertools import chain
from typing import TYPE_CHECKING

from fedvul.analysis.facts import places, unknown
from fedvul.analysis.facts.arguments import Arguments
from fedvul.analysis.facts.flaws import direct
from fedvul.analysis.facts.frame import Frame
from fedvul.analysis.facts.state import State
from fedvul.analysis.facts.values import EVERY_CHECK, UNKNOWN, Value, marked, united
from fedvul.analysis.flow import Flow

if TYPE_CHECKING:
    from fedvul.analysis.facts.run import Run
    from fedvul.analysis.facts.summary import Summary

#: Calls are followed to this depth, into functions of at most so many statements, within the run's budget.
MAX_CALLS = 3
MAX_CALLEE = 150
_LARGE = 127  # Arithmetic on a constant from here on may overflow.
_SHORT = 5  # A function of so few statements is quicker to follow than to guess at.


def follow(run: "Run", state: State, function: Flow, call: Arguments) -> Value:
    """The summary says whether the caller's values can matter there. Only then is the call followed."""
    if _is_affordable(run, function) and _matters(run, state, function, call):
        return _enter(run, state, function, call)
    summary = run.file.summary(function)
    if summary.may_stop:
        state.check([taint for _, value in call.all for taint in state.taints(value)], EVERY_CHECK)
    result = unknown.call(run, state, call) if run.file.has_pointers else UNKNOWN
    state.ended |= summary.never_returns
    run.may_stop |= summary.never_returns
    return result


def _is_affordable(run: "Run", function: Flow) -> bool:
    is_open = any(frame.flow is function for frame in run.frames)
    return not is_open and len(run.frames) <= MAX_CALLS and len(function.statements) <= min(MAX_CALLEE, run.call_budget)


def _matters(run: "Run", state: State, function: Flow, call: Arguments) -> bool:
    summary, given = run.file.summary(function), [value for _, value in call.all]
    if run.file.has_pointers:
        is_useful = len(function.statements) <= _SHORT
    else:
        is_useful = summary.passes and any(map(state.taints, given))
    if is_useful or summary.gives or summary.exposes:
        return True
    shared = (value for place, value in state.values.items() if _is_shared(place) and value.label)
    return any(_is_notable(state, value, summary) for value in chain(given, shared))


def _enter(run: "Run", state: State, function: Flow, call: Arguments) -> Value:
    given = [value for _, value in call.all] if run.file.has_pointers else _in_order(function, call)
    run.file.follow(function)
    run.call_budget -= len(function.statements)
    frame, paths = Frame(function, f"{len(run.frames)}:", run.line(call.term)), run.paths
    for parameter, argument in zip(function.terms[0], call.all, strict=False):
        if parameter.type.endswith("&") and (place := places.place_of(run, state, argument.term)):
            frame.aliases[parameter.parts[0].text] = place
    frame.is_partial = paths > 1 or run.frame.is_partial
    run.execute_in(frame, state.copy(), given)
    run.paths = paths
    result = state.choose(frame.returned)
    state.values = {place: value for place, value in state.values.items() if not place.startswith(frame.prefix)}
    if run.file.has_pointers and len(frame.returned) > 1 and not (result.taints or result.is_pointer):
        inspected = united(*map(state.taints, given))  # Its result may say whether they are valid.
        return result._replace(taints=marked(inspected, traits=["through a call"]))
    return result


def _is_shared(place: str) -> bool:
    return place.isidentifier() or place.startswith(("self.", "this."))


def _in_order(function: Flow, call: Arguments) -> list[Value]:
    names = [term.parts[0].text if term.parts else "" for term in function.terms[0]]
    names = names[1:] if names[:1] in (["self"], ["cls"]) else names
    positional = [argument.value for argument in call.select(["0.."])]
    named = (call.first([name]) if name else None for name in names[len(positional) :])
    return [*positional, *(argument.value if argument else UNKNOWN for argument in named)]


def _is_notable(state: State, value: Value, summary: "Summary") -> bool:
    """Says whether the caller knows something of a value that could show a flaw in the callee."""
    block = state.block(value)
    if block.released or block.may_be_null or (value.is_null and value.step):
        return True
    if value.step and value.exact and value.exact.constant >= _LARGE:
        return True
    if any(taint.source in ("input", "bytes") for taint in direct(state.taints(value))):
        return summary.operates or summary.passes or any("parsed" in taint.traits for taint in value.taints)
    is_known = bool(block.size or value.step) and block.region != "static" and not value.address
    return is_known and (summary.operates or (summary.passes and bool(value.block)))
