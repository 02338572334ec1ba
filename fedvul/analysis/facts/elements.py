"""C reads and writes memory through pointers: as an element, or as a member of a struct."""

from typing import TYPE_CHECKING

from fedvul.analysis.facts import arithmetic, containers, counts, declarations, memory, overruns, places, strings, types
from fedvul.analysis.facts.access import Access
from fedvul.analysis.facts.amounts import constant
from fedvul.analysis.facts.arguments import Argument
from fedvul.analysis.facts.flaws import Operation, direct
from fedvul.analysis.facts.state import State
from fedvul.analysis.facts.values import Taint, Value, number
from fedvul.analysis.form import NOTHING, Term

if TYPE_CHECKING:
    from fedvul.analysis.facts.run import Run

_FIRST = number(0)


def load(run: "Run", state: State, term: Term) -> Value:
    """Evaluates `a.b`, `a[i]` or `*a`."""
    whole = run.evaluate(state, term.parts[0])
    if term.kind == "member":
        return _member(run, state, term, whole)
    access = _access(run, state, term, whole, writes=False)
    place = places.place_of(run, state, term)
    if (value := state.values.get(place)) is None:
        value = _element(run, state, term, arithmetic.moved(whole, access.extent.value, 1))
    return _kept(run, state, term, place, value)


def store(run: "Run", state: State, target: Term, value: Value) -> Value:
    """Checks a write to `a.b`, `a[i]` or `*a`, and returns the value as it is stored."""
    whole = run.evaluate(state, target.parts[0])
    if target.kind == "member":
        if target.type == "->":
            memory.check_pointer(Operation(run, state, target, "->"), Argument(target.parts[0], whole), writes=True)
        member = run.file.types.member(whole.type, target.text)
        return places.cast(run, target, value, member.type) if member else value
    access = _access(run, state, target, whole, writes=True)
    if "endless" in (whole.origin, access.extent.value.origin) and constant(access.block.size):
        for taint in direct(value.taints):
            overruns.report_endless(access, taint)
    strings.note_store(state, arithmetic.moved(whole, access.extent.value, 1), value)
    if whole.identity and not places.place_of(run, state, target):
        state.forget_parts(whole.identity)
    return value


def address(run: "Run", state: State, term: Term) -> Value:
    """Evaluates `&a`, which reads nothing."""
    if term.kind == "index":
        whole, index = (run.evaluate(state, part) for part in term.parts)
        return arithmetic.moved(whole, index, 1) if whole.is_pointer else Value(nonzero=True)
    if term.kind == "member":
        whole = run.evaluate(state, term.parts[0])
        member = run.file.types.member(whole.type, term.text)
        if member and member.is_array:
            return declarations.member_array(run, state, term, places.place_of(run, state, term), member)
        if state.block(whole).released:
            memory.check_pointer(Operation(run, state, term, "&"), Argument(term.parts[0], whole))
        return declarations.address_of(run, state, term, places.place_of(run, state, term))
    value, declaration = run.evaluate(state, term), run.frame.types.get(term.text)
    if declaration.text == "array" if declaration else state.block(value).region == "static":
        return value
    pointer = declarations.address_of(run, state, term, places.place_of(run, state, term))
    return pointer if declaration else pointer._replace(label=value.label)


def _access(run: "Run", state: State, term: Term, whole: Value, writes: bool) -> Access:
    index = Argument(term.parts[1], run.evaluate(state, term.parts[1])) if term.kind == "index" else None
    whole = (index and containers.first_element(run, state, term.parts[0])) or whole
    operation, pointer = Operation(run, state, term, "[]"), Argument(term.parts[0], whole)
    memory.check_pointer(operation, pointer)
    access = Access(operation, pointer, index or Argument(NOTHING, _FIRST), writes)
    if whole.is_pointer or term.kind != "index" or run.file.language.name == "c":  # In C++ it may be a map.
        overruns.check(access)
        counts.check(access)
    return access


def _member(run: "Run", state: State, term: Term, whole: Value) -> Value:
    if term.type == "->":
        memory.check_pointer(Operation(run, state, term, "->"), Argument(term.parts[0], whole))
    place, member = places.place_of(run, state, term), run.file.types.member(whole.type, term.text)
    if (value := state.values.get(place)) is None:
        value = Value(taints=_fields(run, state, term, whole))
        if member and member.is_array:
            value = declarations.member_array(run, state, term, place, member)._replace(taints=value.taints)
        elif member:
            value = declarations.typed(value, member.type, run.fresh(term))
    return _kept(run, state, term, place, value)


def _fields(run: "Run", state: State, term: Term, whole: Value) -> tuple[Taint, ...]:
    """A field of input is input. A field of a parameter is not, as it may be the program's own."""
    if not (taints := [taint for taint in direct(state.taints(whole)) if taint.source in ("input", "bytes")]):
        return ()
    name = run.quote(term)
    return state.recalled(
        Taint(f"{taint.id}.{term.text}", taint.source, name, taint.steps, _inspections(taint), taint.traits)
        for taint in taints
    )


def _element(run: "Run", state: State, term: Term, pointer: Value) -> Value:
    """A number that is read out of bytes is as large as its type allows."""
    type_, taints = types.pointee(pointer.type), direct(state.taints(pointer))
    if not taints:
        return declarations.typed(Value(), type_, run.fresh(term))
    position = run.named(pointer.identity, pointer.offset) if pointer.identity and pointer.offset else run.fresh(term)
    if not types.is_number(type_):
        own = (taint._replace(id=f"{taint.id}.{position}", source=_weaker(taint)) for taint in taints)
        return declarations.typed(Value(taints=state.recalled(own)), type_, position)
    is_byte = constant(pointer.unit) == 1
    is_raw = is_byte or term.parts[0].kind == "cast"
    step = run.step(term, f"A number is read from `{run.quote(term)}`.")
    traits = frozenset(["character" if is_byte and not types.is_unsigned(type_) else "element"])
    numbers = (
        Taint(f"{taint.id}.{position}", source, "", taint.with_step(step).steps, _inspections(taint), traits)
        for taint in taints
        for source in ["bytes" if is_raw and taint.source == "parameter" else _weaker(taint)]
    )
    return declarations.typed(Value(taints=state.recalled(numbers)), type_, f"{taints[0].id}@{position}")


def _weaker(taint: Taint) -> str:
    return "field" if taint.source == "parameter" else taint.source


def _inspections(taint: Taint) -> frozenset[str]:
    """A part keeps those checks of its whole that may have looked inside."""
    return frozenset([check for check in taint.checks if check.startswith(("tested", "handed"))])


def _kept(run: "Run", state: State, term: Term, place: str, value: Value) -> Value:
    value = places.identified(run, term, value)
    if place:
        state.values[place] = value
    return value
