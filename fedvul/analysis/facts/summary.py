"""A summary says whether a call of a function is worth following with the caller's own values."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from fedvul.analysis.facts.fact import Fact
from fedvul.analysis.facts.run import Run
from fedvul.analysis.facts.state import State
from fedvul.analysis.facts.values import UNKNOWN, Value
from fedvul.analysis.flow import Flow

if TYPE_CHECKING:
    from fedvul.analysis.facts.file import File

_OPERATORS = ("[", "/", "%", "+", "*", "++", "delete")


@dataclass
class Summary:
    facts: list[Fact] = field(default_factory=list)
    gives: bool = False  # It hands its caller input, a block, a null or a constant, or releases what it was given.
    passes: bool = False  # Its result holds a parameter.
    exposes: bool = False  # A parameter reaches an operation that input must not.
    operates: bool = False  # It indexes, copies or computes, so the sizes and numbers that it is given matter.
    may_stop: bool = False
    never_returns: bool = False


def summarise(run: Run) -> Summary:
    facts = sorted(run.facts.values(), key=lambda fact: (fact.line, fact.kind, fact.variable))
    ends, is_whole = run.frames[0].returned, len(run.frames) == 1 and run.work <= run.budget
    given = [fact for fact in facts if fact.source in ("parameter", "field", "bytes", "length")]
    results = {value.exact if value.origin == "constant" and value.step else None for _, value in ends}
    is_constant = len(results) == 1 and None not in results
    has_references = run.file.has_pointers and any(term.type.endswith("&") and "const" not in term.type for term in run.frames[0].flow.terms[0])
    return Summary(
        facts,
        gives=is_constant or has_references or any(_gives(*end) for end in ends),
        passes=any(value.taints for _, value in ends),
        exposes=any(map(run.file.weights.is_evidence, given)) if run.file.has_pointers else bool(given),
        operates=not run.file.has_pointers or summary_of_tokens(run.file, run.frames[0].flow).operates,
        may_stop=run.may_stop,
        never_returns=run.may_stop and is_whole and not ends,
    )


def summary_of_tokens(file: "File", flow: Flow) -> Summary:
    """A function that has no flaw of its own may still copy, index or divide what it is given, or pass it on."""
    names = set(flow.outline.tokens)
    labels = (file.globals.values.get(name, UNKNOWN).label or name for name in names)
    callees = [file.summary(function) for function in map(file.function, names) if function]
    calls = any(entry.to or entry.source or entry.has_effect for entry in map(file.library.find, labels) if entry)
    operates = calls or not names.isdisjoint(_OPERATORS) or any(callee.operates for callee in callees)
    return Summary(passes="return" in names, operates=operates, may_stop=any(callee.may_stop for callee in callees))


def _gives(state: State, result: Value) -> bool:
    shared = [value for place, value in state.values.items() if ":" not in place or "." in place]
    taints = [taint for value in (result, *shared) for taint in value.taints]
    taints += [taint for block in state.blocks.values() for taint in block.taints]
    if any(state.block(value).region in ("heap", "stack") for value in (result, *shared)):
        return True
    if any(taint.source == "input" for taint in taints):
        return True
    is_decoded = any("decoded" in taint.traits and not taint.checks - {"content"} for taint in result.taints)
    return is_decoded or any(block.released and not block.made for block in state.blocks.values())
