"""A call does what the library says, or is followed into its function. An unknown one gives a harmless value."""

from dataclasses import replace
from typing import TYPE_CHECKING

from fedvul.analysis.facts import arithmetic, copies, injection, memory, numbers, places, shells, strings, unknown
from fedvul.analysis.facts.arguments import Argument, Arguments
from fedvul.analysis.facts.flaws import Operation, direct, variable_in
from fedvul.analysis.facts.frame import Frame
from fedvul.analysis.facts.library import Entry
from fedvul.analysis.facts.state import State
from fedvul.analysis.facts.values import CONTENT, EVERY_CHECK, UNKNOWN, Taint, Value, marked, united
from fedvul.analysis.flow import Flow
from fedvul.analysis.form import Term
from fedvul.analysis.grammar.effects import CHANGING_METHODS
from fedvul.analysis.names import matches

if TYPE_CHECKING:
    from fedvul.analysis.facts.run import Run
    from fedvul.analysis.facts.summary import Summary

#: Calls are followed to this depth, into functions of at most so many statements, within the run's budget.
MAX_CALLS = 3
MAX_CALLEE = 150
_LARGE = 127  # Arithmetic on a constant from here on may overflow.
_SHORT = 5  # A function of so few statements is quicker to follow than to guess at.
_COMMAND = Entry(injections={"command": ("0",)})


def call(run: "Run", state: State, term: Term) -> Value:
    callee = term.parts[0]
    receiver = Argument(callee.parts[0], run.evaluate(state, callee.parts[0])) if callee.kind == "member" else None
    if receiver and callee.type == "->":
        memory.check_pointer(Operation(run, state, term, callee.text), receiver)
    label = places.member_label(receiver.value, callee.text) if receiver else _label(run, state, callee)
    is_own = not receiver or receiver.term.text in ("self", "this", "cls")
    function = run.file.function(callee.text if receiver else label) if is_own and term.text != "new" else None
    entry = run.library.exact.get(label) if function else run.library.find(label)
    if function and run.file.has_pointers and (named := run.library.find(label)) and named.bits:
        entry = entry or named  # How such a function reads its bytes does not matter.
    if entry and entry.asserts and len(term.parts) > 1:
        state.become(run.branch(state, term.parts[1])[0])
        return UNKNOWN
    values = [Argument(part, run.evaluate(state, part)) for part in term.parts[1:]]
    name = callee.text if receiver and receiver.term.kind != "name" else run.quote(callee)
    arguments = Arguments(term, name, receiver, values)
    if function and (not entry or not run.file.has_pointers):
        return follow(run, state, function, arguments)
    result = _known(run, state, entry, arguments) if entry else _unknown(run, state, arguments)
    return result if result.label else result._replace(label=label)


def _label(run: "Run", state: State, callee: Term) -> str:
    """A variable or a macro may stand for a function."""
    if callee.kind == "unary" and callee.text == "*":
        callee = callee.parts[0]
    return run.evaluate(state, callee).label or callee.text


def _known(run: "Run", state: State, entry: Entry, call: Arguments) -> Value:
    operation = Operation(run, state, call.term, call.name)
    for argument in call.select((*entry.to, *entry.source, *entry.length, *entry.uses, *entry.format)):
        if not (entry.releases and state.block(argument.value).released):
            memory.check_pointer(operation, argument)
    template = call.first(entry.format)
    for argument in call.all if not entry.releases and "%p" not in ((template and template.value.text) or "") else ():
        if state.block(argument.value).released:
            memory.check_pointer(operation, argument)
    if entry.starts and (command := shells.shell_command(state, entry, call)):
        injection.check_call(run, state, _COMMAND, command)
    injection.check_call(run, state, entry, call)
    received = (places.input_taint(run, call.term, run.quote(call.term), call.name),) if entry.input else ()
    if received and run.file.has_pointers:  # Each call that fills a buffer reads new input.
        received = marked(received, traits=entry.marks)
        received = (
            received
            if "result" in entry.input and not entry.number
            else (received[0]._replace(id=run.fresh(call.term)),)
        )
    if template := call.first(entry.scans):
        received = received or united(*(state.taints(item.value) for item in call.select(entry.source)))
        copies.check_scan(operation, call, template, call.first(entry.source))
        for argument in call.after(template):
            _fill(run, state, argument, numbers.parsed(run, call, received) if argument.value.address else received)
    elif entry.to or entry.source:
        copies.Copy(run, state, entry, call).make(received if entry.input == entry.to else ())
    for argument in call.select(entry.input) if entry.input != entry.to else ():
        _fill(run, state, argument, received)
    for argument in call.select(entry.releases):
        memory.release(operation, argument)
    state.check(
        [taint for item in call.select(entry.checks) for taint in state.taints(item.value)],
        EVERY_CHECK if entry.checks and not entry.passes else (),
    )
    if entry.exits:
        state.ended = run.may_stop = True
    for argument in call.all:
        if argument.value.address and not entry.input and not entry.scans and argument not in call.select(entry.to):
            if argument not in call.select(entry.source):
                state.store(argument.value.address, state.values.get(argument.value.address, UNKNOWN).forgotten())
    if run.file.has_pointers and entry.checks:
        unknown.pass_arguments(run, state, call)
    return _result(run, state, entry, call, received if "result" in entry.input else ())


def _fill(run: "Run", state: State, argument: Argument, received: tuple[Taint, ...]) -> None:
    name = variable_in(run, argument.term)
    taints = tuple(taint._replace(id=run.fresh(argument.term), variable=name, checks=frozenset()) for taint in received)
    numbers.fill(run, state, argument, taints)


def _result(run: "Run", state: State, entry: Entry, call: Arguments, received: tuple[Taint, ...]) -> Value:
    if (module := call.first(entry.imports)) and module.value.text:
        return Value(label=module.value.text.removeprefix("node:").replace("/", "."))
    if entry.allocates:
        return memory.allocation(run, state, entry, call)
    if string := call.first(entry.length):
        return strings.measured(state, string.value)
    if run.file.has_pointers and (value := numbers.result(run, state, entry, call)):
        return value
    if entry.number:
        texts = received or united(*(state.taints(item.value) for item in call.select(entry.number)))
        return Value(taints=state.recalled(numbers.parsed(run, call, texts)))
    if entry.finds and run.file.has_pointers:
        return memory.lookup(run, state, call, _result(run, state, replace(entry, finds=()), call, received))
    if received:  # A value that was checked is still checked when the same call reads it again.
        return Value(taints=state.values.setdefault(f"input.{received[0].id}", Value(taints=received)).taints)
    pieces = [item.value._replace(taints=state.taints(item.value)) for item in call.select(entry.joins or entry.passes)]
    value = arithmetic.built(pieces) if entry.joins else Value(taints=united(*(piece.taints for piece in pieces)))
    return value.marked([CONTENT] if "all" in entry.sanitises else entry.sanitises, entry.marks)


def _unknown(run: "Run", state: State, call: Arguments) -> Value:
    """It may change whatever it can reach. A method keeps its object's input, and some put their arguments in it."""
    if run.file.has_pointers:
        if call.term.text == "new":
            return memory.allocation(run, state, Entry(allocates=("unknown",), never_null=("true",)), call)
        unknown.pass_arguments(run, state, call)
    given = united(*(state.taints(value) for _, value in call.all))
    if run.file.has_pointers:
        given = tuple(taint for taint in given if taint.source != "field")
    own = call.receiver.value.taints if call.receiver else ()
    if call.receiver and matches(call.term.parts[0].text, CHANGING_METHODS):
        changed = arithmetic.built([call.receiver.value, *(value for _, value in call.all)])
        root = call.receiver.term
        while root.kind == "call" and root.parts[0].kind == "member":
            root = root.parts[0].parts[0]
        if changed.taints and (place := places.place_of(run, state, root)):
            state.values[place] = changed._replace(label=state.values.get(place, UNKNOWN).label)
        return changed
    return Value(taints=united(marked(own, traits=["through a method"]), marked(given, traits=["through a call"])))


def follow(run: "Run", state: State, function: Flow, call: Arguments) -> Value:
    """The summary says whether the caller's values can matter there. Only then is the call followed."""
    summary = run.file.summary(function)
    given = [value for _, value in call.all]
    has_input = any(state.taints(value) for value in given)
    matters = summary.gives or summary.exposes or (summary.passes and has_input and not run.file.has_pointers)
    matters |= run.file.has_pointers and len(function.statements) <= _SHORT
    if not matters:
        shared = [value for place, value in state.values.items() if _is_shared(place) and value.label]
        matters = any(_is_notable(state, value, summary) for value in (*given, *shared))
    is_open = any(frame.flow is function for frame in run.frames)
    size = len(function.statements)
    is_affordable = len(run.frames) <= MAX_CALLS and size <= min(MAX_CALLEE, run.call_budget)
    if not matters or is_open or not is_affordable:
        if summary.may_stop:
            state.check([taint for value in given for taint in state.taints(value)], EVERY_CHECK)
        result = _unknown(run, state, call)
        state.ended |= summary.never_returns
        run.may_stop |= summary.never_returns
        return result if run.file.has_pointers else UNKNOWN
    run.file.follow(function)
    run.call_budget -= size
    frame, paths = Frame(function, f"{len(run.frames)}:", run.line(call.term)), run.paths
    for parameter, argument in zip(function.terms[0], call.all, strict=False):
        if parameter.type.endswith("&") and (place := places.place_of(run, state, argument.term)):
            frame.aliases[parameter.parts[0].text] = place
    frame.is_partial = paths > 1 or run.frame.is_partial
    run.frames.append(frame)
    run.execute(state.copy(), _in_order(function, call))
    run.frames.pop()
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
