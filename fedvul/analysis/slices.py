"""A slice is a code gadget of VulDeePecker (Li et al., 2018) or a SeVC of SySeVR (Li et al., 2021)."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, NamedTuple

from fedvul.analysis.code import joined
from fedvul.analysis.dependence import MAX_POINTS, Dependences, Point, point_of
from fedvul.analysis.flow import Flow
from fedvul.analysis.languages.c.vocabulary import INPUT_CALLS, RISKY_CALLS
from fedvul.analysis.names import matches
from fedvul.analysis.renaming import rename

#: So many seeds are tried for each slice that may be kept, which bounds the time when slices are all alike.
_TRIES = 8

SeedKind = Literal["call", "array", "pointer", "arithmetic"]


@dataclass(frozen=True)
class Slice:
    kind: SeedKind | Literal["function"]  # of its seed; `function` where there is none
    seed: str  # the name that is called or declared, if any
    line: int  # of the seed
    lines: list[int]
    text: str  # the renamed tokens, one space apart


class Slices(NamedTuple):
    """A function has at least one slice, and no two have the same text."""

    slices: list[Slice]
    cut: bool  # whether a limit left out a seed, or part of a slice


class _Seed(NamedTuple):
    kind: SeedKind
    name: str
    backward: list[Point]
    forward: list[Point]


@dataclass(frozen=True)
class Slicer:
    """A slicer follows data from risky calls, and so makes code gadgets. Its defaults are each language's own."""

    sevc: bool = False  #: Also follow control, and start from arrays, pointers and arithmetic.
    calls: tuple[str, ...] = RISKY_CALLS  #: Calls that match these patterns are followed backward.
    input_calls: tuple[str, ...] = INPUT_CALLS  #: These are followed forward.
    max_slices: int = 16  #: A function keeps at most so many slices.

    def slice(self, functions: Sequence[Flow]) -> list[Slices]:
        """Returns the slices of each function of one file."""
        dependences = Dependences(functions)
        order = {function: index for index, function in enumerate(functions)}
        return [self._slices(function, dependences, order) for function in functions]

    def _slices(self, function: Flow, dependences: Dependences, order: dict[Flow, int]) -> Slices:
        outline = function.outline
        found: dict[str, Slice] = {}
        cut = outline.cut
        for tried, seed in enumerate(self._seeds(function)):
            walks = [dependences.sources(start, control=self.sevc) for start in seed.backward]
            walks += [dependences.sinks(start) for start in seed.forward]
            members = {(point.function, point.statement) for walk in walks for point in walk}
            members |= {(owner, 0) for owner, _ in members if self.sevc}
            text, lines = _render(members, order)
            if tried == _TRIES * self.max_slices or (len(found) == self.max_slices and text not in found):
                return Slices(list(found.values()), cut=True)
            cut |= any(len(walk) == MAX_POINTS for walk in walks)
            line = outline.lines[function.statements[walks[0][0].statement].positions[0]]
            found.setdefault(text, Slice(seed.kind, seed.name, line, lines, text))
        if found:
            return Slices(list(found.values()), cut)
        lines = sorted(set(outline.lines))
        # Like any slice it has no braces, whose balance gives labels away in public data.
        text = _renamed([token for token in outline.tokens if token not in ("{", "}")], function)
        return Slices([Slice("function", "", min(lines, default=1), lines, text)], cut)

    def _seeds(self, function: Flow) -> Iterator[_Seed]:
        """Calls come first, so that they are the last to be cut."""
        calls = function.language.risky_calls if self.calls == RISKY_CALLS else self.calls
        input_calls = function.language.input_calls if self.input_calls == INPUT_CALLS else self.input_calls
        for statement, effect in enumerate(function.effects):
            for call in effect.calls:
                name = function.token(statement, call.position)
                if (is_input := matches(name, input_calls)) or matches(name, calls):
                    here = [Point(function, statement)]
                    if self.sevc or is_input:
                        yield _Seed("call", name, here if self.sevc else [], here)
                    else:
                        end = max((argument.stop for argument in call.arguments), default=0)
                        yield _Seed("call", name, [Point(function, statement, range(call.position, end))], [])
        if self.sevc:
            yield from _declarations(function)
            for statement, effect in enumerate(function.effects):
                if effect.arithmetic:
                    yield _Seed("arithmetic", "", [Point(function, statement)], [Point(function, statement)])


def _declarations(function: Flow) -> Iterator[_Seed]:
    """Yields arrays, pointers, and the parameters of `main`, which SySeVR counts as input calls."""
    head = function.outline.texts(function.statements[0].positions)
    is_main = ("main", "(") in pairwise(head)
    for index, use in enumerate(function.uses):
        is_input = is_main and not use.statement
        if (form := use.access.declares) not in ("array", "pointer") and not (is_input and form):
            continue
        forward = [Point(function, use.statement, range(use.access.position, use.access.position + 1))]
        if use.statement and not use.access.value:  # `char *p;` holds nothing, so its first value stands in for it
            later = (other for other in function.uses[index + 1 :] if other.variable is use.variable)
            first = next((other for other in later if other.access.replaces), None)
            forward += [point_of(function, first)] if first else []
        name = function.outline.tokens[use.position]
        kind: SeedKind = "call" if is_input else "array" if form == "array" else "pointer"
        yield _Seed(kind, name, [point_of(function, use)], forward)


def _render(members: set[tuple[Flow, int]], order: dict[Flow, int]) -> tuple[str, list[int]]:
    """Returns the renamed text and the lines of these statements, in source order."""
    spans = {(function, function.statements[statement].span) for function, statement in members}
    tokens: list[str] = []
    lines: set[int] = set()
    for function, span in sorted(spans, key=lambda item: (order[item[0]], *item[1][:1], *item[1][-1:])):
        tokens += function.outline.texts(span)
        lines.update(function.outline.lines_of(span))
    return _renamed(tokens, next(iter(order))), sorted(lines)


def _renamed(tokens: list[str], function: Flow) -> str:
    return joined(rename(tokens, function.language), function.language)
