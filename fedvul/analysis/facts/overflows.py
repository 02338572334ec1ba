"""Arithmetic on input can overflow a size or a variable, or divide by zero."""

from fedvul.analysis.facts import types
from fedvul.analysis.facts.amounts import constant
from fedvul.analysis.facts.arguments import Argument
from fedvul.analysis.facts.flaws import Cause, Flaw, Operation, direct, is_checked, variable_in
from fedvul.analysis.facts.values import HIGH, ZERO, Value

_LARGEST_INT, _LARGEST_UNSIGNED = (1 << 31) - 1, (1 << 32) - 1
_LARGEST_VALUES = frozenset((1 << bits) - 1 for bits in (7, 15, 31, 32, 63, 64))


def check_size(allocation: Operation, size: Argument) -> None:
    """A size that wraps around gives a block that is smaller than the code believes."""
    limit = allocation.state.bounds.most(size.value.exact)
    for taint in direct(size.value.taints):
        traits = taint.traits | ({"multiplied"} if allocation.term.text == "new" else set())
        if "parsed" not in traits and _wraps(allocation, size):
            traits |= {"wraps"}
        if traits & {"multiplied", "added"} and "length" not in traits:
            name = taint.variable or variable_in(allocation.run, size.term)
            reason = f"The size that `{allocation.name}` is given can overflow, as nothing limits `{name}`."
            is_limited = is_checked(taint, HIGH) or limit.value <= _LARGEST_INT
            allocation.report(Flaw("size", 190, name, reason), Cause(taint.source, taint.steps, [*traits], is_limited))


def _wraps(allocation: Operation, size: Argument) -> bool:
    """A literal is added to an unsigned number of 32 bits within those bits, before the sum becomes a size."""
    (term, value), bounds = size, allocation.state.bounds
    is_sum = (term.kind, term.text) == ("binary", "+") and any(part.text.isdecimal() for part in term.parts)
    if not is_sum or not value.exact or types.range_of(value.type) != (0, _LARGEST_UNSIGNED):
        return False
    limit, symbols = bounds.most(value.exact), dict(value.exact.terms).keys()
    excluded = bounds.unequal - {value.exact._replace(constant=0)}  # To rule out zero does not help.
    is_excluded = any(not symbols.isdisjoint(dict(amount.terms)) for amount in excluded)
    return limit.is_sure and limit.value > _LARGEST_UNSIGNED and not is_excluded


def check_result(arithmetic: Operation, operands: tuple[Value, Value], result: Value) -> None:
    """A sum or a product is set against the type of its operands, so a cast to a wider type is a cure."""
    if result.origin == "loop" or not (result.taints or any(operand.step for operand in operands)):
        return
    ranges = [limits for value in operands if (limits := types.range_of(value.type))]
    taints = [taint for taint in direct(result.taints) if "parsed" in taint.traits]
    largest = max([high for _, high in ranges], default=None)
    if largest is None or not (taints or constant(result.exact)):
        return
    run, code = arithmetic.run, arithmetic.run.quote(arithmetic.term)
    if not taints:
        total = constant(result.exact) or 0
        for operand in operands:
            if operand.step and constant(operand.exact) == largest in _LARGEST_VALUES and total > largest:
                name = variable_in(run, arithmetic.term)
                reason = f"`{code}` overflows, as `{name}` already has the largest value of its type."
                arithmetic.report(Flaw("overflow", 190, name, reason), Cause("constant", [operand.step]))
        return
    fits = arithmetic.state.bounds.highest(result.exact) <= largest
    for taint in taints:
        name = taint.variable or variable_in(run, arithmetic.term)
        reason = f"`{code}` can overflow its type, as nothing limits `{name}`."
        arithmetic.report(Flaw("overflow", 190, name, reason), Cause.of(taint, fits or is_checked(taint, HIGH)))


def check_divisor(division: Operation, divisor: Argument) -> None:
    run, bounds, value = division.run, division.state.bounds, divisor.value
    is_variable = divisor.term.kind == "name" and not run.file.defines_macro(divisor.term.text)
    if value.is_zero and not value.taints and is_variable and value.origin:
        flaw = Flaw("division", 369, divisor.term.text, f"`{divisor.term.text}` is zero when it is used as a divisor.")
        division.report(flaw, Cause("constant", [value.step]))
    for taint in direct(value.taints):
        if "length" not in taint.traits:
            name = taint.variable or run.quote(divisor.term)
            is_nonzero = value.nonzero or bounds.least(value.exact) > 0 or is_checked(taint, ZERO)
            flaw = Flaw("division", 369, name, f"`{name}` is used as a divisor, and nothing checks it for zero.")
            division.report(flaw, Cause.of(taint, is_nonzero))
