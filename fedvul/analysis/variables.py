"""Names are resolved to variables, and each read is linked to the writes and reads that reach it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from fedvul.analysis.bitsets import nearest, propagate
from fedvul.analysis.form import Access, Effects, Outline
from fedvul.analysis.languages.c.vocabulary import LIBRARY_FUNCTIONS, output_arguments

_MAX_TARGETS = 4  # of one pointer


@dataclass(eq=False, slots=True)
class Variable:
    form: str = ""  # `value`, `pointer` or `array`; empty if it is declared elsewhere
    scope_end: float = float("inf")
    is_parameter: bool = False
    is_written: bool = False


@dataclass(slots=True)
class Use:
    """A use is one mention of a variable."""

    statement: int
    position: int  # among the function's tokens
    variable: Variable
    member: str  # `b` in `a->b.c`; empty for the whole variable
    writes: bool
    access: Access


def find_uses(outline: Outline, effects: Sequence[Effects]) -> list[Use]:
    """Returns the uses in source order. A name that is neither declared nor written, such as a constant, has none."""
    visible: defaultdict[str, list[Variable]] = defaultdict(lambda: [Variable()])
    uses = []
    for index, (statement, effect) in enumerate(zip(outline.statements, effects, strict=True)):
        tokens, positions = outline.tokens, statement.positions
        for access in effect.accesses:
            shadows = visible[tokens[positions[access.position]]]
            while shadows[-1].scope_end <= index:
                shadows.pop()
            scope_end = outline.scope_ends[statement.scope]
            if access.declares and shadows[-1].scope_end != scope_end:
                shadows.append(Variable(scope_end=scope_end, is_parameter=not index))
            variable = shadows[-1]
            variable.form = access.declares or variable.form
            writes = access.writes
            if access.argument and not writes:
                callee, number = tokens[positions[access.argument[0]]], access.argument[1]
                passes_array = variable.form == "array" and not access.indirect and callee not in LIBRARY_FUNCTIONS
                writes = passes_array or number in output_arguments(callee)
            variable.is_written |= writes
            member = "" if access.member is None else tokens[positions[access.member]]
            uses.append(Use(index, positions[access.position], variable, member, writes, access))
    return list(_with_targets([use for use in uses if use.variable.is_written]))


def _with_targets(uses: list[Use]) -> Iterator[Use]:
    """After `p = &x` or `p = array`, anywhere in the function, what is done through `p` is done to its target too."""
    pointers = {(use.statement, use.access.value.start): use for use in uses if use.access.value}
    targets: defaultdict[Variable, list[Use]] = defaultdict(list)
    for use in uses:
        pointer = use.access.assigned_at and pointers.get((use.statement, use.access.assigned_at))
        points = use.access.address or (use.variable.form == "array" and not use.access.indirect)
        if pointer and points and pointer.access.replaces and pointer.variable is not use.variable:
            targets[pointer.variable].append(use)
    for use in uses:
        yield use
        if use.variable in targets and (use.access.indirect or use.access.argument):
            access = replace(use.access, replaces=False)
            for target in targets[use.variable][:_MAX_TARGETS]:
                yield replace(use, variable=target.variable, member=target.member or use.member, access=access)


def last_writes(uses: list[Use], successors: list[list[int]]) -> list[list[int]]:
    """Returns the writes that reach each read. Only a write that replaces the whole variable hides others."""
    return _reaching(uses, successors, [use.writes for use in uses], [use.access.replaces for use in uses])


def last_reads(uses: list[Use], successors: list[list[int]]) -> list[list[int]]:
    """Returns, for each read, the reads of the same variable and field that can come last before it."""
    keyed = {(use.variable, use.member): Variable() for use in uses}
    apart = [Use(use.statement, 0, keyed[use.variable, use.member], "", False, use.access) for use in uses]
    reads = [use.access.reads for use in uses]
    return _reaching(apart, successors, reads, reads)


def _reaching(uses: list[Use], successors: list[list[int]], counts: list[bool], hides: list[bool]) -> list[list[int]]:
    of_variable: defaultdict[Variable, int] = defaultdict(int)
    of_member: defaultdict[tuple[Variable, str], int] = defaultdict(int)
    generated, killed = [0] * len(successors), [0] * len(successors)
    for index, use in enumerate(uses):
        if counts[index]:
            of_variable[use.variable] |= 1 << index
            of_member[use.variable, use.member] |= 1 << index
            generated[use.statement] |= 1 << index
    for use, hiding in zip(uses, hides, strict=True):
        if hiding and use.access.certain:
            killed[use.statement] |= of_variable[use.variable]
    entering = propagate(successors, generated, killed)[0]

    def overlapping(use: Use) -> int:
        variable = use.variable
        return of_member[variable, use.member] | of_member[variable, ""] if use.member else of_variable[variable]

    return [
        nearest(entering[use.statement] & overlapping(use), index) if use.access.reads else []
        for index, use in enumerate(uses)
    ]
