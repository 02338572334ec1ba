"""A term is evaluated to an abstract value, and each operation in it is checked on the way."""

import re
from ast import literal_eval
from functools import lru_cache
from typing import TYPE_CHECKING

from fedvul.analysis.facts import arithmetic, containers, declarations, elements, memory, places, streams
from fedvul.analysis.facts.arguments import Argument
from fedvul.analysis.facts.flaws import Operation
from fedvul.analysis.facts.objects import expressions as objects
from fedvul.analysis.facts.state import State
from fedvul.analysis.facts.values import UNKNOWN, Value, number, united
from fedvul.analysis.form import Term

if TYPE_CHECKING:
    from fedvul.analysis.facts.run import Run

_TESTS = frozenset(("&&", "||", "==", "!=", "<", "<=", ">", ">=", "in"))
_NULL = number(0)._replace(is_null=True)
_MAX_TEST = 200  # tokens
_INTEGER = re.compile(r"(0[xX][\da-fA-F]+|0[bB][01]+|\d+)[uUlL]*")
_QUOTED = re.compile(r'\w{0,2}"((?:\\.|[^"\\])*+)"', re.DOTALL)
_ESCAPE = re.compile(r"\\(?:x[\da-fA-F]+|[0-7]{1,3}|.)", re.DOTALL)


def evaluate(run: "Run", state: State, term: Term) -> Value:
    if not run.file.has_pointers and (value := objects.evaluate(run, state, term)) is not None:
        return value
    parts = term.parts
    match term.kind:
        case "name":
            return places.read(run, state, term)
        case "number":
            return _number(term.text)
        case "string":
            return _string(term.text)
        case "constant":
            return _NULL if term.text == "null" else number(int(term.text == "true"))
        case "member" | "index":
            return elements.load(run, state, term)
        case "call":
            return run.call(state, term)
        case "declare":
            return places.declare(run, state, term)
        case "assign":
            return _assign(run, state, term)
        case "unary":
            return _unary(run, state, term)
        case "binary" if term.text in _TESTS:
            return _truth(run, state, term)
        case "binary":
            left, right = evaluate(run, state, parts[0]), evaluate(run, state, parts[1])
            return right if term.text == "," else _combine(run, state, term, term.text, left, right)
        case "conditional":
            sides = zip(run.branch(state, parts[0]), parts[1:], strict=True)
            return state.choose([(path, evaluate(run, path, arm)) for paths, arm in sides for path in paths])
        case "cast":
            return places.cast(run, term, evaluate(run, state, parts[0]), term.type)
        case "keyword":
            return evaluate(run, state, parts[0])
        case "list":
            return Value(taints=united(*(evaluate(run, state, part).taints for part in parts)))
    for part in parts:
        evaluate(run, state, part)
    return UNKNOWN


def _combine(run: "Run", state: State, term: Term, operator: str, left: Value, right: Value) -> Value:
    """C++ gives some operators another meaning for strings and streams."""
    if run.file.has_pointers:
        if operator == "+" and (containers.is_string(left) or containers.is_string(right)):
            return containers.concatenated(state, left, right)
        if term.text in ("<<", ">>") and (stream := streams.shift(run, state, term, right)) is not None:
            return stream
    return arithmetic.combine(run, state, term, operator, left, right)


def _truth(run: "Run", state: State, test: Term) -> Value:
    """The outcome keeps the input that it depends on, so that a test of it counts as a check."""
    yes, no = run.branch(state, test)
    state.become([*yes, *no])
    parts = test.walk() if test.end - test.start < _MAX_TEST else ()
    values = (state.values.get(places.place_of(run, state, part), UNKNOWN) for part in parts)
    return Value(taints=united(*map(state.taints, values))).marked(traits=["through a call"])


@lru_cache(maxsize=1 << 10)
def _number(text: str) -> Value:
    text = text.replace("_", "")
    if text.endswith("'"):
        try:
            return number(ord(literal_eval(text[text.index("'") :])))
        except (SyntaxError, TypeError, ValueError):
            return UNKNOWN
    if not (match := _INTEGER.fullmatch(text.replace("'", ""))) or len(text) > 40:
        return number(0) if re.fullmatch(r"0*\.0*[fFlL]?", text) else UNKNOWN
    digits = match[1]
    return number(int(digits, 8 if re.fullmatch("0[0-7]+", digits) else 0 if digits[1:2].isalpha() else 10))


@lru_cache(maxsize=1 << 10)
def _string(literal: str) -> Value:
    """An escape counts as one character. The text of a literal that holds a macro is not known."""
    if _QUOTED.sub("", literal).strip() or 'R"' in literal[:4]:
        return Value(nonzero=True)
    text = _ESCAPE.sub("?", "".join(match[1] for match in _QUOTED.finditer(literal)))
    return Value(text=text, nonzero=True, type="" if literal.startswith('"') else "wchar_t *")


def _assign(run: "Run", state: State, term: Term) -> Value:
    target, source = term.parts
    value = evaluate(run, state, source)
    if term.text == "in":
        value = UNKNOWN
    elif term.text != "=":
        value = _combine(run, state, term, term.text[:-1], evaluate(run, state, target), value)
    _store(run, state, target, value)
    return value


def _store(run: "Run", state: State, target: Term, value: Value) -> None:
    if target.kind in ("member", "index") or (target.kind, target.text) == ("unary", "*"):
        value = elements.store(run, state, target, value)
    places.bind(run, state, target, value)


def _unary(run: "Run", state: State, term: Term) -> Value:
    operator, operand = term.text, term.parts[0]
    if operator == "*":
        return elements.load(run, state, term)
    if operator == "&":
        return elements.address(run, state, operand)
    if operator == "sizeof":
        return Value(declarations.size_of(run, state, term), "constant", nonzero=True, type="size_t")
    if operator == "assert":
        state.become(run.branch(state, operand)[0])
        return UNKNOWN
    value = evaluate(run, state, operand)
    if operator.endswith(("++", "--")):
        changed = arithmetic.combine(run, state, term, operator[-1], value, number(1))
        _store(run, state, operand, changed)
        return value if operator.startswith("post") else changed
    if operator == "delete" and run.file.has_pointers:
        memory.release(Operation(run, state, term, "delete"), Argument(operand, value))
    return arithmetic.combine(run, state, term, "-", number(0), value) if operator == "-" else UNKNOWN
