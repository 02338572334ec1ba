"""Statements are run in order on a few states at a time. A loop runs once as it starts, and once for any later turn."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from fedvul.analysis.facts import declarations, injection, places, unknown
from fedvul.analysis.facts.amounts import constant
from fedvul.analysis.facts.arguments import Argument
from fedvul.analysis.facts.loops import Loop
from fedvul.analysis.facts.objects import parameters, parts
from fedvul.analysis.facts.scopes import Scopes
from fedvul.analysis.facts.state import State, merged
from fedvul.analysis.facts.values import EVERY_CHECK, UNKNOWN, Value

if TYPE_CHECKING:
    from fedvul.analysis.facts.run import Run

#: Statements that are nested deeper than this are left out.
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
        self._loops = self._depth = self._closures = 0
        self._scopes = Scopes(run.frame)
        self._seen_loops: dict[int, Loop] = {}

    def function(self, state: State, arguments: Sequence[Value] | None) -> None:
        self._parameters(state, 0, arguments)
        self._run.frame.returned += [(end, UNKNOWN) for end in self._block(self._statements[0].body, [state])]

    def _parameters(self, state: State, head: int, arguments: Sequence[Value] | None) -> None:
        declared = self._terms[head]
        has_receiver = declared and declared[0].parts and declared[0].parts[0].text in ("self", "cls")
        if has_receiver and not self._run.file.has_pointers:
            declared = declared[1:]
        for number, term in enumerate(declared):
            if term.kind == "declare":
                given = None if arguments is None else arguments[number] if number < len(arguments) else UNKNOWN
                bind = places.bind_parameter if self._run.file.has_pointers else parameters.bind
                bind(self._run, state, term, given, head)
        if arguments is None and self._run.file.has_pointers:
            declarations.pair_with_lengths(self._run, state, declared)

    def _block(self, indices: list[int], states: list[State]) -> list[State]:
        if self._depth + 5 * len(self._run.frames) > MAX_NESTING:
            self._run.is_cut |= bool(states and indices) and len(self._run.frames) == 1
            return [State()] if states else []  # Nothing is known after code that is left out.
        self._depth += 1
        for index in indices:
            if states or self._jumps or self._exits.switched or self._statements[index].kind == "label":
                self._run.spend(len(states))
                if self._run.file.has_pointers:
                    self._scopes.enter(index)
                for state in states if self._run.frame.prefix else ():
                    state.trim()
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
                self.closure(index, merged(state.copy() for state in states), None)
                return states
            case "label":
                return self._label(index, states)
            case "goto":
                self._jumps[self._target(index)] += states
            case "break":
                exits.broken += states
            case "continue":
                exits.continued += states
            case "return":
                ends = [(state, self._evaluate(index, state)) for state in states]
                for state, value in ends if self._terms[index] and not self._closures else ():
                    injection.check_return(self._run, state, Argument(self._terms[index][-1], value))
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
            if term.kind == "name" and self._statements[index].kind == "simple" and self._run.file.has_pointers:
                unknown.forget_shared(self._run, state, with_locals=True)  # It is a macro.
        if self._flow.parses[index] == "tokens":
            self._forget_named(index, state)
        return value

    def _forget_named(self, index: int, state: State) -> None:
        """A statement that is not understood may do anything to the variables that it names."""
        frame = self._run.frame
        for token in self._flow.outline.texts(self._statements[index].positions):
            if token in frame.types and frame.types[token].text != "array":
                place = frame.aliases.get(token) or f"{frame.prefix}{token}"
                state.store(place, state.values.get(place, UNKNOWN).forgotten())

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
        ends, rest, frame = [], [index], self._run.frame
        open_tests = frame.open_tests
        while len(rest) == 1 and self._statements[rest[0]].kind == "if":
            holding, states = self._test(rest[0], states)
            frame.open_tests += bool(holding and states)
            ends += self._branch(self._statements[rest[0]].body, holding)
            rest = self._statements[rest[0]].tail
        ends += self._branch(rest, states)
        frame.open_tests = open_tests
        return merged(ends)

    def _branch(self, indices: list[int], states: list[State]) -> list[State]:
        ends = self._block(indices, states)
        if ends and self._run.file.has_pointers:
            unknown.end_branch(self._run, ends, indices)
        return ends

    def _loop(self, index: int, states: list[State]) -> list[State]:
        outer, frame = self._exits, self._run.frame
        self._exits = _Exits(thrown=outer.thrown)
        self._loops += 1
        ends: list[State] = []
        is_foreach = self._statements[index].kind == "foreach"
        starts: dict[str, Value] = {}
        if self._loops <= _MAX_REPEATED_LOOPS and not is_foreach:
            starts = states[0].values.copy() if len(states) == 1 else {}
            frame.first_turns.append(frame.open_tests)
            states, ends = self._turn(index, states)
            frame.first_turns.pop()
        for state in states:
            self._loop_of(index, [index]).generalise(self._run, state, starts)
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
                if self._run.file.has_pointers and self._flow.token(index, 0) != "for":  # It is a macro.
                    self._forget_named(index, state)
                self._evaluate(index, state)
        elif statement.kind != "do":
            states, leaving = self._test(index, states)
        states = merged([*self._block(statement.body, states), *self._exits.continued])
        self._exits.continued = []
        if statement.kind == "foreach":
            return [], states
        test = statement.tail[-1] if statement.kind == "do" and statement.tail else index
        states = self._block([item for item in statement.tail if item != test], states)
        if self._run.file.has_pointers:
            self._scopes.enter(test)
        self._run.frame.open_tests += bool(leaving)  # The loop may have ended before this turn.
        again, done = self._test(test, [state.copy() for state in states])
        self._run.frame.open_tests -= bool(leaving)
        return (again if statement.kind == "do" else states if again else []), [*leaving, *done]

    def _loop_of(self, index: int, statements: Sequence[int]) -> Loop:
        if index not in self._seen_loops:
            self._seen_loops[index] = Loop.of(self._run, statements)
        return self._seen_loops[index]

    def _switch(self, index: int, states: list[State]) -> list[State]:
        statement, outer = self._statements[index], self._exits
        cases = [item for item in statement.body if self._statements[item].kind in ("case", "default")]
        for state in states:
            value = self._evaluate(index, state)
            state.check(state.taints(value), EVERY_CHECK)
            state.bounds = state.bounds.blurred(value.exact)
            for term in self._terms[index]:  # Each case knows more of the value than is worked out here.
                if (place := places.place_of(self._run, state, term)) and constant(value.exact) is None:
                    state.store(place, value.forgotten()._replace(taints=state.values.get(place, value).taints))
        self._exits = _Exits(continued=outer.continued, thrown=outer.thrown, switched=states)
        self._run.frame.open_tests += 1
        ends = [*self._block(statement.body, []), *self._exits.broken]
        self._run.frame.open_tests -= 1
        self._exits = outer
        has_default = any(self._statements[item].kind == "default" for item in cases)
        return merged([*ends, *([] if has_default else states)])

    def _try(self, index: int, states: list[State]) -> list[State]:
        statement, outer_thrown = self._statements[index], self._exits.thrown
        caught = [state.copy() for state in states]
        self._exits.thrown = thrown = list[State]()
        ends = self._block(statement.body, states)
        self._exits.thrown = outer_thrown
        for catch in statement.tail:
            entering = merged(state.copy() for state in (*caught, *thrown))
            for state in entering:
                for term in self._terms[catch]:
                    bind = places.bind if self._run.file.has_pointers else parts.bind
                    bind(self._run, state, term.parts[0] if term.parts else term, UNKNOWN)
            ends += self._block(self._statements[catch].body, entering)
        return merged(ends)

    def closure(self, index: int, states: list[State], arguments: Sequence[Value] | None) -> list[tuple[State, Value]]:
        """Runs a closure, which sees the values around it, and returns its ends with their results."""
        frame, outer = self._run.frame, self._exits
        returned, frame.returned, self._exits = frame.returned, [], _Exits()
        for state in states:
            self._parameters(state, index, arguments)
        self._closures += 1
        ends = [(end, UNKNOWN) for end in self._block(self._statements[index].body, states)] + frame.returned
        self._closures -= 1
        frame.returned, self._exits = returned, outer
        return ends

    def _label(self, index: int, states: list[State]) -> list[State]:
        name = self._flow.token(index, 0)
        states = merged([*states, *self._jumps.pop(name, [])])
        if (last := self._last_gotos.get(name, 0)) > index:  # A jump back makes a loop.
            states = states or [State()]
            later = [item for item in range(index + 1, last + 1) if self._statements[item].parent <= index]
            self._run.spend((last - index) // 8)
            for state in states:
                loop = self._loop_of(index, later)
                loop.leaves_early = loop.is_counted = True
                loop.generalise(self._run, state, {})
        return states

    @cached_property
    def _last_gotos(self) -> dict[str, int]:
        return {self._target(index): index for index, item in enumerate(self._statements) if item.kind == "goto"}

    def _target(self, goto: int) -> str:
        return "".join(self._flow.outline.texts(self._statements[goto].positions[1:2]))
