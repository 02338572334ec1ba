"""C declares arrays, structs and types. They give blocks their sizes, and numbers their ranges."""

import re
from collections.abc import Sequence
from itertools import pairwise
from math import inf
from typing import TYPE_CHECKING

from fedvul.analysis.facts import types
from fedvul.analysis.facts.amounts import FIXED, LOOSE, NOUGHT, ONE, Amount, constant, symbol, times
from fedvul.analysis.facts.state import State
from fedvul.analysis.facts.types import Member
from fedvul.analysis.facts.values import CONTENT, UNKNOWN, Block, Value, marked, unmarked
from fedvul.analysis.form import Term

if TYPE_CHECKING:
    from fedvul.analysis.facts.run import Run

#: An array of up to so many elements at the end of a struct is often allocated longer than it is declared.
_MAX_FLEXIBLE = 16
_MAX_ELEMENTS = 8  # of an initial list that are kept
LENGTH_NAME = re.compile(r"(.*_)?(len|length|size|sz)|n?bytes|\w*(Len|Length|Size)|(buf|data)(len|size)")
_NARROW = 1 << 16


def define(run: "Run", state: State, term: Term) -> None:
    """Records a struct, a union or another name for a type."""
    name, _, *fields = term.parts
    known = run.file.types
    if term.text == "type":
        known.aliases[name.text] = types.bare(known.resolved(term.type))
        return
    members: dict[str, Member] = {}
    for field in fields:
        own, type_ = field.parts[0].text, known.resolved(field.type)
        if field.text == "array":
            count, size, unit = _dimensions(run, state, type_, field.parts[2:])
            is_flexible = field is fields[-1] and not (count and (count.terms or count.constant > _MAX_FLEXIBLE))
            is_sized = not is_flexible and term.text == "struct" and own not in members
            pointer = f"{type_} *" if unit == types.size_of(type_) else ""
            members[own] = Member(own, pointer, is_array=True, size=size if is_sized else None)
        else:
            twins = (member for member in members.values() if term.text == "union" and member.type == type_)
            members[own] = next(twins, Member(own, type_))
    has_bit_fields = ":" in run.frame.flow.outline.tokens[term.start : term.end]
    if term.text == "struct" and not has_bit_fields:
        sizes = (member.size if member.is_array else types.size_of(member.type) for member in members.values())
        known.least_sizes[f"sizeof {name.text}"] = sum(constant(size) or 0 for size in sizes)
    known.records[name.text] = members
    known.arrays.update(member.name for member in members.values() if member.size)


def _dimensions(
    run: "Run", state: State, type_: str, dimensions: Sequence[Term]
) -> tuple[Amount | None, Amount | None, Amount | None]:
    """Returns an array's number of elements, its size, and the size of one element."""
    counts = [run.evaluate(state, dimension).exact for dimension in dimensions] or [None]
    unit = types.size_of(type_)
    for count in counts[1:]:
        unit = times(unit, count)
    return counts[0], None if counts[0] == NOUGHT else times(unit, counts[0]), unit


def array(run: "Run", state: State, term: Term) -> Value:
    """Makes the block of an array, and returns a pointer to it."""
    name, initial, *dimensions = term.parts
    identity, is_static = run.fresh(term) + run.frame.prefix, "static" in term.type
    elements = [run.evaluate(state, part) for part in (initial.parts if initial.kind == "list" else [initial])]
    text = elements[0].text if initial.kind != "list" and len(dimensions) == 1 else None
    _, size, unit = _dimensions(run, state, term.type, dimensions)
    if dimensions and dimensions[0].kind == "nothing":
        if text is not None and text.isascii():
            size = times(unit, Amount(len(text) + 1))
        elif initial.kind == "list" and all(part.kind in ("number", "string", "list") for part in initial.parts):
            size = times(unit, Amount(len(elements))) if len(dimensions) == 1 else None
    if initial.kind == "list" and "*" in term.type and not is_static:
        for number, element in enumerate(elements[:_MAX_ELEMENTS]):
            state.values[f"{identity}.{number}"] = element
    length = None if text is None or is_static else Amount(len(text))
    made = run.step(name, f"`{name.text}` is declared here.")
    state.blocks[identity] = Block(name.text, size, "static" if is_static else "stack", made, length)
    type_ = f"{term.type} *" if len(dimensions) == 1 else ""
    return Value(NOUGHT, nonzero=True, block=identity, unit=unit, type=type_)


def member_array(run: "Run", state: State, term: Term, place: str, member: Member) -> Value:
    identity = f"[]{place or run.fresh(term)}".replace(".", "/")
    if identity not in state.blocks:
        made = run.step(term, f"`{member.name}` is an array in a struct.")
        state.blocks[identity] = Block(run.quote(term), member.size, "member", made)
    unit = types.size_of(types.pointee(member.type))
    return Value(NOUGHT, nonzero=True, block=identity, unit=unit, type=member.type)


def address_of(run: "Run", state: State, variable: Term, place: str) -> Value:
    """A variable whose address is taken is a block of its type's size."""
    type_ = state.values.get(place, UNKNOWN).type
    unit = types.size_of(type_)
    pointer = Value(nonzero=True, address=place, unit=unit, type=f"{type_} *" if type_ else "")
    run.escaped.add(place)
    if variable.kind != "name" or variable.text not in run.frame.types or "&" in type_ or not unit:
        return pointer
    state.blocks.setdefault(f"&{place}", Block(variable.text, unit, "stack"))
    return pointer._replace(exact=NOUGHT, block=f"&{place}")


def pair_with_lengths(run: "Run", state: State, parameters: Sequence[Term]) -> None:
    """A parameter that points to bytes, and that is followed by a length, points to that many."""
    for first, second in pairwise(term.parts[0] for term in parameters if term.parts):
        place = f"{run.frame.prefix}{first.text}"
        data, length = state.values.get(place, UNKNOWN), state.values.get(f"{run.frame.prefix}{second.text}", UNKNOWN)
        is_bytes = data.unit == ONE and types.is_unsigned(types.pointee(data.type))
        if is_bytes and types.is_number(length.type) and LENGTH_NAME.fullmatch(second.text):
            made = run.step(first, f"`{first.text}` holds `{second.text}` bytes.")
            state.change(data, name=first.text, size=length.exact, region="parameter", made=made)


def size_of(run: "Run", state: State, term: Term) -> Amount | None:
    """Returns the value of `sizeof`, which evaluates nothing."""
    operand = term.parts[0]
    known = run.file.globals.values.get(operand.text, UNKNOWN)
    is_variable = operand.text in run.frame.types or known.block or known.text is not None
    if term.type and not is_variable:
        return types.size_of(run.file.types.resolved(term.type))
    declared = _declared(run, state, operand)
    size = declared and (declared.size if declared.is_array else types.size_of(declared.type))
    return size or symbol(f"sizeof {run.quote(operand)}", low=1, role=FIXED)


def _declared(run: "Run", state: State, term: Term) -> Member | None:
    if term.kind == "string" or (term.kind == "name" and term.text not in run.frame.types):
        value = run.evaluate(state, term)
        if value.text is not None and run.file.is_constant(term.text) == (term.kind == "name"):
            return Member("", "", True, Amount(len(value.text) + 1) if term.text[0] != "L" and not value.type else None)
        return Member("", value.type, True, state.block(value).size) if value.block else None
    if term.kind == "name":
        declaration = run.frame.types[term.text]
        if declaration.text != "array":
            return Member("", declaration.type)
        value = run.evaluate(state, term)
        return Member("", value.type, True, state.block(value).size)
    if term.kind not in ("member", "index") and (term.kind, term.text) != ("unary", "*"):
        return None
    whole = _declared(run, state, term.parts[0])
    if whole and term.kind == "member":
        return run.file.types.member(whole.type, term.text)
    return whole and Member("", types.pointee(whole.type))


def typed(value: Value, type_: str, name: str) -> Value:
    """Returns a value as a variable of this type holds it. If that is another number, `name` is its symbol's."""
    if "*" in type_:
        unit = types.size_of(types.pointee(type_))
        return value._replace(unit=unit, is_null=value.is_zero, type=type_)
    if value.is_pointer or not (limits := types.range_of(type_)):
        taints = marked(value.taints, [CONTENT]) if types.is_number(type_) else value.taints
        return Value(taints=taints, type=type_) if value.block else value._replace(taints=taints, type=type_, unit=None)
    (low, high), exact = limits, value.exact
    if exact is None:
        fits = False
    elif not exact.terms or high < _NARROW:
        fits = low <= exact.low and exact.high <= high
    else:
        fits = exact.high <= high or exact.high == inf or low == 0
    is_wider = high > (types.range_of(value.type) or limits)[1] << 8  # Arithmetic then has room.
    taints = unmarked(value.taints, "signed", *(["parsed"] if is_wider else []))
    taints = marked(taints, [CONTENT], ["signed"] if low < 0 else [])
    if fits:
        return value._replace(taints=taints, type=type_)
    role = LOOSE if exact and (exact.low > -inf or not taints) else ""
    least, most = (low, high) if high < _NARROW else (-inf if low else 0, inf)
    operands = [item._replace(operands=()) for item, _ in exact.terms] if exact else []
    return Value(symbol(name, least, most, role, *operands), taints=taints, type=type_)
