"""A place is a variable, or a field or a constant element of one. Values are read from places and bound to them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from fedvul.analysis.facts import types
from fedvul.analysis.facts.state import State
from fedvul.analysis.facts.values import (
    CONTENT,
    LOW,
    UNKNOWN,
    Amount,
    Block,
    Taint,
    Value,
    constant,
    symbol,
    times,
)
from fedvul.analysis.form import Term

if TYPE_CHECKING:
    from fedvul.analysis.facts.run import Run

_MAX_LABEL_PARTS = 4


def place_of(run: "Run", state: State, term: Term) -> str:
    """Returns the place that a term names, or the empty string. It evaluates nothing."""
    kind, parts = term.kind, term.parts
    if kind == "name":
        return f"{run.frame.prefix}{term.text}" if term.text in run.frame.types else term.text
    if kind == "cast" or (kind == "assign" and term.text != "in"):
        return place_of(run, state, parts[0])
    is_constant_index = kind == "index" and parts[1].kind in ("number", "string")
    if kind != "member" and not is_constant_index and (kind, term.text) != ("unary", "*"):
        return ""
    if not (whole := place_of(run, state, parts[0])):
        return ""
    target = state.values.get(whole, UNKNOWN).address
    if kind == "unary":
        return target or f"{whole}.0"
    return f"{target or whole}.{parts[1].text.strip(_QUOTES) if is_constant_index else term.text}"


_QUOTES = "\"'"


def read(run: "Run", state: State, term: Term) -> Value:
    """Reads a variable. One that is not known gets a symbol, so that two reads of it are seen to be equal."""
    place = place_of(run, state, term)
    if (value := state.values.get(place)) is None:
        known = run.file.globals
        value = known.values.get(place) or labelled(run, term, Value(label=term.text))
        if value.block in known.blocks:
            state.blocks.setdefault(value.block, known.blocks[value.block])
    elif value.exact or value.block:
        return value
    state.values[place] = value = identified(run, term, value)
    return value


def identified(run: "Run", term: Term, value: Value) -> Value:
    return value if value.exact or value.block else value._replace(exact=symbol(run.fresh(term)))


def labelled(run: "Run", term: Term, value: Value) -> Value:
    """Marks a value as input if the library says so of its label."""
    entry = run.library.find(value.label) if value.label else None
    if not entry or "value" not in entry.input:
        return value
    checks = frozenset(check for taint in value.taints for check in taint.checks)
    return value._replace(taints=(input_taint(run, term, value.label, run.quote(term))._replace(checks=checks),))


def input_taint(run: "Run", term: Term, id_: str, what: str) -> Taint:
    return Taint(id_, "input", "", (run.step(term, f"Input comes from `{what}`."),))


def member_label(whole: Value, name: str) -> str:
    return ".".join([*whole.label.split(".")[1 - _MAX_LABEL_PARTS :], name])


def part_of(run: "Run", term: Term, whole: Value, name: str, taints: tuple[Taint, ...]) -> Value:
    """A field of input is input. A field of a parameter is weaker than the parameter, as it may be the program's own."""
    own = tuple(
        taint._replace(
            id=f"{taint.id}.{name}",
            source="field" if taint.source == "parameter" else taint.source,
            variable=run.quote(term) if taint.variable else "",
        )
        for taint in taints
    )
    return labelled(run, term, Value(taints=own, label=member_label(whole, name)))


def bind(run: "Run", state: State, target: Term, value: Value) -> None:
    """Stores a value in a variable, in a field, or in each name of a pattern."""
    if target.kind in ("list", "other", "keyword", "assign"):
        for name, part in _pattern(target):
            bind(
                run,
                state,
                part,
                part_of(run, part, value, name, value.taints) if value.label or value.taints else UNKNOWN,
            )
        return
    if target.kind == "name" and run.file.language.family != "c" and run.frame.prefix:
        run.frame.types.setdefault(target.text, target)  # Such a language needs no declaration.
    if not (place := place_of(run, state, target)):
        return
    if value.taints or value.origin == "constant":
        name = run.quote(target)
        step = run.step(target, f"`{name}` takes {'it' if value.taints else 'its value here'}.")
        taints = tuple(taint._replace(variable=taint.variable or name).with_step(step) for taint in value.taints)
        value = value._replace(taints=taints, step=step)
    if value.block and not state.block(value).name:
        state.change(value, name=run.quote(target))
    if target.kind == "name" and (declaration := run.frame.types.get(target.text)):
        value = converted(value, declaration.type)
    state.store(place, value if value.label else value._replace(label=target.text))


def _pattern(target: Term) -> Iterator[tuple[str, Term]]:
    for part in target.parts if target.kind in ("list", "other") else (target,):
        inner = part.parts[0] if part.kind in ("keyword", "assign") else part
        yield (part.text if part.kind == "keyword" else inner.text), inner


def converted(value: Value, type_: str) -> Value:
    """Returns a value as a variable of this type holds it."""
    if not type_:
        return value
    if "*" in type_:
        return value._replace(
            unit=types.size_of(types.pointee(type_)), is_null=constant(value.exact) == 0 and not value.block
        )
    if types.is_unsigned(type_) and (constant(value.low) or 0) < 0:
        return Value(taints=value.taints).marked([LOW])
    if types.is_number(type_):
        return value.marked([CONTENT, LOW] if types.is_unsigned(type_) else [CONTENT])
    return value._replace(label=types.class_name(type_) or value.label)


def declare(run: "Run", state: State, term: Term) -> Value:
    target, initial, *dimensions = term.parts
    value = run.evaluate(state, initial)
    if run.frame.prefix:
        run.frame.types |= {name.text: term for name in target.walk() if name.kind == "name"}
    if term.text == "array":
        value = _array(run, state, term, value, dimensions)
        state.store(place_of(run, state, target), value)
    else:  # A static variable has its first value only in the first call.
        bind(
            run,
            state,
            target,
            UNKNOWN
            if "static" in term.type and "const" not in term.type and run.file.language.family == "c"
            else value,
        )
    return value


def _array(run: "Run", state: State, term: Term, initial: Value, dimensions: Sequence[Term]) -> Value:
    counts = [run.evaluate(state, dimension).exact for dimension in dimensions]
    length = None if initial.text is None else Amount(len(initial.text))
    if dimensions and dimensions[0].kind == "nothing" and initial.text is not None and initial.text.isascii():
        counts[0] = Amount(len(initial.text) + 1)
    unit = types.size_of(term.type)
    for count in counts[1:]:
        unit = times(unit, count)
    name, identity = term.parts[0].text, run.fresh(term) + run.frame.prefix
    made = run.step(term.parts[0], f"`{name}` is declared here.")
    is_static = "static" in term.type
    size = times(unit, counts[0] if counts else None)
    state.blocks[identity] = Block(name, size, "static" if is_static else "stack", made, None if is_static else length)
    return pointer_to(identity, unit)


def pointer_to(identity: str, unit: Amount | None = None) -> Value:
    return Value(Amount(0), Amount(0), Amount(0), block=identity, unit=unit)


def bind_parameter(run: "Run", state: State, term: Term, given: Value | None, head: int) -> None:
    """An argument that is None comes from outside, and is input if a decorator or an annotation says so."""
    target = term.parts[0]
    type_ = f"{term.type} *" if term.text == "array" else term.type
    names = [name for name in target.walk() if name.kind == "name"]
    run.frame.types |= {name.text: term._replace(text="value", type=type_) for name in names}
    for name in names:
        if given is None:
            is_input = _is_input(run, term, head)
            step = run.step(name, f"`{name.text}` is {'input' if is_input else 'a parameter'}.")
            traits = frozenset(["callback"] if head else [])
            taint = Taint(run.fresh(name), "input" if is_input else "parameter", name.text, (step,), traits=traits)
            value = labelled(run, name, Value(taints=(taint,), label=name.text))
        else:
            step = run.step(name, f"`{run.frame.flow.name}` takes it as `{name.text}`.")
            value = given._replace(taints=tuple(taint.with_step(step) for taint in given.taints))
            value = value if value.label and not value.taints else value._replace(label=name.text)
        state.store(place_of(run, state, name), identified(run, name, converted(value, type_)))


def _is_input(run: "Run", parameter: Term, head: int) -> bool:
    flow = run.frame.flow
    if flow.name.rpartition(".")[2] == "main" and parameter.type.count("*") + parameter.type.count("[") + (
        parameter.text == "array"
    ):
        return True
    first = min((term.start for term in flow.terms[head]), default=0)
    words = [*flow.outline.texts([at for at in flow.statements[head].positions if at < first]), *parameter.type.split()]
    entries = (run.library.exact.get(f"@{word}") for word in words) if "@" in words else ()
    return any(entry and "parameter" in entry.input for entry in entries)


def is_change(term: Term) -> bool:
    return term.kind == "assign" or (term.kind == "unary" and term.text.endswith(("++", "--", "&")))


def generalise(run: "Run", state: State, changes: list[Term], starts: Mapping[str, Value]) -> None:
    """Makes a state hold in any turn of a loop. A counter that moves by one keeps the bound where it started."""
    steps: dict[str, set[int | None]] = {}
    for change in changes:
        if place := place_of(run, state, change.parts[0]):
            steps.setdefault(place, set()).add(_stride(change))
    sets_flags = any(change.text == "=" and change.parts[1].kind in ("number", "constant") for change in changes)
    for place, strides in steps.items():
        now = state.values.get(place, UNKNOWN)
        start = starts.get(place, now)
        value = Value(taints=now.taints, unit=now.unit, label=now.label, block=now.block if None not in strides else "")
        if strides == {1} and not value.block:
            value = value._replace(low=start.low or start.exact, origin="loop")
        elif strides == {-1} and not value.block:
            value = value._replace(high=start.high or start.exact, origin="loop")
        elif state.block(now).released and not sets_flags:
            value = now
        state.store(place, value)
    for identity, block in state.blocks.items():
        if block.length or (block.released and sets_flags):
            state.blocks[identity] = block._replace(released=None if sets_flags else block.released)


def _stride(change: Term) -> int | None:
    """Returns 1 or -1 for a step of one, 0 for a step of another size, and None for a new value."""
    if change.kind == "unary":
        return {"+": 1, "-": -1}.get(change.text[-1])
    if change.text in ("+=", "-="):
        return (1 if change.text == "+=" else -1) if change.parts[1].text == "1" else 0
    return None
