"""The functions of one file are analysed together, and each is summarised for those that call it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from fedvul.analysis.facts.fact import Fact
from fedvul.analysis.facts.library import Entries, Library, built_in_library
from fedvul.analysis.facts.run import Run
from fedvul.analysis.facts.state import State
from fedvul.analysis.facts.values import Value
from fedvul.analysis.facts.weights import built_in_weights
from fedvul.analysis.flow import Flow
from fedvul.analysis.form import TOP_LEVEL, Function
from fedvul.analysis.language import language_named
from fedvul.analysis.names import unqualified

#: Summaries are made inside one another to this depth.
_MAX_OPEN = 4


@dataclass
class Summary:
    """A summary says whether a call is worth following with the caller's own values."""

    facts: list[Fact] = field(default_factory=list)
    gives: bool = False  # It hands its caller input, an allocation or a null, or releases what it was given.
    passes: bool = False  # Its result holds a parameter.
    exposes: bool = False  # A parameter reaches an operation that input must not.
    may_stop: bool = False
    never_returns: bool = False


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
        self.library = library.get(self.language.family, Entries())
        self.flows = [Flow(item.code, item.name, item.first_line, self.language.name) for item in functions]
        self._named: defaultdict[str, list[Flow]] = defaultdict(list)
        for flow in self.flows:
            self._named[unqualified(flow.name)].append(flow)
        self._summaries: dict[Flow, Summary] = {}
        self._open = 0  # summaries that are being made
        self._followed: set[Flow] = set()
        self.globals = State()
        self._define(Flow(self.language.preamble(text), language=self.language.name), keeps_numbers=True)
        for flow in self._named.get(TOP_LEVEL, []):
            self._define(flow, keeps_numbers=False)

    def facts(self) -> list[list[Fact]]:
        found = [self.summary(flow).facts for flow in self.flows]
        found = [
            [fact for fact in facts if fact.source not in ("parameter", "field")] if self._is_internal(flow) else facts
            for flow, facts in zip(self.flows, found, strict=True)
        ]
        evidence = [fact for facts in found for fact in facts if self.weights.is_evidence(fact)]
        own = {_operation(fact) for fact in evidence if _is_here(fact)}
        return [[fact for fact in facts if _is_here(fact) or _operation(fact) not in own] for facts in found]

    def function(self, name: str) -> Flow | None:
        """Returns the function that a call means, if the file has only one of that name."""
        named = self._named.get(name, [])
        return named[0] if len(named) == 1 else None

    def follow(self, flow: Flow) -> None:
        self._followed.add(flow)

    def summary(self, flow: Flow) -> Summary:
        """A function that is still being summarised, as in a recursion, or that lies too deep, has an empty one."""
        if flow not in self._summaries and self._open < _MAX_OPEN:
            self._summaries[flow] = Summary()
            self._open += 1
            self._summaries[flow] = self._summarise(flow)
            self._open -= 1
        return self._summaries.get(flow) or Summary()

    def _summarise(self, flow: Flow) -> Summary:
        run = Run(self, flow)
        run.execute(State())
        facts = sorted(run.facts.values(), key=lambda fact: (fact.line, fact.kind, fact.variable))
        summary = Summary(facts, may_stop=run.may_stop, never_returns=run.may_stop and not run.frame.returned)
        summary.exposes = any(fact.source in ("parameter", "field", "bytes") for fact in facts)
        for state, value in run.frame.returned:
            stored = (item for place, item in state.values.items() if ":" not in place or "." in place)
            taints = [taint for item in (value, *stored) for taint in item.taints]
            taints += [taint for block in state.blocks.values() for taint in block.taints]
            summary.gives |= bool(value.block) or value.is_null or value.origin == "constant"
            summary.gives |= any(taint.source == "input" for taint in taints)
            summary.gives |= any(block.released and not block.made for block in state.blocks.values())
            summary.passes |= bool(value.taints)
        return summary

    def _is_internal(self, flow: Flow) -> bool:
        """Only this file can call it, and its calls were followed, so its callers decide what its parameters are."""
        head = flow.outline.texts(flow.statements[0].positions)
        is_private = "private" in head or ("static" in head and self.language.family == "c")
        return is_private and flow in self._followed

    def _define(self, flow: Flow, keeps_numbers: bool) -> None:
        """Runs code that precedes every function. Any function may change a variable, so few values are kept."""
        run = Run(self, flow)
        run.frame.prefix = ""
        self._open = _MAX_OPEN  # No function is summarised before the globals are known.
        run.execute(State())
        self._open = 0
        for state, _ in run.frame.returned[:1]:
            for place, value in state.values.items():
                if keeps_numbers or place not in self.globals.values:
                    kept = Value(label=value.label, taints=value.taints, text=value.text)
                    self.globals.values[place] = value if keeps_numbers else kept
            self.globals.blocks |= {
                name: block._replace(region="static", length=None, made=None) for name, block in state.blocks.items()
            }


def _is_here(fact: Fact) -> bool:
    return fact.line == fact.steps[-1].line


def _operation(fact: Fact) -> tuple[str, int]:
    return fact.kind, fact.steps[-1].line
