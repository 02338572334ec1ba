"""A `std::string` has a content and a length, and a `std::array` or a `std::vector` may have a constant size."""

import re
from typing import TYPE_CHECKING

from fedvul.analysis.facts import places, strings, types
from fedvul.analysis.facts.amounts import NOUGHT, ONE, Amount, times
from fedvul.analysis.facts.arguments import Arguments
from fedvul.analysis.facts.state import State
from fedvul.analysis.facts.values import HIGH, Block, Value, marked, united
from fedvul.analysis.form import Term
from fedvul.analysis.names import words

if TYPE_CHECKING:
    from fedvul.analysis.facts.run import Run

_STRING = "std :: string"
_ARRAY = re.compile(r"(?:std :: )?array < (.+) , ([1-9]\d{0,8}) >")
_VECTOR = re.compile(r"(?:std :: )?vector < (.+) >")
_COUNT = re.compile(r"[1-9]\d{0,8}")
_SHORTENING = words("resize erase pop_back replace")
_KEEPING_SIZE = words("size at begin end empty front back data")


def is_string(value: Value) -> bool:
    return types.bare(value.type) in (_STRING, "string") and not value.is_pointer


def concatenated(state: State, first: Value, second: Value) -> Value:
    return Value(taints=marked(united(state.taints(first), state.taints(second)), traits=["built"]), type=_STRING)


def string_method(run: "Run", state: State, call: Arguments) -> Value | None:
    """Returns None unless the call is a method of a string whose effect is known."""
    if not call.receiver or not is_string(call.receiver.value):
        return None
    (term, string), name = call.receiver, call.term.parts[0].text
    if name in ("c_str", "data"):
        return Value(NOUGHT, taints=string.taints, nonzero=True, block=string.identity, unit=ONE)
    if name in ("size", "length"):
        return strings.measured(state, string)
    if name == "substr":
        return Value(taints=marked(string.taints, [HIGH] if len(call.all) > 1 else []), type=_STRING)
    if name == "append" and len(call.all) == 1:
        changed = concatenated(state, string, call.all[0].value)
    elif name in _SHORTENING:
        changed = Value(taints=marked(string.taints, [HIGH]), type=_STRING)
    elif name in ("clear", "assign", "swap"):
        changed = Value(type=_STRING)
    else:
        return None
    places.bind(run, state, term, changed)
    return changed


def first_element(run: "Run", state: State, term: Term) -> Value | None:
    """Returns a pointer to the elements of a container, if their number is a constant."""
    declaration = run.frame.types.get(term.text) if term.kind == "name" else None
    if not declaration or declaration.text == "array" or "<" not in declaration.type:
        return None
    type_, given = types.bare(declaration.type), declaration.parts[1]
    if match := _ARRAY.fullmatch(type_):
        count, region = match[2], "stack"
    elif (match := _VECTOR.fullmatch(type_)) and given.kind == "other" and given.parts and _keeps_size(run, term.text):
        count, region = given.parts[0].text, "heap"
    else:
        return None
    if not _COUNT.fullmatch(count):
        return None
    unit, identity = types.size_of(match[1]), f"[]{run.frame.prefix}{term.text}"
    made = run.step(declaration, f"`{term.text}` is declared here.")
    state.blocks[identity] = Block(term.text, times(unit, Amount(int(count))), region, made)
    return Value(NOUGHT, nonzero=True, block=identity, unit=unit)


def _keeps_size(run: "Run", name: str) -> bool:
    """Says whether a vector is only indexed or looked at after its declaration."""
    tokens = run.frame.flow.outline.tokens
    run.spend(len(tokens) // 100)
    uses = [[*tokens[at + 1 : at + 3], "", ""] for at, token in enumerate(tokens) if token == name]
    return all(use[0] == "[" or (use[0] == "." and use[1] in _KEEPING_SIZE) for use in uses[1:])
