"""A library call that moves data is checked at both of its ends, and then its target holds what it moved."""

from math import inf
from typing import TYPE_CHECKING

from fedvul.analysis.facts import declarations, lengths, overruns, strings
from fedvul.analysis.facts.access import STRING, Access
from fedvul.analysis.facts.amounts import NOUGHT, ONE, Amount, constant, plus, symbol
from fedvul.analysis.facts.arguments import Argument, Arguments
from fedvul.analysis.facts.flaws import Cause, Flaw, Operation, variable_in
from fedvul.analysis.facts.library import Entry
from fedvul.analysis.facts.state import State
from fedvul.analysis.facts.values import HIGH, LOW, UNKNOWN, ZERO, Taint, Value, marked, number, united

if TYPE_CHECKING:
    from fedvul.analysis.facts.run import Run


class Copy:
    def __init__(self, run: "Run", state: State, entry: Entry, call: Arguments) -> None:
        self._run, self._state, self._entry, self._call = run, state, entry, call
        self._operation = Operation(run, state, call.term, call.name)
        self._source, self._count = call.first(entry.source), call.product(entry.count)
        self._template = call.first(entry.format)
        self._unit = Amount(int("".join(entry.unit) or 1))
        self._appends = "append" in entry.copies
        self._text: strings.Text | None = None
        if self._template:
            self._text = strings.formatted(state, call, self._template)
        elif self._source and (self._appends or "string" in entry.copies):
            self._text = strings.Text(strings.measured(state, self._source.value), [self._source])

    def make(self, received: tuple[Taint, ...]) -> None:
        """`received` is the input that the call itself brings in."""
        accesses, target = [], self._call.first(self._entry.to)
        if source := self._source:
            nothing = Argument(source.term, number(0))
            count = nothing if self._text else self._count or nothing
            accesses.append(Access(self._operation, source, count, False, self._unit))
        if target and (extent := self._extent(target)):
            write = Access(self._operation, target, extent, True, self._unit)
            accesses.insert(0 if write.block.size else 1, write)  # If one count is at fault twice, the first is named.
            if source:
                lengths.check(write, source)
        elif target and received:
            report_unlimited(self._operation, target)
        for access in accesses:
            overruns.check(access)
        if target:
            self._fill(target, received)

    def _extent(self, target: Argument) -> Argument | None:
        """Returns how many elements are written. A call that appends writes a zero after its count."""
        count, text = self._count, self._text
        if not text or (count and not self._appends):
            return count
        used = self._state.block(target.value).length if self._appends else NOUGHT
        if count and self._state.bounds.highest(plus(text.length.exact, count.value.exact, -1)) > 0:
            known = Amount(constant(used) or 0)
            return Argument(count.term, count.value._replace(exact=plus(plus(count.value.exact, known), ONE)))
        if used is None or (used.terms and used.high == inf):
            used = NOUGHT
        length = Value(plus(plus(used, text.length.exact), ONE), taints=text.length.taints, label=STRING)
        return Argument(text.pieces[0].term if text.pieces else target.term, length)

    def _fill(self, target: Argument, received: tuple[Taint, ...]) -> None:
        state, pointer, name = self._state, target.value, variable_in(self._run, target.term)
        pieces = self._text.pieces if self._text else [self._source] if self._source else []
        content = received or united(*(state.taints(piece.value) for piece in pieces))
        if content:
            step = self._run.step(self._call.term, f"`{self._call.name}` puts it in `{name}`.")
            is_built = self._appends or bool(self._template and (self._template.value.text or "%s") != "%s")
            content = marked(content, traits=["built"] if is_built else [])
            content = tuple(taint._replace(variable=taint.variable or name).with_step(step) for taint in content)
        if place := pointer.address:
            numbers = tuple(self._as_number(taint, name) for taint in content)
            value = state.values.get(place, UNKNOWN).forgotten()._replace(taints=numbers)
            state.store(
                place, declarations.typed(value, value.type, self._run.fresh(target.term)) if numbers else value
            )
        elif pointer.identity:
            kept = state.block(pointer).taints if self._appends or pointer.offset != NOUGHT else ()
            state.forget_parts(pointer.identity)
            state.change(pointer, taints=united(content, kept), length=self._length(pointer))

    def _length(self, target: Value) -> Amount | None:
        """Returns the length of the string that is left in the target."""
        count, copies = constant(self._count.value.exact) if self._count else None, self._entry.copies
        if target.offset != NOUGHT:
            return None
        if "fill" in copies:
            filler = constant(self._call.all[1].value.exact) if len(self._call.all) > 1 else None
            return NOUGHT if filler == 0 else Amount(count) if filler and count else None
        if self._count:
            return symbol(self._run.fresh(self._call.term), 0, count - 1) if count and not self._appends else None
        used = self._state.block(target).length if self._appends else NOUGHT
        return plus(used, self._text.length.exact) if self._text and not self._template else None

    def _as_number(self, taint: Taint, name: str) -> Taint:
        """What is copied into a variable is a number or a struct of its own, with no checks yet."""
        is_raw = taint.source == "parameter" and self._source and self._source.value.unit == ONE
        source = "bytes" if is_raw else "field" if taint.source == "parameter" else taint.source
        id_ = f"{taint.id}.{self._run.fresh(self._call.term)}"
        return Taint(id_, source, name, taint.steps, taint.checks - {HIGH, LOW, ZERO}, taint.traits)


def check_scan(operation: Operation, call: Arguments, template: Argument, source: Argument | None) -> None:
    """A `%s` with no width takes a word of any length."""
    for target, width in strings.scanned_words(call, template):
        unit = target.value.unit or ONE
        if width is not None:
            overruns.check(Access(operation, target, Argument(target.term, number(width + 1)), True, unit))
        elif source:
            length = strings.measured(operation.state, source.value)
            if length.taints:
                whole = Value(plus(length.exact, ONE), taints=length.taints, label=STRING)
                overruns.check(Access(operation, target, Argument(source.term, whole), True, unit))
        elif operation.state.block(target.value).size:
            report_unlimited(operation, target)


def report_unlimited(operation: Operation, target: Argument) -> None:
    block, name = operation.state.block(target.value), variable_in(operation.run, target.term)
    reason = f"`{operation.name}` reads input of any length into {block.described(name)}."
    flaw = Flaw("copy", 242 if operation.name == "gets" else 120, name, reason)
    operation.report(flaw, Cause("input", [block.made], ["no limit"]))
