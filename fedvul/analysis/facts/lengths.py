"""A count that is checked only against the length of its source can still be too large for its target."""

from itertools import pairwise

from fedvul.analysis.facts import types
from fedvul.analysis.facts.access import Access
from fedvul.analysis.facts.amounts import constant
from fedvul.analysis.facts.arguments import Argument
from fedvul.analysis.facts.flaws import Cause, direct, is_inspected
from fedvul.analysis.facts.values import UNKNOWN, Value


def check(write: Access, source: Argument) -> None:
    bounds = write.operation.state.bounds
    taints = [taint for taint in direct(write.extent.value.taints) if taint.source in ("input", "bytes")]
    if not taints or any(map(is_inspected, taints)) or constant(write.room) is None:
        return
    name, length = _length_of(write, source.value)
    if not length.exact or (own := bounds.most(length.exact)).is_tested or not own.is_sure:
        return
    symbols = {item for item, _ in length.exact.terms}
    others = {terms: most for terms, most in bounds.limits.items() if symbols.isdisjoint(dict(terms))}
    limit = bounds._replace(limits=others).most(write.excess)
    is_checked = bounds.most(write.excess) != limit
    if is_checked and limit.is_sure and not limit.is_tested and bounds.highest(write.excess) > 0:
        variable = write.variable()
        reason = f"{write.role_of(variable)}, and it is checked only against `{name}`, the length of the source."
        write.report(write.cwe, variable, reason, Cause("length", taints[0].steps, ["of the source"]))


def _length_of(write: Access, source: Value) -> tuple[str, Value]:
    """Returns the number that follows the source among the parameters, with its name."""
    frame, values = write.operation.run.frame, write.operation.state.values
    for first, second in pairwise(term.parts[0].text for term in frame.flow.terms[0] if term.parts):
        data, length = (values.get(f"{frame.prefix}{name}", UNKNOWN) for name in (first, second))
        if source.identity and data.identity == source.identity and types.is_number(length.type):
            return second, length
    return "", UNKNOWN
