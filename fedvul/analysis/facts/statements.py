"""Statements are run in order on a few states at a time. A loop runs once as it starts, and once for any later turn."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from fedvul.analysis.facts import places
from fedvul.analysis.facts.state import State, merged
from fedvul.analysis.facts.values import EVERY_CHECK, UNKNOWN, Value, constant
from fedvul.analysis.form import Term

if TYPE_CHECKING:
    from fedvul.analysis.facts.run import Run

#: Past these limits the rest of a function is run on one path, and statements that are nested deeper are left out.
MAX_WORK = 20_000
MAX_NESTING = 40
_MAX_REPEATED_LOOPS = 2


@dataclass
class _Exits:
    """These states wait for the end of a loop, a switch or a `try`."""

    broken: list[State] = field(default_factory=list)
    continued: list[State] = field(default_factory=list)
    thrown: list[State] = field(default_factory=list)
    switched: list[State] = field(default_factory=list)  # They enter each case.


class Walker:
    def __init__(self, run: "Run") -> None:
        self._run, self._flow = run, run.frame.flow
        self._statements, self._terms = self._flow.statements, self._flow.terms
        self._exits = _Exits()
        self._jumps: defaultdict[str, list[State]] = defaultdict(list)
        self._loops = self._depth = 0

    def function(self, state: State, arguments: Sequence[Value] | None) -> None:
        self._parameters(state, 0, arguments)
        self._run.frame.returned += [(end, UNKNOWN) for end in self._block(self._statements[0].body, [state])]

    def _parameters(self, state: State, head: int, arguments: Sequence[Value] | None) -> None:
        declared = self._terms[head]
        if declared and declared[0].parts and declared[0].parts[0].text in ("self", "cls"):
            declared = declared[1:]
        for number, term in enumerate(declared):
            if term.kind == "declare":
                given = None if arguments is None else arguments[number] if number < len(arguments) else UNKNOWN
                places.bind_parameter(self._run, state, term, given, head)

    def _block(self, indices: list[int], states: list[State]) -> list[State]:
        if self._depth + 5 * len(self._run.frames) > MAX_NESTING:
            return [State()] if states else []  # Nothing is known after code that is left out.
        self._depth += 1
        for index in indices:
            if states or self._jumps or self._exits.switched or self._statements[index].kind == "label":
                if self._run.work > MAX_WORK and len(states) > 1:
                    states[0].become(states)
                    del states[1:]
                self._run.work += 1
                self._run.paths = len(states)
                states = [state for state in self._statement(index, states) if not state.ended]
        self._depth -= 1
        return states

    def _statement(self, index: int, states: list[State]) -> list[State]:
        statement, exits = self._statements[index], self._exits
        match statement.kind:
            case "if":
                return self._if(index, states)
            case "while" | "for" | "foreach" | "do":
                return self._loop(index, states)
            case "switch":
                return self._switch(index, states)
            case "case" | "default":
                entering = merged([*states, *(state.copy() for state in exits.switched)])
                if not statement.body:
                    return entering
                exits.broken += self._block(statement.body, entering)
            case "try":
                return self._try(index, states)
            case "closure":
                self._closure(index, states)
                return states
            case "label":
                return self._label(index, states)
            case "goto":
                self._jumps["".join(self._flow.outline.texts(statement.positions[1:2]))] += states
            case "break":
                exits.broken += states
            case "continue":
                exits.continued += states
            case "return":
                ends = [(state, self._evaluate(index, state)) for state in states]
                self._run.frame.returned += [end for end in ends if not end[0].ended]
            case kind:
                for state in states:
                    self._evaluate(index, state)
                if kind != "throw":
                    return states
                self._run.may_stop = True
                exits.thrown += states
        return []

    def _evaluate(self, index: int, state: State) -> Value:
        value = UNKNOWN
        for term in self._terms[index]:
            value = self._run.evaluate(state, term)
        if self._flow.effects[index].parse == "tokens":  # It may do anything to the variables that it names.
            for token in self._flow.outline.texts(self._statements[index].positions):
                if token in self._run.frame.types:
                    state.store(f"{self._run.frame.prefix}{token}", UNKNOWN)
        return value

    def _test(self, index: int, states: list[State]) -> tuple[list[State], list[State]]:
        """Returns the states in which a statement's test holds, and those in which it fails."""
        if not self._terms[index]:
            return states, []
        *before, test = self._terms[index]
        holding, failing = [], []
        self._run.paths = len(states)
        for state in states:
            for term in before:
                self._run.evaluate(state, term)
            yes, no = self._run.branch(state, test)
            holding += yes
            failing += no
        return merged(holding), merged(failing)

    def _if(self, index: int, states: list[State]) -> list[State]:
        ends, rest = [], [index]
        while len(rest) == 1 and self._statements[rest[0]].kind == "if":
            holding, states = self._test(rest[0], states)
            ends += self._block(self._statements[rest[0]].body, holding)
            rest = self._statements[rest[0]].tail
        return merged([*ends, *self._block(rest, states)])

    def _loop(self, index: int, states: list[State]) -> list[State]:
        outer = self._exits
        self._exits = _Exits(thrown=outer.thrown)
        self._loops += 1
        ends: list[State] = []
        is_foreach = self._statements[index].kind == "foreach"
        if self._loops <= _MAX_REPEATED_LOOPS and self._run.work < MAX_WORK and not is_foreach:
            starts = {place: value for state in states[:1] for place, value in state.values.items()}
            states, ends = self._turn(index, states)
        else:
            starts = {}
        for state in states:
            places.generalise(self._run, state, list(self._changes(index)), starts)
        last, later_ends = self._turn(index, states)
        ends += later_ends or ([] if self._exits.broken else last)
        broken, self._exits = self._exits.broken, outer
        self._loops -= 1
        return merged([*ends, *broken])

    def _turn(self, index: int, states: list[State]) -> tuple[list[State], list[State]]:
        """Runs one turn, and returns the states that go on to another and those that leave by the loop's test."""
        statement, leaving = self._statements[index], list[State]()
        if statement.kind == "foreach":  # It is taken to run, so that a check of each element counts.
            for state in states:
                self._evaluate(index, state)
        elif statement.kind != "do":
            states, leaving = self._test(index, states)
        states = merged([*self._block(statement.body, states), *self._exits.continued])
        self._exits.continued = []
        if statement.kind == "foreach":
            return [], states
        test = statement.tail[-1] if statement.kind == "do" and statement.tail else index
        states = self._block([item for item in statement.tail if item != test], states)
        again, done = self._test(test, [state.copy() for state in states])
        return (again if statement.kind == "do" else states if again else []), [*leaving, *done]

    def _changes(self, index: int) -> Iterator[Term]:
        """Yields the assignments and the calls within a statement."""
        waiting = [index]
        while waiting:
            current = waiting.pop()
            waiting += [*self._statements[current].body, *self._statements[current].tail]
            yield from (part for term in self._terms[current] for part in term.walk() if places.is_change(part))

    def _switch(self, index: int, states: list[State]) -> list[State]:
        statement, outer = self._statements[index], self._exits
        cases = [item for item in statement.body if self._statements[item].kind in ("case", "default")]
        for state in states:
            value = self._evaluate(index, state)
            state.check(state.taints(value), EVERY_CHECK)
            for term in self._terms[index]:  # Each case knows more of the value than is worked out here.
                if (place := places.place_of(self._run, state, term)) and constant(value.exact) is None:
                    state.store(place, Value(taints=state.values.get(place, value).taints))
        self._exits = _Exits(continued=outer.continued, thrown=outer.thrown, switched=states)
        ends = [*self._block(statement.body, []), *self._exits.broken]
        self._exits = outer
        has_default = any(self._statements[item].kind == "default" for item in cases)
        return merged([*ends, *([] if has_default else states)])

    def _try(self, index: int, states: list[State]) -> list[State]:
        statement, outer_thrown = self._statements[index], self._exits.thrown
        caught = [state.copy() for state in states]
        self._exits.thrown = thrown = []
        ends = self._block(statement.body, states)
        self._exits.thrown = outer_thrown
        for catch in statement.tail:
            entering = merged(state.copy() for state in (*caught, *thrown))
            for state in entering:
                for term in self._terms[catch]:
                    places.bind(self._run, state, term.parts[0] if term.parts else term, UNKNOWN)
            ends += self._block(self._statements[catch].body, entering)
        return merged(ends)

    def _closure(self, index: int, states: list[State]) -> None:
        """A closure sees the values around it. What it changes is not seen outside, as it may run later or never."""
        frame, outer = self._run.frame, self._exits
        returned, frame.returned, self._exits = frame.returned, [], _Exits()
        entering = merged(state.copy() for state in states)
        for state in entering:
            self._parameters(state, index, None)
        self._block(self._statements[index].body, entering)
        frame.returned, self._exits = returned, outer

    def _label(self, index: int, states: list[State]) -> list[State]:
        name = self._flow.token(index, 0)
        states = merged([*states, *self._jumps.pop(name, [])])
        later = range(index + 1, len(self._statements))
        texts = (self._flow.outline.texts(self._statements[item].positions[:2]) for item in later)
        if ["goto", name] in texts:  # A jump back makes a loop.
            changes = [part for item in later for term in self._terms[item] for part in term.walk()]
            states = states or [State()]
            for state in states:
                places.generalise(self._run, state, list(filter(places.is_change, changes)), {})
        return states
