"""A library call that moves data is set against the room at both of its ends."""

import re
from typing import TYPE_CHECKING

from fedvul.analysis.facts import memory
from fedvul.analysis.facts.arguments import Argument, Arguments
from fedvul.analysis.facts.library import Entry
from fedvul.analysis.facts.state import State
from fedvul.analysis.facts.values import (
    HIGH,
    LOW,
    Amount,
    Taint,
    Value,
    constant,
    excess,
    marked,
    plus,
    symbol,
    times,
    united,
)

if TYPE_CHECKING:
    from fedvul.analysis.facts.run import Run

CONVERSION = re.compile(r"%(?P<width>[-+ #0-9*']*)(?P<precision>\.[0-9*]*)?[hlLjztmq]*(?P<type>\[[^]]*]|.)", re.DOTALL)


def length_of(state: State, string: Value) -> Amount | None:
    """Returns the length of a string, as a symbol if it is only known to be the same as before."""
    if string.text is not None:
        return Amount(len(string.text))
    if string.block and string.exact != Amount(0):
        return None
    return state.block(string).length or (symbol(f"length {string.identity}") if string.identity else None)


def copy(run: "Run", state: State, entry: Entry, call: Arguments, received: tuple[Taint, ...]) -> None:
    """`received` is the input that the call itself brings in."""
    target, source = call.first(entry.to), call.first(entry.source)
    unit, count = Amount(int("".join(entry.unit) or 1)), call.product(entry.count)
    is_string, appends = bool({"string", "append"} & set(entry.copies)), "append" in entry.copies
    content = received or (state.taints(source.value) if source else ())
    length = length_of(state, source.value) if source and (is_string or source.value.text is not None) else None
    unbounded = [source] if source and is_string else []
    if template := call.first(entry.format):
        unbounded, content, length = _formatted(state, call, template)

    if count and target:
        _check_count(run, state, call, target, count, unit, writes=True)
    elif target and received:
        _check_input(run, state, call, target)
    elif target:
        used = state.block(target.value).length if appends else Amount(0)
        _check_string(run, state, call, target, unbounded, times(plus(plus(used, length), Amount(1)), unit))
    if count and source and not is_string:
        _check_count(run, state, call, source, count, unit, writes=False)
    elif source:
        _check_start(run, state, call, source, writes=False)
    if not target:
        return

    block = state.block(target.value)
    if "fill" in entry.copies:
        filler = constant(call.all[1].value.exact) if len(call.all) > 1 else None
        whole = target.value.exact == Amount(0) and count and constant(count.value.exact) is not None
        length = Amount(0) if filler == 0 else count.value.exact if filler and whole and count else None
    elif count or appends or target.value.exact != Amount(0):
        length = None
    step = run.step(call.term, f"`{call.name}` puts it in `{memory.variable_in(run, target.term)}`.")
    is_built = appends or bool(template and (template.value.text or "%s") != "%s")
    taints = tuple(
        taint._replace(variable=taint.variable or memory.variable_in(run, target.term)).with_step(step)
        for taint in marked(content, traits=["built"] if is_built else [])
    )
    if target.value.address:
        state.store(target.value.address, Value(taints=tuple(map(_as_number, taints))))
    else:
        keeps = appends or (target.value.block and target.value.exact != Amount(0))
        state.change(target.value, taints=united(taints, block.taints if keeps else ()), length=length)


def _as_number(taint: Taint) -> Taint:
    source = "bytes" if taint.source == "parameter" else taint.source
    return taint._replace(
        id=f"{taint.id}.{taint.steps[-1].line}",
        source=source,
        checks=taint.checks - {HIGH, LOW},
        variable="" if source == "bytes" else taint.variable,
    )


def _formatted(
    state: State, call: Arguments, template: Argument
) -> tuple[list[Argument], tuple[Taint, ...], Amount | None]:
    """Returns the strings that a format copies whole, the input in its result, and its least length."""
    text = template.value.text
    if text is None:
        return [template], state.taints(template.value), None
    values = iter(call.all[call.all.index(template) + 1 :])
    whole, taints = [], []
    length: Amount | None = Amount(len(CONVERSION.sub("", text)))
    for match in CONVERSION.finditer(text):
        for _ in range(match[0].count("*")):
            next(values, None)
        if match["type"] != "%" and (argument := next(values, None)) and match["type"] in "sS":
            taints += state.taints(argument.value)
            if not match["precision"]:
                whole.append(argument)
                length = plus(length, length_of(state, argument.value))
        else:
            length = plus(length, Amount(1))
    return whole, united(taints), length


def _room(state: State, pointer: Value) -> Amount | None:
    return plus(state.block(pointer).size, pointer.exact, -1) if pointer.block else None


def _check_start(run: "Run", state: State, call: Arguments, end: Argument, writes: bool) -> bool:
    block = state.block(end.value)
    is_before = bool(end.value.block and block.size) and (excess(end.value.exact, Amount(0)) or 0) < 0
    if is_before:
        name = memory.variable_in(run, end.term)
        reason = f"`{name}` points before the start of {memory.described(block, name)} when `{call.name}` uses it."
        run.report(
            "copy",
            124 if writes else 127,
            call.term,
            name,
            reason,
            operation=call.name,
            source="constant",
            steps=[block.made],
        )
    return is_before


def _check_input(run: "Run", state: State, call: Arguments, target: Argument) -> None:
    block, name = state.block(target.value), memory.variable_in(run, target.term)
    reason = f"`{call.name}` reads input of any length into {memory.described(block, name)}."
    run.report(
        "copy",
        242 if call.name == "gets" else 120,
        call.term,
        name,
        reason,
        operation=call.name,
        source="input",
        steps=[block.made],
        traits=["no limit"],
    )


def check_scan(run: "Run", state: State, call: Arguments, template: Argument) -> None:
    """A `%s` with no width takes a word of any length."""
    targets = iter(call.all[call.all.index(template) + 1 :])
    for match in CONVERSION.finditer(template.value.text or ""):
        if match["type"] != "%" and "*" not in match["width"] and (target := next(targets, None)):
            is_unbounded = match["type"][0] in "s[" and not match["width"] and "m" not in match[0][:2]
            if is_unbounded and constant(_room(state, target.value)) is not None:
                _check_input(run, state, call, target)


def _check_string(
    run: "Run", state: State, call: Arguments, target: Argument, sources: list[Argument], needed: Amount | None
) -> None:
    if _check_start(run, state, call, target, writes=True) or not (room := _room(state, target.value)):
        return
    block = state.block(target.value)
    buffer, cwe = memory.described(block, memory.variable_in(run, target.term)), memory.overflow_cwe(block, True)
    if (over := excess(needed, room)) is not None:
        if over > 0:
            name = memory.variable_in(run, (sources or [target])[0].term)
            is_by_one = over <= 4 and bool(room.symbol or over == 1)
            reason = f"`{call.name}` copies `{name}` into {buffer}, which " + (
                "has no room for its final zero." if is_by_one else "is too small for it."
            )
            run.report(
                "copy",
                193 if is_by_one else cwe,
                call.term,
                name,
                reason,
                operation=call.name,
                source="constant",
                steps=[block.made],
            )
        return
    if (size := constant(room)) is None:
        return
    for source in sources:
        limit = constant(state.block(source.value).size)
        for taint in state.taints(source.value):
            name = taint.variable or memory.variable_in(run, source.term)
            run.report(
                *(
                    "copy",
                    cwe,
                    call.term,
                    name,
                    f"`{call.name}` copies `{name}` into {buffer}, and nothing checks its length.",
                ),
                operation=call.name,
                source=taint.source,
                steps=[*taint.steps, block.made],
                traits=["string", block.region, *taint.traits],
                checked=memory.is_checked(taint, HIGH) or (limit is not None and limit <= size),
            )


def _check_count(
    run: "Run", state: State, call: Arguments, end: Argument, count: Argument, unit: Amount, writes: bool
) -> None:
    if _check_start(run, state, call, end, writes):
        return
    value, block, room = count.value, state.block(end.value), _room(state, end.value)
    buffer, cwe = memory.described(block, memory.variable_in(run, end.term)), memory.overflow_cwe(block, writes)
    name, verb = memory.variable_in(run, count.term), "write" if writes else "read"
    over = excess(times(value.exact, unit), room)
    over = excess(times(value.high, unit), room) if over is None else over
    traits = [f"{verb}s", block.region or "unknown size", *(["too large"] if over and over > 0 else [])]
    if over and over > 0 and not value.taints:
        reason = f"`{call.name}` can {verb} `{run.quote(count.term)}` elements, which is more than {buffer} holds."
        source = "constant" if value.origin == "constant" or excess(times(value.exact, unit), room) else "test"
        run.report(
            "copy",
            cwe,
            call.term,
            name,
            reason,
            operation=call.name,
            source=source,
            steps=[value.step, block.made],
            traits=traits,
        )
    for taint in value.taints if constant(room) is not None or not room else ():
        variable = taint.variable or name
        is_bounded = over <= 0 if over is not None else memory.is_checked(taint, HIGH) or value.high is not None
        is_negative = is_bounded and not memory.is_checked(taint, LOW) and value.low is None
        test = "that it is not negative" if is_negative else "it against the size"
        run.report(
            *("copy", 195 if is_negative else cwe, call.term, variable),
            f"`{variable}` decides how much `{call.name}` {verb}s {'to' if writes else 'from'} {buffer}, and nothing checks {test}.",
            operation=call.name,
            source=taint.source,
            steps=[*taint.steps, block.made],
            traits=[*traits, *taint.traits, *(["negative"] if is_negative else [])],
            checked=is_bounded and not is_negative,
        )


def check_size(run: "Run", call: Arguments, size: Argument) -> None:
    """A size that wraps around gives a block that is smaller than the code believes."""
    for taint in size.value.taints:
        if (traits := taint.traits & {"multiplied", "added"}) and "length" not in taint.traits:
            name = taint.variable or memory.variable_in(run, size.term)
            reason = f"The size that `{call.name}` is given can overflow, as nothing limits `{name}`."
            checked = memory.is_checked(taint, HIGH)
            run.report(
                "size",
                190,
                call.term,
                name,
                reason,
                operation=call.name,
                source=taint.source,
                steps=taint.steps,
                traits=traits,
                checked=checked,
            )
