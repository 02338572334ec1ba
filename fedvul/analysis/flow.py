"""All that is known of one function, each part worked out when it is first asked for."""

from bisect import bisect_left
from functools import cached_property
from itertools import pairwise

from fedvul.analysis import control, variables
from fedvul.analysis.c.effects import Effects, effects_of
from fedvul.analysis.c.statements import outline
from fedvul.analysis.c.syntax import shape_of
from fedvul.analysis.functions import extract_functions
from fedvul.analysis.graph import Parse


class Flow:
    """Statements go by their index in `statements`, and mentions of variables by theirs in `uses`."""

    def __init__(self, code: str | bytes, name: str = "", first_line: int = 1) -> None:
        self.name = name
        self.outline = outline(code, first_line)
        self.statements = self.outline.statements

    @cached_property
    def effects(self) -> list[Effects]:
        shapes = list(map(shape_of, self.outline.tokens))
        return [effects_of(item.kind, tuple([shapes[at] for at in item.positions])) for item in self.statements]

    @cached_property
    def parse(self) -> Parse:
        """`tokens` if more than half of the code is in statements that no repair makes valid."""
        unread = sum(effect.nodes[0].end for effect in self.effects if effect.parse == "tokens")
        if 2 * unread >= sum(len(item.positions) for item in self.statements):
            return "tokens"
        mended = self.outline.repaired or any(effect.parse != "clean" for effect in self.effects)
        return "repaired" if mended else "clean"

    @cached_property
    def successors(self) -> list[list[int]]:
        return control.control_flow(self.outline)

    @cached_property
    def controllers(self) -> list[list[int]]:
        return control.control_dependence(self.successors)

    @cached_property
    def uses(self) -> list[variables.Use]:
        return variables.find_uses(self.outline, self.effects)

    @cached_property
    def uses_of(self) -> list[range]:
        """For each statement, its part of `uses`."""
        owners = [use.statement for use in self.uses]
        starts = [bisect_left(owners, index) for index in range(len(self.statements) + 1)]
        return [range(start, end) for start, end in pairwise(starts)]

    @cached_property
    def last_writes(self) -> list[list[int]]:
        return variables.last_writes(self.uses, self.successors)

    @cached_property
    def last_reads(self) -> list[list[int]]:
        return variables.last_reads(self.uses, self.successors)

    def token(self, statement: int, position: int) -> str:
        return self.outline.tokens[self.statements[statement].positions[position]]


def file_flows(source: str | bytes) -> list[Flow]:
    """The functions of a file, with the file's own line numbers. Text with no definition in it counts as one."""
    functions = extract_functions(source)
    return [Flow(function.code, function.name, function.first_line) for function in functions] or [Flow(source)]


def row_flows(code: str) -> list[Flow]:
    """A data set's row, which is one function however broken, unless it defines several."""
    whole = Flow(code)
    return several if whole.outline.repaired and len(several := file_flows(code)) > 1 else [whole]
