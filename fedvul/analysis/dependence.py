"""Following dependences backward and forward, within functions and across the calls between those of one file."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

from fedvul.analysis.bitsets import MAX_SOURCES, reversed_edges
from fedvul.analysis.c.effects import Call
from fedvul.analysis.flow import Flow
from fedvul.analysis.variables import Use

#: The most places that one walk visits. The nearest come first.
MAX_PLACES = 256
#: The most calls that one path of a walk crosses.
MAX_CALLS = 4


class Place(NamedTuple):
    function: Flow
    statement: int
    part: range | None = None  # where only some of its tokens matter: a parameter, an argument or a call
    calls: int = 0  # crossed on the way here
    outward: bool = True  # false once inside a callee, whose other callers are beside the point

    def uses(self) -> list[int]:
        uses = self.function.uses
        return [index for index in self.function.uses_of[self.statement] if self.holds(uses[index].access.position)]

    def holds(self, position: int) -> bool:
        return self.part is None or position in self.part


def place_of(function: Flow, use: Use, calls: int = 0, outward: bool = True) -> Place:
    """The statement of a use or, in the head, that one parameter."""
    position = use.access.position
    return Place(function, use.statement, None if use.statement else range(position, position + 1), calls, outward)


_Step = Callable[[Place], Iterable[Place]]


class Dependences:
    """Calls are matched by the last part of a name, so overloads are not told apart."""

    def __init__(self, functions: Sequence[Flow]) -> None:
        self._named: defaultdict[str, list[Flow]] = defaultdict(list)
        self._callers: defaultdict[Flow, list[tuple[Flow, int, Call]]] = defaultdict(list)
        for function in functions:
            self._named[function.name.rpartition("::")[2]].append(function)
        for function in functions:
            for statement in range(len(function.statements)):
                for callee, call in self._callees(function, statement):
                    self._callers[callee].append((function, statement, call))
        self._readers = cache(lambda function: reversed_edges(function.last_writes))
        self._outputs = cache(_outputs)
        self._next: dict[tuple[_Step, Place], list[Place]] = {}

    def sources(self, start: Place, control: bool = False) -> list[Place]:
        """The places that `start` depends on for its data and, with `control`, for whether it runs."""
        return self._walk(start, self._causes if control else self._writers)

    def sinks(self, start: Place) -> list[Place]:
        """The places that the data written at `start` reaches."""
        return self._walk(start, self._consumers)

    def _walk(self, start: Place, step: _Step) -> list[Place]:
        found, waiting = {start: None}, deque([start])
        while waiting and len(found) < MAX_PLACES:
            if (key := (step, waiting.popleft())) not in self._next:
                self._next[key] = [place for place in dict.fromkeys(step(key[1])) if place.calls <= MAX_CALLS]
            for place in self._next[key]:
                if place not in found and len(found) < MAX_PLACES:
                    found[place] = None
                    waiting.append(place)
        return list(found)

    def _causes(self, place: Place) -> Iterator[Place]:
        yield from self._writers(place)
        for branch in place.function.controllers[place.statement]:
            yield place._replace(statement=branch, part=None)

    def _writers(self, place: Place) -> Iterator[Place]:
        function, statement, _, calls, outward = place
        for write in {write: None for read in place.uses() for write in function.last_writes[read]}:
            yield place_of(function, function.uses[write], calls, outward)
        for callee, call in self._callees(function, statement):
            if place.holds(call.position):
                yield from (Place(callee, output, None, calls + 1, outward=False) for output in self._outputs(callee))
        if outward and not statement:
            numbers = [number for number, use in enumerate(_parameters(function)) if place.holds(use.access.position)]
            for caller, site, call in self._callers[function][:MAX_SOURCES]:
                arguments = (call.arguments[number] for number in numbers if number < len(call.arguments))
                yield from (Place(caller, site, argument, calls + 1) for argument in arguments)

    def _consumers(self, place: Place) -> Iterator[Place]:
        function, statement, _, calls, outward = place
        for index in {read: None for write in place.uses() for read in self._readers(function)[write]}:
            read = function.uses[index]
            yield place_of(function, read, calls, outward)
            for callee, call in self._callees(function, read.statement):
                for argument, parameter in zip(call.arguments, _parameters(callee), strict=False):
                    if read.access.position in argument:
                        yield place_of(callee, parameter, calls + 1, outward=False)
        if outward and self._callers[function] and statement in self._outputs(function):
            yield from (
                Place(caller, site, None, calls + 1) for caller, site, _ in self._callers[function][:MAX_SOURCES]
            )

    def _callees(self, function: Flow, statement: int) -> Iterator[tuple[Flow, Call]]:
        for call in function.effects[statement].calls:
            for callee in self._named.get(function.token(statement, call.position), [])[:MAX_SOURCES]:
                yield callee, call


def _parameters(function: Flow) -> list[Use]:
    return [function.uses[index] for index in function.uses_of[0] if function.uses[index].access.declares]


def _outputs(function: Flow) -> list[int]:
    """The statements that hand data to a caller: they return it, or write through a parameter."""
    returns = {index for index, item in enumerate(function.statements) if item.kind == "return" and len(item.span) > 2}
    through = (use for use in function.uses if use.writes and use.variable.is_parameter and not use.access.replaces)
    return sorted(returns | {use.statement for use in through})
