"""The streams of C++ put input into variables with `>>` and `getline`, and build a text with `<<`."""

import re
from typing import TYPE_CHECKING

from fedvul.analysis.facts import containers, copies, places, types
from fedvul.analysis.facts.arguments import Argument, Arguments
from fedvul.analysis.facts.flaws import Operation
from fedvul.analysis.facts.state import State
from fedvul.analysis.facts.values import UNKNOWN, Value, marked
from fedvul.analysis.form import Term

if TYPE_CHECKING:
    from fedvul.analysis.facts.run import Run

_FILE = re.compile(r"(std :: )?w?ifstream")
_BUILDER = re.compile(r"(std :: )?w?o?stringstream")
_WIDTHS = ("setw", "width")


def shift(run: "Run", state: State, term: Term, operand: Value) -> Value | None:
    """Evaluates `a >> b` or `a << b`, given the value of `b`. Returns None if `a` is no such stream."""
    stream, target = term.parts
    while (stream.kind, stream.text) == ("binary", term.text):
        stream = stream.parts[0]
    if term.text == ">>" and _is_input(run, stream):
        _extract(Operation(run, state, term, ">>"), stream, Argument(target, operand))
    elif term.text == "<<" and _is_declared(run, stream, _BUILDER):
        built = containers.concatenated(state, run.evaluate(state, stream), operand)
        places.bind(run, state, stream, built)
    else:
        return None
    return UNKNOWN


def read_line(run: "Run", state: State, call: Arguments) -> bool:
    """Says whether a call is the `getline` of C++ on input, and if so fills its string."""
    if call.term.parts[0].text != "getline" or len(call.all) < 2 or not _is_input(run, call.all[0].term):
        return False
    _receive(run, state, call.all[0].term, call.all[1].term)
    return True


def _is_input(run: "Run", stream: Term) -> bool:
    is_standard = stream.kind == "name" and stream.text in ("cin", "wcin") and stream.text not in run.frame.types
    return is_standard or _is_declared(run, stream, _FILE)


def _is_declared(run: "Run", stream: Term, type_: re.Pattern[str]) -> bool:
    declaration = run.frame.types.get(stream.text) if stream.kind == "name" else None
    return bool(declaration and type_.fullmatch(types.bare(declaration.type)))


def _extract(operation: Operation, stream: Term, target: Argument) -> None:
    run, state, (term, value) = operation.run, operation.state, target
    if state.block(value).size:
        if not any(width in run.frame.flow.outline.tokens for width in _WIDTHS):
            copies.report_unlimited(operation, target)
        taint = places.input_taint(run, stream, run.fresh(term), stream.text)._replace(variable=run.quote(term))
        state.change(value, taints=marked([taint], traits=["local"]), length=None)
    elif types.is_number(value.type) or containers.is_string(value):
        _receive(run, state, stream, term, *(["character"] if "char" in value.type else []))
    else:
        places.bind(run, state, term, UNKNOWN)


def _receive(run: "Run", state: State, stream: Term, target: Term, *traits: str) -> None:
    taint = places.input_taint(run, stream, run.fresh(target), stream.text)
    places.bind(run, state, target, Value(taints=marked([taint], traits=["local", *traits])))
