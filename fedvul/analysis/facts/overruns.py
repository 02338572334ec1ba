"""An index or a count is set against the room in its block, at both ends."""

from math import inf

from fedvul.analysis.facts.access import Access
from fedvul.analysis.facts.amounts import COUNTER, NOUGHT, ONE, constant, plus
from fedvul.analysis.facts.bounds import Limit
from fedvul.analysis.facts.flaws import Cause, direct, is_checked, is_inspected
from fedvul.analysis.facts.values import AS_UNSIGNED, HANDED, HIGH, LOW, Taint

_BYTE = 256
_SMALLEST_BUFFER = 8


def check(access: Access) -> None:
    taints = _inputs(access)
    if access.extent.value.failure and access.block.size and not access.unit and access.pointer.value.offset == NOUGHT:
        _report_failure(access)
    if not (taints or access.block.size) or _starts_before(access):
        return
    bounds = access.operation.state.bounds
    limit = bounds.most(access.excess if access.room else access.extent.value.exact)
    is_reached = access.room and access.varies and limit.is_sure and 0 < limit.value < inf
    if access.room and (bounds.least(access.excess, 2 if access.varies else 0) > 0 or _is_smaller_than_struct(access)):
        _report_certain(access, limit)
    elif taints and not (is_reached and access.extent.value.origin == "loop" and limit.value == 1):
        for taint in taints:
            _check_input(access, taint, limit)
    elif is_reached:
        _report_reachable(access, limit)
    elif _ignores_offset(access):
        start = access.operation.run.quote(access.pointer.term)
        reason = f"{access.subject} as much as {access.buffer} holds, but it starts at `{start}`."
        access.report(access.cwe, access.variable(of_pointer=True), reason, Cause("constant", traits=["moved"]))
    elif access.room and access.room.is_fixed and _is_shared(access):
        _check_input(access, Taint("", "field", "", ()), limit)


def report_endless(access: Access, taint: Taint) -> None:
    """Reports a loop that stores input, and that ends only where the input says so."""
    name = access.variable(of_pointer=access.extent.value.origin != "endless")
    reason = f"A loop stores input of any length in {access.buffer}, and nothing checks `{name}` against the size."
    access.report(access.cwe, name, reason, Cause(taint.source, taint.steps, ["endless"], is_checked(taint, HIGH)))


def _inputs(access: Access) -> list[Taint]:
    """Where a block has no known size, only a number from outside the program says anything."""
    taints = direct((*access.extent.value.taints, *access.operation.state.recalled(access.pointer.value.shift)))
    if access.block.size:
        return taints
    return [taint for taint in taints if taint.source in ("input", "bytes") and "length" not in taint.traits]


def _is_shared(access: Access) -> bool:
    """Says whether a field gives a count, or a global variable an index."""
    term, value = access.extent
    is_global = bool(value.label) and value.label not in access.operation.run.frame.types and not value.origin
    return term.kind == "member" if access.unit else is_global


def _starts_before(access: Access) -> bool:
    if not access.block.size or access.is_given or not access.first:
        return False
    bounds = access.operation.state.bounds
    is_certain, limit = access.first.high < 0, bounds.most(-access.first)
    is_counted = access.extent.value.origin == "loop" and limit.is_sure and 0 < limit.value < inf
    if is_certain or is_counted:
        name = access.variable(of_pointer=bool(access.unit) or access.pointer.value.exact != NOUGHT)
        reason = f"{access.subject} before the start of {access.buffer}, since `{name}` is too small."
        access.report(124 if access.writes else 127, name, reason, Cause("constant" if is_certain else "loop"))
    return is_certain or is_counted


def _report_failure(access: Access) -> None:
    name = access.variable()
    reason = f"{access.role_of(name)}, and nothing checks whether it is -1."
    access.report(124 if access.writes else 127, name, reason, Cause("failure", [access.extent.value.failure]))


def _is_smaller_than_struct(access: Access) -> bool:
    """The size of a struct is a symbol, but it is at least that of its members."""
    excess, least = access.excess, access.operation.run.file.types.least_sizes
    if not access.unit or not excess or not excess.terms:
        return False
    is_known = all(factor > 0 and item.name in least for item, factor in excess.terms)
    return is_known and excess.constant + sum(factor * least[item.name] for item, factor in excess.terms) > 0


def _ignores_offset(access: Access) -> bool:
    """Says whether a count is all or nearly all of a buffer, though it is used some way into it."""
    offset, size = access.pointer.value.offset, constant(access.block.size) or 0
    spare = constant(plus(access.block.size, access.extent.value.exact, -1))
    if access.unit != ONE or spare not in (0, 1) or not offset or size < _SMALLEST_BUFFER:
        return False
    return access.operation.state.bounds.highest(offset) > 1 and all(factor == 1 for _, factor in offset.terms)


def _report_certain(access: Access, limit: Limit) -> None:
    is_by_one, name = limit.value == 1, access.variable()
    reason = f"{access.subject} {'one element ' if is_by_one else ''}past the end of {access.buffer}."
    if is_by_one and access.is_string:
        reason = (
            f"`{access.operation.name}` copies `{name}` into {access.buffer}, which has no room for its final zero."
        )
    index = access.extent.value  # The data may end a loop before its counter gets so far.
    is_open = index.origin != "loop" and index.exact and any(item.role == COUNTER for item, _ in index.exact.terms)
    traits = ["certain", "perhaps unreached"] if is_open else ["certain"]
    cause = Cause("length" if access.is_given else "constant", traits=traits)
    access.report(193 if is_by_one else access.cwe, name, reason, cause)


def _report_reachable(access: Access, limit: Limit) -> None:
    is_by_one = limit.value == 1 and not access.is_given
    start = f"{access.subject} {'one element ' if is_by_one else ''}past the end of {access.buffer}"
    if access.is_given:
        source, reason = "length", f"{start} unless that is long enough, which no check of its length ensures."
    else:
        extent = access.operation.run.quote((access.extent if access.extent.term.end else access.pointer).term)
        source, reason = access.extent.value.origin or "test", f"{start} when `{extent}` is at its largest."
    access.report(193 if is_by_one else access.cwe, access.variable(), reason, Cause(source, traits=_traits_of(limit)))


def _check_input(access: Access, taint: Taint, limit: Limit) -> None:
    """Where the bounds decide nothing, it matters only whether anything has checked the input."""
    name, is_bounded = taint.variable or access.variable(), bool(access.room) and limit.value < inf
    is_too_weak = is_bounded and (limit.value == 1 or (limit.is_tested and not limit.is_ranged))
    is_safe = (is_bounded and limit.value <= 0) or not limit.is_sure or is_inspected(taint)
    is_safe |= _is_own_length(access, taint)
    is_over = not is_safe and (is_too_weak or HIGH not in taint.checks)
    if not is_over and _can_be_negative(access, taint):
        _report_negative(access, taint, name)
        return
    traits = [
        *taint.traits,
        *(_traits_of(limit) if is_bounded else []),
        *([] if is_too_weak else _doubts(access, taint)),
    ]
    if is_too_weak and HIGH in taint.checks:
        fault = "its check allows too much"
    else:
        fault = f"nothing checks {'its length' if access.is_string else 'it against the size'}"
    cwe = 193 if is_too_weak and limit.value == 1 else access.cwe
    cause = Cause(taint.source, taint.steps, traits, checked=not is_over)
    access.report(cwe, name, f"{access.role_of(name)}, and {fault}.", cause)


def _is_own_length(access: Access, taint: Taint) -> bool:
    """The length of the string in a buffer is an index within that buffer."""
    is_own = "length" in taint.traits and any(taint.id == held.id for held in access.block.taints)
    return is_own and not access.unit and not access.writes


def _doubts(access: Access, taint: Taint) -> list[str]:
    """Names what may make unchecked input harmless."""
    size, extent = access.block.size, access.extent.value
    is_told = access.room is not None and size is not None and (size.is_fixed or access.is_given)
    is_indirect = extent.origin == "loop" or taint not in extent.taints
    high = extent.exact.high if extent.exact else inf
    is_narrow = high <= _BYTE or (high == inf and "element" in taint.traits)  # It may still be one byte.
    doubts = {
        "unknown size": not is_told and (size is not None or is_indirect),
        "handed on": not is_told and HANDED in taint.checks,
        "narrow": is_narrow and constant(size) is None and not access.is_given,
    }
    return [doubt for doubt, holds in doubts.items() if holds]


def _can_be_negative(access: Access, taint: Taint) -> bool:
    extent = access.extent.value
    if taint not in extent.taints or is_checked(taint, LOW) or not extent.exact or extent.origin == "loop":
        return False
    limit = access.operation.state.bounds.most(-extent.exact)
    is_signed = "signed" in taint.traits and AS_UNSIGNED not in taint.checks
    return limit.is_sure and "subtracted" not in taint.traits and limit.value > 0 and (is_signed or limit.value < inf)


def _report_negative(access: Access, taint: Taint, name: str) -> None:
    extent = access.extent.value.exact or NOUGHT
    is_signed = "signed" in taint.traits and extent.constant >= 0
    fault = "it is not negative" if is_signed else "it is large enough for what is taken from it"
    cwe = (195 if is_signed else 191) if access.unit else 124 if access.writes else 127
    doubts = [] if access.block.size else _doubts(access, taint)
    cause = Cause(taint.source, taint.steps, ["negative" if is_signed else "underflow", *taint.traits, *doubts])
    access.report(cwe, name, f"{access.role_of(name)}, and nothing checks that {fault}.", cause)


def _traits_of(limit: Limit) -> list[str]:
    traits = ["off by one" if limit.value == 1 else "too large", "tested" if limit.is_tested else "untested"]
    return [*traits, "by range"] if limit.is_ranged else traits
