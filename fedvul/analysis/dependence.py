"""Dependences are followed backward and forward, within functions and across the calls of one file."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

from fedvul.analysis.bitsets import MAX_SOURCES, reversed_edges
from fedvul.analysis.flow import Flow
from fedvul.analysis.form import Call
from fedvul.analysis.names import unqualified
from fedvul.analysis.variables import Use

#: One walk visits at most so many points, the nearest first.
MAX_POINTS = 256
#: One path of a walk crosses at most so many calls.
MAX_CALLS = 4


class Point(NamedTuple):
    function: Flow
    statement: int
    part: range | None = None  # where only some of its tokens matter: a parameter, an argument or a call
    calls: int = 0  # crossed on the way here
    outward: bool = True  # false once inside a callee, whose other callers do not matter

    def uses(self) -> list[int]:
        uses = self.function.uses
        return [index for index in self.function.uses_of[self.statement] if self.holds(uses[index].access.position)]

    def holds(self, position: int) -> bool:
        return self.part is None or position in self.part


def point_of(function: Flow, use: Use, calls: int = 0, outward: bool = True) -> Point:
    """Returns the statement of a use or, in the head, that one parameter."""
    position = use.access.position
    return Point(function, use.statement, None if use.statement else range(position, position + 1), calls, outward)


_Step = Callable[[Point], Iterable[Point]]


class Dependences:
    """Calls are matched by the last part of a name, so overloads are not told apart."""

    def __init__(self, functions: Sequence[Flow]) -> None:
        self._named: defaultdict[str, list[Flow]] = defaultdict(list)
        self._callers: defaultdict[Flow, list[tuple[Flow, int, Call]]] = defaultdict(list)
        for function in functions:
            self._named[unqualified(function.name)].append(function)
        for function in functions:
            for statement in range(len(function.statements)):
                for callee, call in self._callees(function, statement):
                    self._callers[callee].append((function, statement, call))
        self._readers = cache(lambda function: reversed_edges(function.last_writes))
        self._outputs = cache(_outputs)
        self._next: dict[tuple[_Step, Point], list[Point]] = {}

    def sources(self, start: Point, control: bool = False) -> list[Point]:
        """Returns the points that `start` depends on for its data and, with `control`, for whether it runs."""
        return self._walk(start, self._causes if control else self._writers)

    def sinks(self, start: Point) -> list[Point]:
        """Returns the points that the data written at `start` reaches."""
        return self._walk(start, self._consumers)

    def _walk(self, start: Point, step: _Step) -> list[Point]:
        found, waiting = {start: None}, deque([start])
        while waiting and len(found) < MAX_POINTS:
            if (key := (step, waiting.popleft())) not in self._next:
                self._next[key] = [point for point in dict.fromkeys(step(key[1])) if point.calls <= MAX_CALLS]
            for point in self._next[key]:
                if point not in found and len(found) < MAX_POINTS:
                    found[point] = None
                    waiting.append(point)
        return list(found)

    def _causes(self, point: Point) -> Iterator[Point]:
        yield from self._writers(point)
        for branch in point.function.controllers[point.statement]:
            yield point._replace(statement=branch, part=None)

    def _writers(self, point: Point) -> Iterator[Point]:
        function, statement, _, calls, outward = point
        for write in {write: None for read in point.uses() for write in function.last_writes[read]}:
            yield point_of(function, function.uses[write], calls, outward)
        for callee, call in self._callees(function, statement):
            if point.holds(call.position):
                yield from (Point(callee, output, None, calls + 1, outward=False) for output in self._outputs(callee))
        if outward and not statement:
            numbers = [number for number, use in enumerate(_parameters(function)) if point.holds(use.access.position)]
            for caller, site, call in self._callers[function][:MAX_SOURCES]:
                arguments = (call.arguments[number] for number in numbers if number < len(call.arguments))
                yield from (Point(caller, site, argument, calls + 1) for argument in arguments)

    def _consumers(self, point: Point) -> Iterator[Point]:
        function, statement, _, calls, outward = point
        for index in {read: None for write in point.uses() for read in self._readers(function)[write]}:
            read = function.uses[index]
            yield point_of(function, read, calls, outward)
            for callee, call in self._callees(function, read.statement):
                for argument, parameter in zip(call.arguments, _parameters(callee), strict=False):
                    if read.access.position in argument:
                        yield point_of(callee, parameter, calls + 1, outward=False)
        if outward and self._callers[function] and statement in self._outputs(function):
            for caller, site, _ in self._callers[function][:MAX_SOURCES]:
                yield Point(caller, site, None, calls + 1)

    def _callees(self, function: Flow, statement: int) -> Iterator[tuple[Flow, Call]]:
        for call in function.effects[statement].calls:
            for callee in self._named.get(function.token(statement, call.position), [])[:MAX_SOURCES]:
                yield callee, call


def _parameters(function: Flow) -> list[Use]:
    return [function.uses[index] for index in function.uses_of[0] if function.uses[index].access.declares]


def _outputs(function: Flow) -> list[int]:
    """Finds the statements that return data to a caller, or write it through a parameter."""
    returns = {index for index, item in enumerate(function.statements) if item.kind == "return" and len(item.span) > 2}
    through = (use for use in function.uses if use.writes and use.variable.is_parameter and not use.access.replaces)
    return sorted(returns | {use.statement for use in through})
