"""A term is evaluated to an abstract value, and each operation in it is checked on the way."""

import re
from ast import literal_eval
from typing import TYPE_CHECKING

from fedvul.analysis.facts import arithmetic, declarations, elements, injection, memory, places
from fedvul.analysis.facts.arguments import Argument
from fedvul.analysis.facts.flaws import Operation
from fedvul.analysis.facts.objects import expressions as objects
from fedvul.analysis.facts.state import State
from fedvul.analysis.facts.values import UNKNOWN, Value, number, united
from fedvul.analysis.form import Term

if TYPE_CHECKING:
    from fedvul.analysis.facts.run import Run

_TESTS = frozenset(("&&", "||", "==", "!=", "<", "<=", ">", ">=", "in"))
_MAX_TEST = 200  # tokens
_INTEGER = re.compile(r"(0[xX][\da-fA-F]+|0[bB][01]+|\d+)[uUlL]*")
_QUOTED = re.compile(r"""\w*("{3}|'{3}|["'`])((?:\\.|(?!\1).)*+)\1""", re.DOTALL)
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
            return _string(run, state, term)
        case "constant":
            return number(int(term.text == "true"))._replace(is_null=term.text == "null")
        case "member" | "index":
            return _load(run, state, term)
        case "call":
            return run.call(state, term)
        case "declare":
            return places.declare(run, state, term)
        case "assign":
            return _assign(run, state, term)
        case "unary":
            return _unary(run, state, term)
        case "binary" if term.text in ("&&", "||") and not run.file.has_pointers:
            return _choice(run, state, term)
        case "binary" if term.text in _TESTS:
            return _truth(run, state, term)
        case "binary":
            left, right = evaluate(run, state, parts[0]), evaluate(run, state, parts[1])
            return right if term.text == "," else arithmetic.combine(run, state, term, term.text, left, right)
        case "conditional":
            return _choice(run, state, term)
        case "cast":
            return places.cast(run, term, evaluate(run, state, parts[0]), term.type)
        case "format":
            return arithmetic.built([evaluate(run, state, part) for part in parts])
        case "keyword":
            return evaluate(run, state, parts[0])
        case "list":
            return Value(taints=united(*(evaluate(run, state, part).taints for part in parts))).marked(
                traits=["listed"]
            )
    for part in parts:
        evaluate(run, state, part)
    return UNKNOWN


def _truth(run: "Run", state: State, test: Term) -> Value:
    """In C the outcome keeps the input that it depends on, so that a test of it counts as a check."""
    yes, no = run.branch(state, test)
    state.become([*yes, *no])
    parts = test.walk() if run.file.has_pointers and test.end - test.start < _MAX_TEST else ()
    values = (state.values.get(places.place_of(run, state, part), UNKNOWN) for part in parts)
    return Value(taints=united(*map(state.taints, values))).marked(traits=["through a call"])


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


def _string(run: "Run", state: State, term: Term) -> Value:
    """An escape counts as one character. The text of a literal that holds a macro is not known."""
    if _QUOTED.sub("", term.text).strip() or 'R"' in term.text[:4]:
        return Value(nonzero=True)
    text = _ESCAPE.sub("?", "".join(match[2] for match in _QUOTED.finditer(term.text)))
    is_wide = run.file.has_pointers and not term.text.startswith('"')
    return Value(text=text, nonzero=bool(text) or run.file.has_pointers, type="wchar_t *" if is_wide else "")


def _load(run: "Run", state: State, term: Term, writes: bool = False) -> Value:
    """Evaluates `a.b`, `a[i]` or `*a`. If it is written, returns `a`."""
    if run.file.has_pointers:
        return elements.load(run, state, term)
    whole = evaluate(run, state, term.parts[0])
    if term.kind == "index":
        evaluate(run, state, term.parts[1])
    if writes:
        return whole
    place = places.place_of(run, state, term)
    if (value := state.values.get(place)) is None:
        taints = state.taints(whole)
        name = term.text or (place.rpartition(".")[2] if place else "item")
        value = places.part_of(run, term, whole, name, taints)
    value = places.identified(run, term, value)
    if place:
        state.values[place] = value
    return value


def _assign(run: "Run", state: State, term: Term) -> Value:
    target, source = term.parts
    value = evaluate(run, state, source)
    if term.text == "in":
        value = Value(taints=tuple(taint._replace(traits=taint.traits - {"listed"}) for taint in state.taints(value)))
    elif term.text != "=":
        value = arithmetic.combine(run, state, term, term.text[:-1], evaluate(run, state, target), value)
    _store(run, state, target, value)
    return value


def _store(run: "Run", state: State, target: Term, value: Value) -> None:
    is_part = target.kind in ("member", "index") or (target.kind, target.text) == ("unary", "*")
    if is_part and run.file.has_pointers:
        value = elements.store(run, state, target, value)
    elif is_part:
        whole = _load(run, state, target, writes=True)
        if target.kind == "member":
            injection.check_assignment(run, state, target, places.member_label(whole, target.text), value)
        elif not places.place_of(run, state, target) and (place := places.place_of(run, state, target.parts[0])):
            state.forget_parts(place)
    places.bind(run, state, target, value)


def _unary(run: "Run", state: State, term: Term) -> Value:
    operator, operand = term.text, term.parts[0]
    if operator == "*":
        return _load(run, state, term)
    if operator == "&":
        return elements.address(run, state, operand) if run.file.has_pointers else evaluate(run, state, operand)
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


def _choice(run: "Run", state: State, term: Term) -> Value:
    """Evaluates `a ? b : c`, `a && b` and `a || b`. In a script the last two give one of their operands."""
    test = term.parts[0]
    yes, no = run.branch(state, test)
    if term.kind == "conditional":
        arms = [(yes, term.parts[1]), (no, term.parts[2])]
    else:
        is_value = term.text == "||" and test.kind in ("name", "member", "index", "call")
        going, stopped = (yes, no) if term.text == "&&" else (no, yes)
        arms = [
            (going, term.parts[1]),
            (stopped, test if is_value and test.kind != "call" else term._replace(kind="other", parts=())),
        ]
    result = state.choose([(path, evaluate(run, path, arm)) for paths, arm in arms for path in paths])
    return result if term.kind == "conditional" else Value(taints=result.taints, label=result.label)
