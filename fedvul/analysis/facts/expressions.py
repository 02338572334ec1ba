"""A term is evaluated to an abstract value, and each operation in it is checked on the way."""

import re
from ast import literal_eval
from typing import TYPE_CHECKING

from fedvul.analysis.facts import arithmetic, injection, memory, places, types
from fedvul.analysis.facts.state import State
from fedvul.analysis.facts.values import UNKNOWN, Amount, Value, either, number, united
from fedvul.analysis.form import Term

if TYPE_CHECKING:
    from fedvul.analysis.facts.run import Run

_TESTS = frozenset(("&&", "||", "==", "!=", "<", "<=", ">", ">=", "in"))
_INTEGER = re.compile(r"(0[xX][\da-fA-F]+|0[bB][01]+|\d+)[uUlL]*")
_QUOTED = re.compile(r"""\w*("{3}|'{3}|["'`])((?:\\.|(?!\1).)*+)\1""", re.DOTALL)
_ESCAPE = re.compile(r"\\(?:x[\da-fA-F]+|[0-7]{1,3}|.)", re.DOTALL)


def evaluate(run: "Run", state: State, term: Term) -> Value:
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
        case "binary" if term.text in ("&&", "||"):
            return _choice(run, state, term)
        case "binary" if term.text in _TESTS:
            yes, no = run.branch(state, term)
            state.become([*yes, *no])
            return UNKNOWN
        case "binary":
            left, right = evaluate(run, state, parts[0]), evaluate(run, state, parts[1])
            return right if term.text == "," else arithmetic.combine(run, state, term, term.text, left, right)
        case "conditional":
            return _choice(run, state, term)
        case "cast":
            return places.converted(evaluate(run, state, parts[0]), term.type)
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
    return Value(text=text, nonzero=bool(text) or run.file.language.family == "c")


def _load(run: "Run", state: State, term: Term, writes: bool = False, reads: bool = True) -> Value:
    """Evaluates `a.b`, `a[i]` or `*a`. With neither `reads` nor `writes`, only its address is taken."""
    whole = evaluate(run, state, term.parts[0])
    index = evaluate(run, state, term.parts[1]) if term.kind == "index" else number(0)
    if (reads or writes) and (term.kind != "member" or term.type == "->"):
        memory.check_pointer(run, state, term.parts[0], whole, run.quote(term), term)
        if term.kind != "member":
            memory.check_index(run, state, term, whole, index, writes)
    if writes:
        return memory.note_store(state, whole, index) if term.kind != "member" else whole
    if not reads:
        return arithmetic.moved(whole, index, 1) if term.kind != "member" else UNKNOWN
    place = places.place_of(run, state, term)
    if (value := state.values.get(place)) is None:
        taints = state.taints(whole)
        if term.kind == "member" or run.file.language.family != "c":
            name = term.text or (place.rpartition(".")[2] if place else "item")
            value = places.part_of(run, term, whole, name, taints)
        else:
            value = memory.element(run, term, whole, taints)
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
    if target.kind in ("member", "index") or (target.kind, target.text) == ("unary", "*"):
        whole = _load(run, state, target, writes=True)
        if target.kind == "member":
            injection.check_assignment(run, state, target, places.member_label(whole, target.text), value)
        else:
            memory.note_value(state, whole, value)
            if not places.place_of(run, state, target) and (place := places.place_of(run, state, target.parts[0])):
                state.forget_parts(place)
    places.bind(run, state, target, value)


def _unary(run: "Run", state: State, term: Term) -> Value:
    operator, operand = term.text, term.parts[0]
    if operator == "*":
        return _load(run, state, term)
    if operator == "&":
        if operand.kind in ("member", "index"):
            value = _load(run, state, operand, reads=False)
        else:
            value = evaluate(run, state, operand)
            value = value if _is_array(run, state, operand, value) else Value(label=value.label)
        return value if value.block else value._replace(address=places.place_of(run, state, operand), nonzero=True)
    if operator == "sizeof":
        size = _size(run, state, term)
        return Value(size, size, size, "constant", nonzero=True) if size else UNKNOWN
    if operator == "assert":
        state.become(run.branch(state, operand)[0])
        return UNKNOWN
    value = evaluate(run, state, operand)
    if operator.endswith(("++", "--")):
        changed = arithmetic.combine(run, state, term, operator[-1], value, number(1))
        _store(run, state, operand, changed)
        return value if operator.startswith("post") else changed
    if operator == "delete" and run.file.language.family == "c":
        memory.release(run, state, operand, value, "delete", term)
    return arithmetic.combine(run, state, term, "-", number(0), value) if operator == "-" else UNKNOWN


def _is_array(run: "Run", state: State, term: Term, value: Value) -> bool:
    declaration = run.frame.types.get(term.text)
    return declaration.text == "array" if declaration else state.block(value).region == "static"


def _size(run: "Run", state: State, term: Term) -> Amount | None:
    operand = term.parts[0]
    is_variable = operand.text in run.frame.types or operand.text in run.file.globals.values
    if operand.kind == "name" and is_variable:
        value = places.read(run, state, operand)
        if _is_array(run, state, operand, value):
            return state.block(value).size
        declaration = run.frame.types.get(operand.text)
        return types.size_of(declaration.type) if declaration else None
    if operand.kind == "string" and (text := _string(run, state, operand).text) is not None:
        return Amount(len(text) + 1) if operand.text.startswith('"') else None
    if (operand.kind == "index" or (operand.kind, operand.text) == ("unary", "*")) and operand.parts[0].kind == "name":
        declaration = run.frame.types.get(operand.parts[0].text)
        declared = types.size_of(types.pointee(declaration.type)) if declaration else None
        return declared or places.read(run, state, operand.parts[0]).unit
    return types.size_of(term.type)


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
    values = [evaluate(run, path, arm) for paths, arm in arms for path in paths]
    state.become([path for path in (*yes, *no) if not path.ended])
    result = values[0] if values else UNKNOWN
    for value in values[1:]:
        result = either(result, value)
    return result if term.kind == "conditional" else Value(taints=result.taints, label=result.label)
