"""A call does what the library says, or is followed into its function. An unknown one gives a harmless value."""

from functools import reduce
from typing import TYPE_CHECKING

from fedvul.analysis.facts import arithmetic, copies, injection, memory, places, types
from fedvul.analysis.facts.arguments import Argument, Arguments
from fedvul.analysis.facts.frame import Frame
from fedvul.analysis.facts.library import Entry
from fedvul.analysis.facts.state import State
from fedvul.analysis.facts.values import (
    CONTENT,
    EVERY_CHECK,
    HIGH,
    LOW,
    UNKNOWN,
    Amount,
    Block,
    Taint,
    Value,
    constant,
    either,
    marked,
    plus,
    times,
    united,
)
from fedvul.analysis.flow import Flow
from fedvul.analysis.form import Term
from fedvul.analysis.grammar.effects import CHANGING_METHODS
from fedvul.analysis.names import matches

if TYPE_CHECKING:
    from fedvul.analysis.facts.run import Run

#: Calls are followed to this depth, into functions of at most so many statements, until a run has done so much work.
MAX_CALLS = 3
MAX_CALLEE = 150
MAX_WORK = 3000


def call(run: "Run", state: State, term: Term) -> Value:
    callee = term.parts[0]
    receiver = Argument(callee.parts[0], run.evaluate(state, callee.parts[0])) if callee.kind == "member" else None
    if receiver and callee.type == "->":
        memory.check_pointer(run, state, receiver.term, receiver.value, callee.text, term)
    label = places.member_label(receiver.value, callee.text) if receiver else _label(run, state, callee)
    is_own = not receiver or receiver.term.text in ("self", "this", "cls")
    function = run.file.function(callee.text if receiver else label) if is_own and term.text != "new" else None
    entry = run.library.exact.get(label) if function else run.library.find(label)
    if entry and entry.asserts and len(term.parts) > 1:
        state.become(run.branch(state, term.parts[1])[0])
        return UNKNOWN
    values = [Argument(part, run.evaluate(state, part)) for part in term.parts[1:]]
    name = callee.text if receiver and receiver.term.kind != "name" else run.quote(callee)
    arguments = Arguments(term, name, receiver, values)
    if function and (not entry or run.file.language.family != "c"):
        return _own(run, state, function, arguments)
    result = _known(run, state, entry, arguments) if entry else _unknown(run, state, arguments)
    return result if result.label else result._replace(label=label)


def _label(run: "Run", state: State, callee: Term) -> str:
    """A variable or a macro may stand for a function."""
    if callee.kind == "unary" and callee.text == "*":
        callee = callee.parts[0]
    return run.evaluate(state, callee).label or callee.text


def _known(run: "Run", state: State, entry: Entry, call: Arguments) -> Value:
    for argument in call.select((*entry.to, *entry.source, *entry.length, *entry.uses, *entry.format)):
        memory.check_pointer(run, state, argument.term, argument.value, call.name, call.term)
    for argument in call.all if not entry.releases else ():
        if state.block(argument.value).released:
            memory.check_pointer(run, state, argument.term, argument.value, call.name, call.term)
    injection.check_call(run, state, entry, call)
    received = (places.input_taint(run, call.term, run.quote(call.term), call.name),) if entry.input else ()
    if template := call.first(entry.scans):
        received = received or united(*(state.taints(item.value) for item in call.select(entry.source)))
        if received:
            copies.check_scan(run, state, call, template)
        for argument in call.all[call.all.index(template) + 1 :]:
            _fill(run, state, argument, received)
    elif entry.to or entry.source:
        copies.copy(run, state, entry, call, received if entry.input == entry.to else ())
    for argument in call.select(entry.input) if entry.input != entry.to else ():
        _fill(run, state, argument, received)
    for argument in call.select(entry.releases):
        memory.release(run, state, argument.term, argument.value, call.name, call.term)
    state.check(
        [taint for item in call.select(entry.checks) for taint in state.taints(item.value)],
        EVERY_CHECK if entry.checks and not entry.passes else (),
    )
    if entry.exits:
        state.ended = run.may_stop = True
    for argument in call.all:
        if argument.value.address and not entry.input and not entry.scans and argument not in call.select(entry.to):
            state.store(argument.value.address, UNKNOWN)
    return _result(run, state, entry, call, received if "result" in entry.input else ())


def _fill(run: "Run", state: State, argument: Argument, received: tuple[Taint, ...]) -> None:
    name = memory.variable_in(run, argument.term)
    taints = tuple(taint._replace(id=run.fresh(argument.term), variable=name, checks=frozenset()) for taint in received)
    if place := argument.value.address:
        declaration = run.frame.types.get(name)
        state.store(place, places.converted(Value(taints=taints), declaration.type if declaration else ""))
    else:
        state.change(argument.value, taints=taints, length=None)


def _result(run: "Run", state: State, entry: Entry, call: Arguments, received: tuple[Taint, ...]) -> Value:
    if (module := call.first(entry.imports)) and module.value.text:
        return Value(label=module.value.text.removeprefix("node:").replace("/", "."))
    if entry.allocates:
        return _allocation(run, state, entry, call)
    if string := call.first(entry.length):
        length = copies.length_of(state, string.value)
        if (known := constant(length)) is not None:
            return Value(length, length, length, "constant", nonzero=known > 0)
        size = state.block(string.value).size
        taints = marked(state.taints(string.value), [LOW, *([HIGH] if size else [])], ["length"])
        return Value(length, Amount(0), taints=taints)
    if entry.number:
        step = run.step(call.term, f"`{call.name}` makes a number of it.")
        texts = received or united(*(state.taints(item.value) for item in call.select(entry.number)))
        checks = frozenset([CONTENT])
        taints = tuple(
            taint._replace(
                id=f"{taint.id}.{run.quote(call.term)}", variable="", checks=checks, traits=frozenset()
            ).with_step(step)
            for taint in texts
        )
        return Value(taints=taints)
    if received:  # A value that was checked is still checked when the same call reads it again.
        return Value(taints=state.values.setdefault(f"input.{received[0].id}", Value(taints=received)).taints)
    pieces = [item.value._replace(taints=state.taints(item.value)) for item in call.select(entry.joins or entry.passes)]
    value = arithmetic.built(pieces) if entry.joins else Value(taints=united(*(piece.taints for piece in pieces)))
    return value.marked([CONTENT] if "all" in entry.sanitises else entry.sanitises)


def _allocation(run: "Run", state: State, entry: Entry, call: Arguments) -> Value:
    size, copied = call.product(entry.allocates), call.first(entry.passes)
    amount = size.value.exact if size else None
    if size and len(entry.allocates) == 1:
        copies.check_size(run, call, size)
    if call.term.text == "new":
        amount = times(amount, types.size_of(call.term.type))
    elif copied and not size:
        amount = plus(copies.length_of(state, copied.value), Amount(1))
    identity = run.fresh(call.term)
    state.blocks[identity] = Block(
        size=amount,
        region="stack" if "stack" in entry.never_null else "heap",
        made=run.step(call.term, f"`{call.name}` allocates it."),
        taints=state.taints(copied.value) if copied else (),
        may_be_null="" if entry.never_null else call.name,
    )
    return places.pointer_to(identity)._replace(nonzero=bool(entry.never_null))


def _unknown(run: "Run", state: State, call: Arguments) -> Value:
    """It may change whatever it can reach. A method keeps its object's input, and some put their arguments in it."""
    if call.term.text == "new" and run.file.language.family == "c":
        return _allocation(run, state, Entry(allocates=("unknown",), never_null=("true",)), call)
    for term, value in call.all:
        if state.block(value).released:
            memory.check_pointer(run, state, term, value, call.name, call.term)
        if value.address:
            state.store(value.address, UNKNOWN)
        elif value.identity in state.blocks:  # It may also test the pointer, as a macro often does.
            state.change(value, length=None, may_be_null="")
        if run.file.language.family == "c" and (place := places.place_of(run, state, term)):
            state.forget_parts(place)
            if call.name.isupper() and not value.block:  # A macro may assign its argument.
                state.values[place] = Value(unit=value.unit)
    if run.file.guess:
        _guess(run, state, call)
    for place in [
        place for place, value in state.values.items() if ":" not in place and (value.is_null or value.origin)
    ]:
        if place not in run.file.globals.values:
            del state.values[place]
    given = united(*(state.taints(value) for _, value in call.all))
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


def _guess(run: "Run", state: State, call: Arguments) -> None:
    """Notes what would follow if the function released its only argument, or copied its second into its first."""
    if len(call.all) == 1 and (call.all[0].value.unit or call.all[0].value.block):
        name = memory.variable_in(run, call.all[0].term)
        state.change(call.all[0].value, passed_to=(call.name, run.step(call.term, f"`{call.name}` releases `{name}`.")))
    if len(call.all) > 1 and constant((block := state.block(call.all[0].value)).size) is not None:
        for taint in state.taints(call.all[-1].value):
            name = taint.variable or memory.variable_in(run, call.all[-1].term)
            reason = f"`{name}` decides how much `{call.name}` copies into {memory.described(block, name)}, and nothing checks it."
            run.report(
                "copy",
                memory.overflow_cwe(block, True),
                call.term,
                name,
                reason,
                operation=call.name,
                source="guess",
                steps=[*taint.steps, block.made],
                checked=memory.is_checked(taint, HIGH),
            )


def _own(run: "Run", state: State, function: Flow, call: Arguments) -> Value:
    """The summary says whether the caller's values can matter there. Only then is the call followed."""
    summary = run.file.summary(function)
    given = [value for _, value in call.all]
    shared = [
        value for place, value in state.values.items() if ":" not in place and place not in run.file.globals.values
    ]
    has_input = any(state.taints(value) for value in given)
    matters = (
        summary.gives
        or summary.exposes
        or (summary.passes and has_input)
        or any(_is_notable(state, value) for value in (*given, *shared))
    )
    is_open = any(frame.flow is function for frame in run.frames)
    if (
        not matters
        or is_open
        or len(run.frames) > MAX_CALLS
        or run.work > MAX_WORK
        or len(function.statements) > MAX_CALLEE
    ):
        if summary.may_stop:
            state.check([taint for value in given for taint in state.taints(value)], EVERY_CHECK)
        _unknown(run, state, call)
        state.ended |= summary.never_returns
        run.may_stop |= summary.never_returns
        return UNKNOWN
    run.file.follow(function)
    frame, paths = Frame(function, f"{len(run.frames)}:", run.line(call.term)), run.paths
    run.frames.append(frame)
    run.execute(state.copy(), _in_order(function, call))
    run.frames.pop()
    run.paths = paths
    state.become([end for end, _ in frame.returned])
    state.values = {place: value for place, value in state.values.items() if not place.startswith(frame.prefix)}
    result = reduce(either, [value for _, value in frame.returned] or [UNKNOWN])
    return result if result.exact else result._replace(low=None, high=None, origin="")


def _in_order(function: Flow, call: Arguments) -> list[Value]:
    names = [term.parts[0].text if term.parts else "" for term in function.terms[0]]
    names = names[1:] if names[:1] in (["self"], ["cls"]) else names
    positional = [argument.value for argument in call.select(["0.."])]
    named = (call.first([name]) if name else None for name in names[len(positional) :])
    return [*positional, *(argument.value if argument else UNKNOWN for argument in named)]


def _is_notable(state: State, value: Value) -> bool:
    block = state.block(value)
    is_input = any(taint.source in ("input", "bytes") for taint in state.taints(value))
    return bool(block.size or block.released or block.may_be_null or value.is_null or is_input or value.step)
