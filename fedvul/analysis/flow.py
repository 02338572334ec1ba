"""A flow holds the analyses of one function, and computes each on first use."""

from bisect import bisect_left
from functools import cached_property
from itertools import pairwise

from fedvul.analysis import control, variables
from fedvul.analysis.code import language_in
from fedvul.analysis.form import Effects, Term
from fedvul.analysis.functions import extract_functions
from fedvul.analysis.graph import Parse
from fedvul.analysis.language import language_named
from fedvul.analysis.sources import source_text


class Flow:
    """A statement is an index into `statements`, and a mention of a variable is an index into `uses`."""

    def __init__(
        self, code: str | bytes, name: str = "", first_line: int = 1, language: str = "", is_long: bool = False
    ) -> None:
        self.name = name
        self.language = language_named(language) if language else language_in(code)
        lower = self.language.lower_long if is_long else self.language.lower
        self._form = lower(source_text(code), first_line)
        self.outline = self._form.outline
        self.statements = self.outline.statements

    @cached_property
    def effects(self) -> list[Effects]:
        return self._form.effects()

    @cached_property
    def terms(self) -> list[tuple[Term, ...]]:
        return self._form.terms()

    @cached_property
    def parses(self) -> list[Parse]:
        return self._form.parses()

    @cached_property
    def parse(self) -> Parse:
        """Gives `tokens` if half of the code or more is in statements that no repair makes valid."""
        unparsed = sum(effect.nodes[0].end for effect in self.effects if effect.parse == "tokens")
        if 2 * unparsed >= sum(len(item.positions) for item in self.statements):
            return "tokens"
        repaired = self.outline.repaired or any(parse != "clean" for parse in self.parses)
        return "repaired" if repaired else "clean"

    @cached_property
    def successors(self) -> list[list[int]]:
        return control.control_flow(self.outline, self.language.is_name)

    @cached_property
    def controllers(self) -> list[list[int]]:
        return control.control_dependence(self.successors)

    @cached_property
    def uses(self) -> list[variables.Use]:
        return variables.find_uses(self.outline, self.effects)

    @cached_property
    def uses_of(self) -> list[range]:
        """Gives each statement's range of `uses`."""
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


def file_flows(source: str | bytes, language: str = "") -> list[Flow]:
    """Analyses each function of a file, with the file's line numbers. Text that defines none counts as one."""
    flows = [Flow(item.code, item.name, item.first_line) for item in extract_functions(source, language)]
    return flows or [Flow(source, language=language)]


def row_flows(code: str) -> list[Flow]:
    """Analyses a data set's row as one function, however broken, unless it defines several."""
    whole = Flow(code)
    return several if whole.outline.repaired and len(several := file_flows(code)) > 1 else [whole]
