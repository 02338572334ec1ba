"""Each access to memory is set against the size of its block, and against whether that block is there."""

from typing import TYPE_CHECKING

from fedvul.analysis.facts import types
from fedvul.analysis.facts.state import State
from fedvul.analysis.facts.values import (
    CONTENT,
    HIGH,
    LOW,
    Amount,
    Block,
    Taint,
    Value,
    constant,
    excess,
    marked,
    plus,
    times,
)
from fedvul.analysis.form import Term

if TYPE_CHECKING:
    from fedvul.analysis.facts.run import Run


def is_checked(taint: Taint, check: str) -> bool:
    return check in taint.checks or any(item.startswith("tested") for item in taint.checks)


def overflow_cwe(block: Block, writes: bool) -> int:
    return 125 if not writes else {"stack": 121, "heap": 122}.get(block.region, 787)


def described(block: Block, fallback: str) -> str:
    size = constant(block.size)
    return f"`{block.name or fallback}`" + ("" if size is None else f" ({size} byte{'' if size == 1 else 's'})")


def check_pointer(run: "Run", state: State, term: Term, pointer: Value, operation: str, at: Term) -> None:
    """Reports a pointer that is used after its release, or that is or may be null."""
    block = state.block(pointer)
    if run.file.language.family != "c" or not (
        block.released or block.may_be_null or pointer.is_null or block.passed_to
    ):
        return
    name, use = variable_in(run, term), "call" if at.kind == "call" else "access"
    if block.released:
        reason = f"`{name}` is used after it was released."
        run.report("use-after-release", 416, at, name, reason, operation=use, source="release", steps=[block.released])
        state.change(pointer, released=None)
    elif block.may_be_null:
        reason = f"`{name}` is used, and nothing checks whether `{block.may_be_null}` failed."
        run.report("null", 690, at, name, reason, operation=block.may_be_null, source="allocation", steps=[block.made])
        state.change(pointer, may_be_null="")
    elif pointer.is_null:
        source = "constant" if pointer.origin else "test"
        run.report(
            "null",
            476,
            at,
            name,
            f"`{name}` is null when it is used.",
            operation=use,
            source=source,
            steps=[pointer.step],
        )
    elif block.passed_to:
        callee, step = block.passed_to
        reason = f"`{name}` is used after `{callee}` released it."
        run.report("use-after-release", 416, at, name, reason, operation=callee, source="guess", steps=[step])
        state.change(pointer, passed_to=None)


def release(run: "Run", state: State, term: Term, pointer: Value, operation: str, at: Term) -> None:
    block, name = state.block(pointer), variable_in(run, term)
    if block.released:
        reason = f"`{name}` is released a second time, by `{operation}`."
        run.report(
            "double-release", 415, at, name, reason, operation=operation, source="release", steps=[block.released]
        )
    elif block.passed_to:
        callee, step = block.passed_to
        reason = f"`{name}` is released by `{operation}` after `{callee}` released it."
        run.report("double-release", 415, at, name, reason, operation=callee, source="guess", steps=[step])
    if not pointer.is_null:
        state.change(
            pointer, released=run.step(at, f"`{operation}` releases `{name}`."), may_be_null="", passed_to=None
        )


def variable_in(run: "Run", term: Term) -> str:
    """Returns the first variable in an operand, or else all of its code."""
    waiting = [term]
    while waiting:
        if (part := waiting.pop()).kind in ("name", "member") and part.text not in run.file.globals.values:
            return run.quote(part)
        if (part.kind, part.text) != ("unary", "sizeof"):
            waiting += reversed(part.parts[part.kind == "call" :])
    return run.quote(term)


def check_index(run: "Run", state: State, term: Term, pointer: Value, index: Value, writes: bool) -> None:
    if run.file.language.family != "c":
        return
    block = state.block(pointer)
    if not (block.size and pointer.block and pointer.exact) and not index.taints:
        return
    start = pointer.exact if pointer.block else None
    first, last = (plus(start, times(bound or index.exact, pointer.unit)) for bound in (index.low, index.high))
    over, under = excess(last, block.size), excess(first, Amount(0))
    buffer, name = described(block, run.quote(term.parts[0])), variable_in(run, term.parts[-1])
    verb = "writes" if writes else "reads"
    traits = [verb, block.region or "unknown size"]

    def report(
        cwe: int, variable: str, reason: str, source: str, taint: Taint | None = None, checked: bool = False
    ) -> None:
        steps = [*(taint.steps if taint else [index.step]), block.made]
        own = [*traits, *(taint.traits if taint else ())]
        run.report(
            "index",
            cwe,
            term,
            variable,
            reason,
            operation="[]",
            source=source,
            steps=steps,
            traits=own,
            checked=checked,
        )

    if over is not None and over >= 0:
        taint = next(iter(index.taints), None)
        source = taint.source if taint else index.origin or "test"
        traits += ["off by one" if over == 0 else "too large"]
        where = "one element past" if over == 0 else "past"
        reason = f"`{run.quote(term)}` {verb} {where} the end of {buffer}, since `{name}` can be too large."
        report(193 if over == 0 else overflow_cwe(block, writes), name, reason, source, taint)
    elif under is not None and under < 0 and block.size and not index.taints:
        traits += ["negative"]
        reason = f"`{run.quote(term)}` {verb} before the start of {buffer}."
        report(124 if writes else 127, name, reason, index.origin or "test")
    else:
        for taint in index.taints:
            variable = taint.variable or name
            is_bounded = (
                over is not None or is_checked(taint, HIGH) or (index.high is not None and index.origin != "loop")
            )
            if is_bounded and not is_checked(taint, LOW) and index.low is None:
                reason = f"`{variable}` is an index into {buffer}, and nothing checks that it is not negative."
                report(
                    124 if writes else 127,
                    variable,
                    reason,
                    taint.source,
                    taint._replace(traits=taint.traits | {"negative"}),
                )
            else:
                reason = f"`{variable}` decides an index into {buffer}, and nothing checks it against the size."
                report(overflow_cwe(block, writes), variable, reason, taint.source, taint, is_bounded)


def element(run: "Run", term: Term, pointer: Value, taints: tuple[Taint, ...]) -> Value:
    """Returns what is read through a pointer. A number that is read out of bytes is as large as its type allows."""
    operand = term.parts[0]
    while operand.kind in ("binary", "unary") and operand.text != "*":
        operand = operand.parts[0]
    declaration = operand if operand.kind == "cast" else run.frame.types.get(operand.text)
    type_ = (
        "" if not declaration else declaration.type if declaration.text == "array" else types.pointee(declaration.type)
    )
    size = constant(pointer.unit)
    if not taints or not types.is_number(type_) or size is None:
        return Value(
            taints=tuple(taint._replace(source="field") if taint.source == "parameter" else taint for taint in taints)
        )
    is_bytes = size == 1 or operand.kind == "cast"
    step = run.step(term, f"A number is read from `{run.quote(term)}`.")
    own = tuple(
        taint._replace(
            id=f"{taint.id}.{run.fresh(term)}",
            source=taint.source
            if taint.source == "input"
            else "bytes"
            if is_bytes and taint.source == "parameter"
            else "field",
            variable="",
            checks=frozenset([CONTENT, *(check for check in taint.checks if check.startswith("tested"))]),
            traits=frozenset(["character"] if size == 1 and not types.is_unsigned(type_) else []),
        ).with_step(step)
        for taint in taints
    )
    if types.is_unsigned(type_):
        return Value(None, Amount(0), Amount((1 << 8 * size) - 1) if size < 4 else None, taints=marked(own, [LOW]))
    return Value(taints=own)


def note_store(state: State, pointer: Value, index: Value) -> Value:
    """Returns a pointer to the element that is written."""
    exact = plus(pointer.exact, times(index.exact, pointer.unit)) if pointer.block else None
    return Value(exact, block=pointer.identity, unit=pointer.unit)


def note_value(state: State, element_: Value, value: Value) -> None:
    """A zero ends the string in a block. After any other store, its length is not known."""
    block = state.block(element_)
    if not element_.block or (block.length is None and constant(value.exact) != 0):
        return
    position, unit = constant(element_.exact), constant(element_.unit)
    length = None
    if constant(value.exact) == 0 and position is not None and unit:
        known = constant(block.length)
        length = Amount(0) if position == 0 else None if known is None else Amount(min(known, position // unit))
    state.change(element_, length=length, taints=() if length == Amount(0) else block.taints)
