"""A summary says whether a call of a function is worth following with the caller's own values."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from fedvul.analysis.facts.fact import Fact
from fedvul.analysis.facts.flaws import direct
from fedvul.analysis.facts.frame import Frame
from fedvul.analysis.facts.run import Run
from fedvul.analysis.facts.state import State
from fedvul.analysis.facts.values import HIGH, UNKNOWN, Value
from fedvul.analysis.flow import Flow

if TYPE_CHECKING:
    from fedvul.analysis.facts.file import File

_OPERATORS = ("[", "/", "%", "/=", "%=")
_REPEATED = ("null", "use-after-release", "index", "overflow", "division")
_MAX_WRAPPER = 20  # statements of a function that only allocates


@dataclass
class Summary:
    facts: list[Fact] = field(default_factory=list)
    gives: bool = False  # It hands its caller input, a block, a null or a constant, or releases what it was given.
    passes: bool = False  # Its result holds a parameter.
    exposes: bool = False  # A parameter reaches an operation that input must not.
    operates: bool = False  # It indexes, copies or divides, so the sizes and numbers that it is given matter.
    may_stop: bool = False
    never_returns: bool = False


def summarise(run: Run) -> Summary:
    facts = sorted(run.facts.values(), key=lambda fact: (fact.line, fact.kind, fact.variable))
    facts = list(_once_each(run, facts))
    ends, is_whole = run.frames[0].returned, len(run.frames) == 1 and run.work <= run.budget
    given = [fact for fact in facts if fact.source in ("parameter", "field", "bytes", "length")]
    return Summary(
        facts,
        gives=_gives_memory(run) if run.file.has_pointers else any(_gives_input(*end) for end in ends),
        passes=any(value.taints for _, value in ends),
        exposes=any(_is_exposed(run, fact) for fact in given),
        operates=not run.file.has_pointers or summary_of_tokens(run.file, run.frames[0].flow).operates,
        may_stop=run.may_stop,
        never_returns=run.may_stop and is_whole and not ends,
    )


def summary_of_tokens(file: "File", flow: Flow) -> Summary:
    """A function that has no flaw of its own may still copy, index or divide what it is given, or pass it on."""
    names = set(flow.outline.tokens)
    labels = (file.globals.values.get(name, UNKNOWN).label or name for name in names)
    callees = [file.summary(file.functions[name]) for name in names & file.functions.keys()]
    effects = (entry.to or entry.source or entry.has_effect for entry in map(file.library.find, labels) if entry)
    operates = not names.isdisjoint(_OPERATORS) or any(callee.operates for callee in callees) or any(effects)
    return Summary(passes="return" in names, operates=operates, may_stop=any(callee.may_stop for callee in callees))


def _once_each(run: Run, facts: list[Fact]) -> Iterator[Fact]:
    """A pointer that is null or released is one flaw, however many paths use it. So is a number that is unchecked."""
    seen = set()
    sizes = {(fact.line, fact.variable) for fact in facts if fact.kind == "size" and run.file.weights.is_evidence(fact)}
    for fact in facts:
        if fact.kind == "overflow" and (fact.line, fact.variable) in sizes:  # The size is what overflows.
            continue
        origin = (fact.kind, fact.variable, fact.steps[0], _buffer_of(fact))
        if origin not in seen:
            yield fact
        if fact.kind in _REPEATED and run.file.weights.is_evidence(fact):
            seen.add(origin)


def _buffer_of(fact: Fact) -> Hashable:
    """The last step before an access declares its buffer. If there is none, the reason names the buffer."""
    if fact.kind != "index":
        return None
    return fact.reason if "in-any" in fact.features else fact.steps[-2:-1]


def _is_exposed(run: Run, fact: Fact) -> bool:
    is_open_index = fact.kind == "index" and "checked" not in fact.features and "in-any" not in fact.features
    return is_open_index or run.file.weights.is_evidence(fact) or not run.file.has_pointers


def _gives_input(state: State, result: Value) -> bool:
    shared = [value for place, value in state.values.items() if ":" not in place or "." in place]
    taints = [taint for value in (result, *shared) for taint in value.taints]
    taints += [taint for block in state.blocks.values() for taint in block.taints]
    return any(taint.source == "input" for taint in taints)


def _gives_memory(run: Run) -> bool:
    """Paths are merged when a call returns, so only a release or a constant that all of them share is seen."""
    frame = run.frames[0]
    parameters = [term for term in frame.flow.terms[0] if term.parts]
    if any(term.type.endswith("&") and "const" not in term.type for term in parameters):
        return True
    constants = {value.exact if value.origin == "constant" and value.step else None for _, value in frame.returned}
    released = []
    for state, result in frame.returned:
        given = [state.values.get(f"{frame.prefix}{term.parts[0].text}", UNKNOWN) for term in parameters]
        if _hands_back(frame, state, result, given):
            return True
        released.append(any(state.block(value).released or value.is_null for value in given))
    return (len(constants) == 1 and None not in constants) or (bool(released) and all(released))


def _hands_back(frame: Frame, state: State, result: Value, given: list[Value]) -> bool:
    """Says whether one path leaves input, a block or a constant where its caller can reach it."""
    targets = [state.values.get(f"{value.identity}.0", UNKNOWN) for value in given]
    shared = [value for place, value in state.values.items() if place.isidentifier()]
    taints = direct(taint for value in (result, *given, *targets, *shared) for taint in state.taints(value))
    if any(taint.source == "input" or ("decoded" in taint.traits and HIGH not in taint.checks) for taint in taints):
        return True
    allocates = any(state.block(value).region in ("heap", "stack") for value in (result, *targets))
    if allocates and len(frame.flow.statements) <= _MAX_WRAPPER:
        return True
    return len(frame.returned) == 1 and any(value.origin == "constant" for value in targets)
