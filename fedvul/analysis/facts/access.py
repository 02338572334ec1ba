"""An access reaches one element at an index, or so many elements from a pointer on. It has words for a report."""

from functools import cached_property

from fedvul.analysis.facts.amounts import ONE, Amount, constant, plus, quotient
from fedvul.analysis.facts.arguments import Argument
from fedvul.analysis.facts.flaws import Cause, Flaw, Operation, variable_in

#: This labels a count that is the length of a string.
STRING = "<string>"


class Access:
    def __init__(
        self, operation: Operation, pointer: Argument, extent: Argument, writes: bool, unit: Amount | None = None
    ) -> None:
        """With a unit, which is in bytes, the extent is a count. Without one it is an index."""
        self.operation, self.pointer, self.extent, self.writes, self.unit = operation, pointer, extent, writes, unit
        self.block = operation.state.block(pointer.value)
        self.is_given = self.block.region == "parameter"  # Another parameter says how large its block is.
        self.is_string = extent.value.label == STRING

    @cached_property
    def first(self) -> Amount | None:
        """Gives where it starts in its block."""
        pointer = self.pointer.value
        return pointer.offset if self.unit else plus(quotient(pointer.offset, pointer.unit), self.extent.value.exact)

    @cached_property
    def room(self) -> Amount | None:
        """Gives the number of elements from the pointer to the end of its block."""
        return quotient(plus(self.block.size, self.pointer.value.offset, -1), self.unit or self.pointer.value.unit)

    @cached_property
    def excess(self) -> Amount | None:
        """Gives by how many elements it passes the end."""
        extent = self.extent.value.exact
        return plus(extent if self.unit else plus(extent, ONE), self.room, -1)

    @property
    def varies(self) -> bool:
        """Says whether tests are what must keep it in bounds. A constant extent may rely on a size that is computed."""
        extent, offset = self.extent.value.exact, self.pointer.value.offset
        return self.is_given or not (extent and extent.is_fixed and offset and offset.is_fixed)

    @property
    def cwe(self) -> int:
        return self.block.overflow_cwe if self.writes else 125

    @property
    def buffer(self) -> str:
        name, unit = variable_in(self.operation.run, self.pointer.term), self.pointer.value.unit
        if not self.unit and unit != ONE and (count := constant(quotient(self.block.size, unit))):
            return f"`{self.block.name or name}` ({count} element{'' if count == 1 else 's'})"
        return self.block.described(name)

    @property
    def subject(self) -> str:
        what = self.operation.name if self.unit else self.operation.run.quote(self.operation.term)
        return f"`{what}` {'writes' if self.writes else 'reads'}"

    def role_of(self, name: str) -> str:
        if self.is_string:
            return f"`{self.operation.name}` copies `{name}` into {self.buffer}"
        if not self.unit:
            return f"`{name}` decides an index into {self.buffer}"
        return f"`{name}` decides what {self.subject} {'to' if self.writes else 'from'} {self.buffer}"

    def variable(self, of_pointer: bool = False) -> str:
        """Names the variable in the extent or, if there is none to blame, in the pointer."""
        of_pointer |= self.extent.term.kind == "call" and not self.extent.value.taints
        terms = (self.pointer.term, self.extent.term) if of_pointer else (self.extent.term, self.pointer.term)
        return variable_in(self.operation.run, *terms)

    def report(self, cwe: int, variable: str, reason: str, cause: Cause) -> None:
        steps = [*(cause.steps or [self.extent.value.step]), self.block.made]
        traits = [*cause.traits, "writes" if self.writes else "reads", f"in {self.block.region or 'any'}"]
        flaw = Flaw("copy" if self.unit else "index", cwe, variable, reason)
        self.operation.report(flaw, cause._replace(steps=steps, traits=traits))
