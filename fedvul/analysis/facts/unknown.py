"""A function that is neither described nor followed may change whatever it can reach."""

from typing import TYPE_CHECKING

from fedvul.analysis.facts import memory, places
from fedvul.analysis.facts.amounts import constant
from fedvul.analysis.facts.arguments import Argument, Arguments
from fedvul.analysis.facts.flaws import Cause, Flaw, Operation, is_checked, variable_in
from fedvul.analysis.facts.library import Entry
from fedvul.analysis.facts.state import State
from fedvul.analysis.facts.values import HANDED, HIGH, UNKNOWN, Value, marked, united
from fedvul.analysis.form import NOTHING, Term

if TYPE_CHECKING:
    from fedvul.analysis.facts.run import Run

#: These methods of a container take a pointer only as a key.
_BY_KEY = ("erase", "remove", "find", "count", "contains")
_FALLIBLE = Entry(allocates=("unknown",))
_NEW = Entry(allocates=("unknown",), never_null=("true",))


def call(run: "Run", state: State, call: Arguments) -> Value:
    """Its result depends on what it was given, so a test of the result counts as a check of that."""
    if call.term.text == "new":
        return memory.allocation(run, state, _NEW, call)
    given = united(*(state.taints(value) for _, value in (*call.all, *filter(None, [call.receiver]))))
    pass_arguments(run, state, call)
    if call.name in run.file.fallible and not call.receiver:
        return memory.allocation(run, state, _FALLIBLE, call)
    return Value(taints=marked(given, traits=["through a call"]))


def pass_arguments(run: "Run", state: State, call: Arguments) -> None:
    is_macro = call.name.isupper()
    is_key = call.receiver and call.term.parts[0].text in _BY_KEY and run.file.language.name != "c"
    for argument in call.all:
        if state.block(argument.value).released and not is_macro and not is_key:
            memory.check_pointer(Operation(run, state, call.term, call.name), argument)
        _pass(run, state, argument, is_macro)
    if run.file.guess:
        _guess(run, state, call)
    forget_shared(run, state, with_locals=is_macro and (run.file.defines_macro(call.name) or not call.all))


def forget_reached(run: "Run", state: State, call: Arguments) -> None:
    """A function that may release its argument may also change its fields, and a macro may assign it."""
    for term, value in call.all:
        _forget_fields(state, value.identity or "?")
        if call.name.isupper() and (place := places.place_of(run, state, term)):
            state.store(place, value.forgotten())
    forget_shared(run, state)


def _pass(run: "Run", state: State, argument: Argument, is_macro: bool) -> None:
    term, value = argument
    state.note_test(value)
    if taints := [taint for taint in (*state.taints(value), *value.shift) if taint.source in ("input", "bytes")]:
        state.check(taints, [HANDED])
    if value.address:
        state.store(value.address, state.values.get(value.address, UNKNOWN).forgotten())
    elif (identity := value.identity) and not value.origin:
        if identity in state.blocks:  # It may also test the pointer, as a macro often does.
            state.change(value, length=None, may_be_null="")
        _forget_fields(state, identity)
    # A macro may assign its argument, and so may a function that takes a reference.
    is_assignable = (is_macro and not value.block) or value.origin == "constant" or state.block(value).released
    is_variable = term.kind != "name" or term.text in run.frame.types
    if is_assignable and is_variable and (place := places.place_of(run, state, term)) in state.values:
        state.values[place] = value.forgotten()


def _forget_fields(state: State, identity: str) -> None:
    """Input that was stored in a field is taken to stay there."""
    for place in state.parts(identity):
        value = state.values[place]
        if taints := [taint for taint in value.taints if taint.source in ("input", "bytes")]:
            state.check(taints, [HANDED])
        else:
            del state.values[place]


def forget_shared(run: "Run", state: State, with_locals: bool = False) -> None:
    """Forgets the constants and the released pointers that other code can replace."""
    if not run.frame.prefix:  # A file's macros are being defined.
        return
    released = {identity for identity, block in state.blocks.items() if block.released}
    for place, value in state.values.items():
        if value.origin == "constant" or value.is_null or (released and value.identity in released):
            is_local = place[0].isdigit() and place.partition(".")[0] not in run.escaped
            is_failure = value.is_null and not value.origin  # The call may handle that, and never return.
            if (with_locals or is_failure or not is_local) and not run.file.is_constant(place):
                state.values[place] = value.forgotten()


def vouch(run: "Run", state: State, call: Term) -> None:
    """A call that checks its arguments may be a macro that tests whether `data[k]` can be read, and reads nothing."""
    for part in call.walk():
        value = state.values.get(places.place_of(run, state, part), UNKNOWN) if part.kind == "name" else UNKNOWN
        if state.block(value).region == "parameter":
            state.change(value, size=None)
        state.bounds = state.bounds.blurred(None if value.is_pointer else value.exact)


def end_branch(run: "Run", states: list[State], body: list[int]) -> None:
    """Forgets what a branch released, if it cannot be told which later paths come from that branch."""
    flow = run.frame.flow
    if not body or not any(block.released for state in states for block in state.blocks.values()):
        return
    first = flow.statements[body[0]]
    is_either = "||" in flow.outline.texts(flow.statements[first.parent].positions)
    if first.positions and (is_either or _may_not_return(run, body[-1])):
        for state in states:
            for identity, block in state.blocks.items():
                if block.released and block.released.line >= flow.outline.lines[first.positions[0]]:
                    state.blocks[identity] = block._replace(released=None)


def _may_not_return(run: "Run", statement: int) -> bool:
    """A macro or an unknown call that ends a branch is often a handler of errors."""
    flow = run.frame.flow
    term = next(iter(flow.terms[statement]), NOTHING)
    name = (term.parts or [term])[0].text
    return term.kind in ("call", "name") and not run.library.find(name) and not run.file.function(name)


def _guess(run: "Run", state: State, call: Arguments) -> None:
    """Notes what would follow if the function released its only argument, or copied its last into its first."""
    if len(call.all) == 1 and call.all[0].value.is_pointer:
        step = run.step(call.term, f"`{call.name}` releases `{variable_in(run, call.all[0].term)}`.")
        state.change(call.all[0].value, passed_to=(call.name, step))
    if len(call.all) > 1 and constant((block := state.block(call.all[0].value)).size) and not call.all[0].value.address:
        for taint in state.taints(call.all[-1].value):
            name = taint.variable or variable_in(run, call.all[-1].term)
            reason = f"`{name}` decides how much `{call.name}` copies into {block.described(name)}, unchecked."
            cause = Cause("guess", [*taint.steps, block.made], checked=is_checked(taint, HIGH))
            Operation(run, state, call.term, call.name).report(Flaw("copy", block.overflow_cwe, name, reason), cause)
