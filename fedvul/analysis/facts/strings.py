"""A string in C has a length, which copies, formats and stores of a zero change."""

import re
from collections.abc import Iterator
from math import inf
from typing import NamedTuple

from fedvul.analysis.facts.amounts import LOOSE, NOUGHT, ONE, Amount, constant, plus, quotient, symbol
from fedvul.analysis.facts.arguments import Argument, Arguments
from fedvul.analysis.facts.state import State
from fedvul.analysis.facts.values import LOW, Value, marked, united

_CONVERSION = re.compile(
    r"%(?P<width>[-+ #0-9*']*+)(?P<precision>\.[0-9*]*+)?[hlLjztq]*+(?P<type>\[[^]]{0,200}]|.)", re.DOTALL
)
_MAX_DIGITS = 9
_MAX_NAME = 200


def length_of(state: State, string: Value) -> Amount | None:
    """Returns the length of a string, as a symbol if it is only known to be the same as before."""
    if string.text is not None and not string.taints:
        return Amount(len(string.text))
    block = state.block(string)
    if not string.identity:
        return None
    elements = constant(quotient(block.size, string.unit or ONE))
    longest = inf if elements is None else elements - 1
    if string.offset != NOUGHT:
        return symbol(f"length {string.identity} {string.offset}"[:_MAX_NAME], 0, longest, LOOSE)
    return block.length or symbol(f"length {string.identity}", 0, longest)


def measured(state: State, string: Value) -> Value:
    """Returns the length as a number, with the input that decides it."""
    length = length_of(state, string)
    if constant(length) is not None:
        return Value(length, "constant", nonzero=length != NOUGHT, type="size_t")
    return Value(length, taints=marked(state.taints(string), [LOW], ["length"]), type="size_t")


class Text(NamedTuple):
    """This is what a call writes."""

    length: Value  # the least, with the input that can make it longer
    pieces: list[Argument]  # the strings in it


def formatted(state: State, call: Arguments, template: Argument) -> Text:
    if (text := template.value.text) is None:
        return Text(measured(state, template.value), [template])
    values = iter(call.after(template))
    length, pieces = Value(Amount(len(_CONVERSION.sub("", text)))), []
    for match in _CONVERSION.finditer(text):
        for _ in range(match[0].count("*")):
            next(values, None)
        own = Value(ONE)
        if match["type"] not in "%m" and (argument := next(values, None)) and match["type"] in "sS":
            pieces.append(argument)
            own = Value(NOUGHT) if match["precision"] else measured(state, argument.value)
        length = Value(plus(length.exact, own.exact), taints=united(length.taints, own.taints))
    return Text(length, pieces)


def scanned_words(call: Arguments, template: Argument) -> Iterator[tuple[Argument, int | None]]:
    """Yields each buffer that a format of scanf fills, with the most characters that it takes."""
    targets = iter(call.after(template))
    for match in _CONVERSION.finditer(template.value.text or ""):
        target = next(targets, None) if match["type"] != "%" and "*" not in match["width"] else None
        if target and match["type"][0] in "s[":
            yield target, int(match["width"][:_MAX_DIGITS]) if match["width"].isdecimal() else None


def note_store(state: State, element: Value, value: Value) -> None:
    """A zero ends the string in a block. After any other store its length is not known, and it may hold input."""
    if not (block := state.block(element)).made:
        return
    position = constant(quotient(element.offset, element.unit))
    if not value.is_zero:
        state.change(element, length=None)
    elif position == 0:
        state.change(element, length=NOUGHT, taints=())
    elif position is not None and (known := constant(block.length)) is not None:
        state.change(element, length=Amount(min(known, position)))
    elif element.offset and constant(block.length) is None and element.unit == ONE:
        length = symbol(f"length {element.identity} {element.offset.high}", 0, state.bounds.highest(element.offset))
        state.change(element, length=length)
    else:
        state.change(element, length=None)
