"""The functions of one file are analysed together, and each is summarised for those that call it."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise

from fedvul.analysis.facts import habits
from fedvul.analysis.facts.conditionals import Conditionals
from fedvul.analysis.facts.fact import Fact
from fedvul.analysis.facts.library import Library, built_in_library
from fedvul.analysis.facts.relevance import matters
from fedvul.analysis.facts.run import ExhaustedError, Run
from fedvul.analysis.facts.state import State
from fedvul.analysis.facts.summary import Summary, summarise, summary_of_tokens
from fedvul.analysis.facts.types import Definitions
from fedvul.analysis.facts.values import Value
from fedvul.analysis.facts.weights import built_in_weights
from fedvul.analysis.flow import Flow
from fedvul.analysis.form import MAX_STATEMENTS, TOP_LEVEL, Function
from fedvul.analysis.language import language_named
from fedvul.analysis.names import unqualified

_DEFINITION = re.compile(r"[ \t]*#[ \t]*define[ \t]+(\w+)")
#: These sources depend on what a function is given.
_GIVEN = ("parameter", "field", "length")


def file_facts(
    text: str, language: str, functions: Sequence[Function], library: Library | None = None, guess: bool = False
) -> list[list[Fact]]:
    """Returns the facts of each of a file's functions. A flaw belongs to the innermost function that holds all of it.

    With `guess`, there are also facts that hold only if an unknown function releases or copies.
    """
    return File(text, language, functions, library or built_in_library(), guess).facts()


class File:
    def __init__(self, text: str, language: str, functions: Sequence[Function], library: Library, guess: bool) -> None:
        self.language, self.guess, self.weights = language_named(language), guess, built_in_weights()
        self.library = library[self.language.family]
        self.has_pointers = self.language.has_pointers
        self.flows = [Flow(item.code, item.name, item.first_line, self.language.name, True) for item in functions]
        self.partly_analysed = {flow for flow in self.flows if flow.outline.cut}
        self._named: defaultdict[str, list[Flow]] = defaultdict(list)
        for flow in self.flows:
            self._named[unqualified(flow.name)].append(flow)
        #: A call can mean a function only if the file has no other of that name.
        self.functions = {name: named[0] for name, named in self._named.items() if len(named) == 1}
        self._summaries: dict[Flow, Summary] = {}
        self._followed: set[Flow] = set()
        lines = enumerate(text.split("\n") if self.has_pointers else [], 1)
        directives = {number: line for number, line in lines if "#" in line}
        self.conditionals = Conditionals(directives)
        self._macros = {match[1] for match in map(_DEFINITION.match, directives.values()) if match}
        self.types, self.globals = Definitions(), State()
        if functions:
            self._define(Flow(self.language.preamble(text), language=self.language.name), keeps_numbers=True)
        for flow, item in zip(self.flows, functions, strict=True):
            if flow.name == TOP_LEVEL:  # No definition is forgotten, so only the usual limits bound this work.
                is_long = len(flow.statements) > MAX_STATEMENTS
                start = Flow(item.code, item.name, item.first_line, self.language.name) if is_long else flow
                self._define(start, keeps_numbers=False)

    def facts(self) -> list[list[Fact]]:
        for flow in self._callees_first():
            is_run = self.guess or not self.has_pointers or matters(self, flow)
            self._summaries[flow] = summarise(self._run(Run(self, flow))) if is_run else summary_of_tokens(self, flow)
        found = [self._own_facts(flow) for flow in self.flows]
        here = (fact for facts in found for fact in facts if _is_here(fact))
        own = set(map(_operation, filter(self.weights.is_evidence, here)))
        own |= {(kind, line, False) for kind, line, _ in own}  # A caller adds to a flaw only by bringing real input.
        found = [[fact for fact in facts if _is_here(fact) or _operation(fact) not in own] for facts in found]
        return habits.in_program(found) if "main" in self._named else found

    def function(self, name: str) -> Flow | None:
        """Returns the function that a call means, if the file has only one of that name."""
        return self.functions.get(name)

    def follow(self, flow: Flow) -> None:
        self._followed.add(flow)

    def summary(self, flow: Flow) -> Summary:
        """A function that has not been run yet, as in a recursion, has an empty one."""
        return self._summaries.get(flow) or Summary()

    def is_constant(self, name: str) -> bool:
        """A name in capitals is taken for a constant that some header defines."""
        if known := self.globals.values.get(name):
            return not known.block and bool(known.origin or known.text is not None)
        return name.isupper() and name.isidentifier()

    def defines_macro(self, name: str) -> bool:
        return name in self._macros

    @cached_property
    def fallible(self) -> set[str]:
        return habits.fallible_allocators(self.flows)

    def _callees_first(self) -> Iterator[Flow]:
        seen: set[Flow] = set()
        waiting: list[tuple[Flow | None, Iterator[Flow]]] = [(None, iter(self.flows))]
        while waiting:
            flow, callees = waiting[-1]
            if callee := next((item for item in callees if item not in seen), None):
                seen.add(callee)
                waiting.append((callee, self._named_by(callee)))
            elif waiting.pop() and flow:
                yield flow

    def _named_by(self, flow: Flow) -> Iterator[Flow]:
        """A parameter or a variable that has the name of a function is no call of it."""
        head, pairs = set(flow.outline.texts(flow.statements[0].positions)), pairwise([*flow.outline.tokens, ""])
        mentions = dict.fromkeys([pair for pair in pairs if pair[0] in self.functions])
        for name, _ in mentions:
            if (name, "(") in mentions or not (name in head or (name, "=") in mentions):
                yield self.functions[name]

    def _run(self, run: Run) -> Run:
        """Code that is too long or too deep to finish keeps the facts that were found until then."""
        try:
            run.execute(State())
        except (ExhaustedError, RecursionError):
            run.is_cut = True
        if run.is_cut:
            self.partly_analysed.add(run.frames[0].flow)
        return run

    def _own_facts(self, flow: Flow) -> list[Fact]:
        """If only this file can call a function, and its calls were followed, the callers decide what it is given."""
        head = flow.outline.texts(flow.statements[0].positions)
        is_internal = flow in self._followed and ("private" in head or ("static" in head and self.has_pointers))
        return [fact for fact in self._summaries[flow].facts if not (is_internal and fact.source in _GIVEN)]

    def _define(self, flow: Flow, keeps_numbers: bool) -> None:
        """Runs code that precedes every function. Any function may change a variable, so few values are kept."""
        run = Run(self, flow)
        run.frame.prefix = ""
        for state, _ in self._run(run).frames[0].returned[:1]:
            for place, value in state.values.items():
                if keeps_numbers or place not in self.globals.values:
                    kept = Value(label=value.label, taints=value.taints, text=value.text)
                    self.globals.values[place] = value._replace(step=None) if keeps_numbers else kept
            for name, block in state.blocks.items():
                self.globals.blocks[name] = block._replace(region="static", length=None, made=None)


def _is_here(fact: Fact) -> bool:
    return fact.line == fact.steps[-1].line


def _operation(fact: Fact) -> tuple[str, int, bool]:
    return fact.kind, fact.steps[-1].line, fact.source == "input"
