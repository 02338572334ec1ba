"""An index or a count is set against the room in its block, at both ends."""

from dataclasses import dataclass
from functools import cached_property
from math import inf

from fedvul.analysis.facts.amounts import ONE, Amount, plus, quotient
from fedvul.analysis.facts.arguments import Argument
from fedvul.analysis.facts.bounds import Limit
from fedvul.analysis.facts.flaws import Cause, Flaw, Operation, direct, is_checked, is_inspected, variable_in
from fedvul.analysis.facts.values import AS_UNSIGNED, HANDED, HIGH, LOW, Block, Taint

_BYTE = 255


@dataclass
class Access:
    """An access reaches one element at an index, or so many elements from a pointer on."""

    operation: Operation
    pointer: Argument
    extent: Argument  # the index or the count
    writes: bool
    unit: Amount | None = None  # of a count, in bytes

    @cached_property
    def block(self) -> Block:
        return self.operation.state.block(self.pointer.value)

    @property
    def kind(self) -> str:
        return "copy" if self.unit else "index"

    def check(self) -> None:
        state, pointer, extent = self.operation.state, self.pointer.value, self.extent.value
        taints = direct((*extent.taints, *state.recalled(pointer.shift)))
        if not self.block.size:
            taints = [taint for taint in taints if taint.source in ("input", "bytes") and "length" not in taint.traits]
            if not taints:
                return
        unit = self.unit or pointer.unit
        first = pointer.offset if self.unit else plus(quotient(pointer.offset, unit), extent.exact)
        room = quotient(plus(self.block.size, pointer.offset, -1), unit)
        excess = plus(extent.exact if self.unit else plus(extent.exact, ONE), room, -1)
        if self.block.size and self._starts_before(first):
            return
        limit = state.bounds.most(excess if room else extent.exact)
        if room and state.bounds.least(excess) > 0:
            return self._report_certain(excess, limit)
        varies = self.block.region == "parameter" or not (extent.exact and extent.exact.is_fixed)
        if room and varies and not taints and limit.is_sure and 0 < limit.value < inf:
            self._report_reachable(limit)
        elif room and room.is_fixed and not taints and self._is_shared:
            field = Taint("", "field", "", (), traits=frozenset(["length"] if self._is_string else []))
            self._check_input(field, limit, room)
        for taint in taints:
            self._check_input(taint, limit, room)

    def _starts_before(self, first: Amount | None) -> bool:
        limit = self.operation.state.bounds.most(first and -first)
        is_certain = self.operation.state.bounds.most(first).value < 0
        is_counted = self.extent.value.origin == "loop" and limit.is_sure and 0 < limit.value < inf
        if self.block.region == "parameter" or not (is_certain or is_counted):
            return False
        name = self._variable(of_pointer=bool(self.unit) or self.pointer.value.exact != Amount(0))
        reason = f"{self._subject} before the start of {self._buffer}, since `{name}` is too small."
        self._report(124 if self.writes else 127, name, reason, Cause("constant" if is_certain else "loop"))
        return True

    def _report_certain(self, excess: Amount | None, limit: Limit) -> None:
        is_by_one, name = excess == ONE or limit.value == 1, self._variable()
        reason = f"{self._subject} {'one element ' if is_by_one else ''}past the end of {self._buffer}."
        if is_by_one and self._is_string:
            reason = (
                f"`{self.operation.name}` copies `{name}` into {self._buffer}, which has no room for its final zero."
            )
        source = "length" if self.block.region == "parameter" else "constant"
        self._report(193 if is_by_one else self._cwe, name, reason, Cause(source, traits=["certain"]))

    def _report_reachable(self, limit: Limit) -> None:
        is_by_one, name = limit.value == 1, self._variable()
        source = "length" if self.block.region == "parameter" else self.extent.value.origin or "test"
        reason = f"{self._subject} {'one element ' if is_by_one else ''}past the end of {self._buffer} " + (
            "if that is as short as its checks allow."
            if source == "length"
            else f"when `{self._extent}` is at its largest."
        )
        cwe = 193 if is_by_one and source != "length" else self._cwe
        self._report(cwe, name, reason, Cause(source, traits=_traits_of(limit)))

    def _check_input(self, taint: Taint, limit: Limit, room: Amount | None) -> None:
        """Where the bounds decide nothing, it matters only whether anything has checked the input."""
        name, is_known = taint.variable or self._variable(), bool(room) and limit.value < inf
        is_weak = is_known and limit.is_sure and (limit.value == 1 or (limit.is_tested and not limit.is_ranged))
        is_open = not is_checked(taint, HIGH) and limit.is_sure
        is_over = (is_weak or is_open) and not is_inspected(taint) and not (room and limit.value <= 0)
        if not is_over and self._can_be_negative(taint):
            return self._report_negative(taint, name)
        traits = [*(_traits_of(limit) if is_known else []), *self._doubts(taint, room)]
        fault = (
            "its check allows too much" if is_weak and HIGH in taint.checks else "nothing checks it against the size"
        )
        if self._is_string:
            fault = fault.replace("it against the size", "its length")
            reason = f"`{self.operation.name}` copies `{name}` into {self._buffer}, and {fault}."
        else:
            reason = f"`{name}` decides {self._decision}, and {fault}."
        cause = Cause(taint.source, taint.steps, [*traits, *taint.traits], checked=not is_over)
        self._report(193 if is_weak and limit.value == 1 else self._cwe, name, reason, cause)

    def _doubts(self, taint: Taint, room: Amount | None) -> list[str]:
        """Names what may make unchecked input harmless."""
        size, extent = self.block.size, self.extent.value.exact
        is_told = bool(room) and (size is not None and (size.is_fixed or self.block.region == "parameter"))
        is_narrow = extent is not None and extent.high <= _BYTE + 1 and not (room and not room.terms)
        doubts = {
            "unknown size": not is_told,
            "handed on": not is_told and HANDED in taint.checks,
            "narrow": is_narrow and self.block.region != "parameter",
            "offset": taint.id not in [item.id for item in self.extent.value.taints],
            "counted": self.extent.value.origin == "loop",
        }
        return [doubt for doubt, holds in doubts.items() if holds]

    def _can_be_negative(self, taint: Taint) -> bool:
        extent = self.extent.value
        if taint not in extent.taints or is_checked(taint, LOW) or not extent.exact or extent.origin == "loop":
            return False
        limit = self.operation.state.bounds.most(-extent.exact)
        is_signed = "signed" in taint.traits and AS_UNSIGNED not in taint.checks
        return limit.is_sure and limit.value > 0 and (is_signed or limit.value < inf)

    def _report_negative(self, taint: Taint, name: str) -> None:
        is_signed = "signed" in taint.traits and self.extent.value.exact and self.extent.value.exact.low == -inf
        fault = "it is not negative" if is_signed else "it is large enough for what is taken from it"
        reason = f"`{name}` decides {self._decision}, and nothing checks that {fault}."
        cwe = (195 if is_signed else 191) if self.unit else 124 if self.writes else 127
        traits = ["negative" if is_signed else "underflow", *taint.traits, *([] if self.block.size else ["any buffer"])]
        self._report(cwe, name, reason, Cause(taint.source, taint.steps, traits))

    def report_endless(self, taint: Taint) -> None:
        """Reports a loop that stores input, and that ends only where the input says so."""
        name = self._variable(of_pointer=not self.extent.value.origin.startswith("endless"))
        reason = f"A loop stores input of any length in {self._buffer}, and nothing checks `{name}` against the size."
        self._report(self._cwe, name, reason, Cause(taint.source, taint.steps, ["endless"], is_checked(taint, HIGH)))

    def _report(self, cwe: int, variable: str, reason: str, cause: Cause) -> None:
        steps = [*(cause.steps or [self.extent.value.step]), self.block.made]
        traits = [*cause.traits, "writes" if self.writes else "reads", f"in {self.block.region or 'any'}"]
        self.operation.report(Flaw(self.kind, cwe, variable, reason), Cause(cause.source, steps, traits, cause.checked))

    def _variable(self, of_pointer: bool = False) -> str:
        of_pointer |= self.extent.term.kind == "call" and not self.extent.value.taints
        terms = (self.pointer.term, self.extent.term) if of_pointer else (self.extent.term, self.pointer.term)
        return variable_in(self.operation.run, *terms)

    @property
    def _is_shared(self) -> bool:
        """Says whether a field gives a count, or a global variable an index."""
        term, value = self.extent
        is_global = term.kind == "name" and term.text not in self.operation.run.frame.types and not value.origin
        return term.kind == "member" if self.unit else is_global

    @property
    def _extent(self) -> str:
        return self.operation.run.quote(self.extent.term if self.extent.term.end else self.pointer.term)

    @property
    def _is_string(self) -> bool:
        return self.extent.value.label == STRING

    @property
    def _cwe(self) -> int:
        return overflow_cwe(self.block) if self.writes else 125

    @property
    def _buffer(self) -> str:
        return self.block.described(variable_in(self.operation.run, self.pointer.term))

    @property
    def _subject(self) -> str:
        what = self.operation.name if self.unit else self.operation.run.quote(self.operation.term)
        return f"`{what}` {'writes' if self.writes else 'reads'}"

    @property
    def _decision(self) -> str:
        if not self.unit:
            return f"an index into {self._buffer}"
        return f"what {self._subject} {'to' if self.writes else 'from'} {self._buffer}"


#: This labels a count that is the length of a string.
STRING = "<string>"


def overflow_cwe(block: Block) -> int:
    return {"stack": 121, "heap": 122}.get(block.region, 787)


def _traits_of(limit: Limit) -> list[str]:
    traits = ["off by one" if limit.value == 1 else "too large", "tested" if limit.is_tested else "untested"]
    return [*traits, "by range"] if limit.is_ranged else traits
