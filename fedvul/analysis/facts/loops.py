"""A state is made to hold in any turn of a loop, by forgetting what the loop changes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import inf
from typing import TYPE_CHECKING

from fedvul.analysis.facts import places
from fedvul.analysis.facts.amounts import COUNTER, LOOSE, NOUGHT, plus, symbol, times
from fedvul.analysis.facts.state import State
from fedvul.analysis.facts.values import UNKNOWN, Value
from fedvul.analysis.form import Term

if TYPE_CHECKING:
    from fedvul.analysis.facts.run import Run

_ORDERS = frozenset(("<", "<=", ">", ">="))


@dataclass
class Loop:
    """This is what can be seen of a loop without running it."""

    changes: list[Term] = field(default_factory=list)  # its assignments, steps and addresses
    leaves_early: bool = False  # It may end before its counter does.
    is_counted: bool = False  # It orders numbers or counts down, so more than its data can end it.
    compared: set[str] = field(default_factory=set)  # the variables that it tests for equality
    sets_flags: bool = False

    @classmethod
    def of(cls, run: "Run", statements: Sequence[int]) -> "Loop":
        loop, waiting, flow = cls(), list(statements), run.frame.flow
        loop.leaves_early = any(term.text in ("&&", "||") for index in waiting[:1] for term in flow.terms[index])
        while waiting:
            statement = flow.statements[index := waiting.pop()]
            run.spend()
            waiting += [*statement.body, *statement.tail]
            loop.leaves_early |= statement.kind in ("break", "return", "goto")
            for term in flow.terms[index]:
                for part in term.walk():
                    loop._note(part)
        return loop

    def _note(self, term: Term) -> None:
        if term.kind == "assign" or (term.kind == "unary" and term.text.endswith(("++", "--", "&"))):
            self.changes.append(term)
            self.is_counted |= term.text.endswith(("--", "-="))
            self.sets_flags |= term.text == "=" and term.parts[1].kind in ("number", "constant")
        elif term.kind == "binary" and term.text in _ORDERS:
            self.is_counted = True
        elif term.kind == "binary" and term.text in ("==", "!="):
            self.compared |= {part.text for side in term.parts for part in (side, *side.parts) if side.text != "*"}

    def generalise(self, run: "Run", state: State, starts: Mapping[str, Value]) -> None:
        """`starts` holds the values from before the first turn."""
        changes: dict[str, list[Term]] = {}
        for change in self.changes:
            if place := places.place_of(run, state, change.parts[0]):
                changes.setdefault(place, []).append(change)
        run.spend(len(self.changes) // 8)
        for place, own in changes.items():
            now, strides = state.values.get(place, UNKNOWN), set(map(_stride, own))
            if strides in ({1}, {-1}) and run.file.has_pointers:
                value = self._counter(run, state, own, starts.get(place, now))._replace(taints=now.taints)
            else:
                value = now.forgotten()._replace(taints=now.taints, label=now.label)
            state.store(place, value)
        for identity, block in state.blocks.items():
            if block.released and self.sets_flags:
                state.blocks[identity] = block._replace(released=None)

    def _counter(self, run: "Run", state: State, steps: list[Term], start: Value) -> Value:
        """A variable that only moves one way keeps the bound where it started."""
        step, sign = steps[0], _stride(steps[0])
        is_exact = len(steps) == 1 and (step.kind == "unary" or step.parts[1].text == "1")
        first = start.offset if start.is_pointer else start.exact
        if start.is_pointer and not start.identity:
            return start.forgotten()
        ends = (first.low, inf) if first and sign > 0 else (-inf, first.high) if first else (-inf, inf)
        exact = symbol(run.fresh(step), *ends, COUNTER if is_exact else LOOSE)
        if start.is_pointer and first == NOUGHT:
            exact = times(exact, start.unit) or exact
        elif first and first.terms and (behind := plus(first, exact, -1)):
            state.bounds = state.bounds.at_most_zero(behind if sign > 0 else -behind)
        is_endless = sign > 0 and not self.is_counted and step.parts[0].text not in self.compared
        origin = "endless" if is_endless else "" if self.leaves_early else "loop"
        block = start.identity if start.is_pointer else ""
        return Value(exact, origin, block=block, unit=start.unit, type=start.type, nonzero=bool(block))


def _stride(change: Term) -> int:
    """Returns 1 or -1 for a constant step up or down, and 0 for any other change."""
    if change.kind == "unary":
        return {"+": 1, "-": -1}.get(change.text[-1], 0)
    return {"+=": 1, "-=": -1}.get(change.text, 0) if change.parts[1].kind == "number" else 0
