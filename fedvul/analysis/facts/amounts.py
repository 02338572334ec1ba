"""An amount is a constant plus multiples of a few symbols, each of which stands for one unknown number."""

from math import inf
from typing import NamedTuple

MAX_TERMS = 4
_MAX_NUMBER = 1 << 130
_MAX_NAME = 200


class Symbol(NamedTuple):
    name: str
    low: float = -inf
    high: float = inf
    role: str = ""
    operands: tuple["Symbol", ...] = ()  # those that it was computed from


#: A symbol may be a constant that a header defines, a loop's counter, or a number that may never reach its bounds.
FIXED, COUNTER, LOOSE = "fixed", "counter", "loose"

Terms = tuple[tuple[Symbol, int], ...]


class Amount(NamedTuple):
    constant: int
    terms: Terms = ()  # each symbol with its factor, in order of name

    @property
    def is_fixed(self) -> bool:
        return all(item.role == FIXED for item, _ in self.terms)

    @property
    def low(self) -> float:
        total: float = self.constant
        for item, factor in self.terms:
            total += factor * (item.low if factor > 0 else item.high)
        return total

    @property
    def high(self) -> float:
        total: float = self.constant
        for item, factor in self.terms:
            total += factor * (item.high if factor > 0 else item.low)
        return total

    def __neg__(self) -> "Amount":
        return Amount(-self.constant, negated(self.terms))


NOUGHT, ONE = Amount(0), Amount(1)


def symbol(name: str, low: float = -inf, high: float = inf, role: str = "", *operands: Symbol) -> Amount:
    low, high = (low if abs(low) < _MAX_NUMBER else -inf), (high if abs(high) < _MAX_NUMBER else inf)
    return Amount(0, ((Symbol(name, low, high, role, operands), 1),))


def unbounded(name: str) -> Amount:
    return Amount(0, ((Symbol(name), 1),))


def constant(amount: Amount | None) -> int | None:
    return None if amount is None or amount.terms else amount.constant


def negated(terms: Terms) -> Terms:
    return tuple([(item, -factor) for item, factor in terms])


def plus(first: Amount | None, second: Amount | None, factor: int = 1) -> Amount | None:
    """Returns `first + factor * second`, or None if that has too many symbols."""
    if first is None or second is None:
        return None
    if abs(total := first.constant + factor * second.constant) >= _MAX_NUMBER:
        return None
    if not second.terms:
        return first if total == first.constant else Amount(total, first.terms)
    if not first.terms and abs(factor) == 1:
        return Amount(total, second.terms if factor == 1 else negated(second.terms))
    if factor == -1 and first.terms == second.terms:
        return Amount(total)
    factors = dict(first.terms)
    for item, own in second.terms:
        factors[item] = factors.get(item, 0) + factor * own
    terms = sorted([term for term in factors.items() if term[1]])
    fits = len(terms) <= MAX_TERMS and max(map(abs, factors.values())) < _MAX_NUMBER
    return Amount(total, tuple(terms)) if fits else None


def times(first: Amount | None, second: Amount | None) -> Amount | None:
    """The product of two symbols is a symbol of its own."""
    if first is None or second is None:
        return None
    if not first.terms:
        return plus(NOUGHT, second, first.constant)
    result = plus(NOUGHT, first, second.constant)
    for item, factor in second.terms:
        result = plus(result, Amount(0, ((item, 1),)), factor * first.constant)
        for other, own in first.terms:
            result = plus(result, _product(*sorted((item, other))), factor * own)
    return result


def _product(first: Symbol, second: Symbol) -> Amount | None:
    name, role = f"{first.name}*{second.name}", FIXED if first.role == second.role == FIXED else LOOSE
    if min(first.low, second.low) < 0 or min(first.high, second.high) <= 0:
        low, high = -inf, inf
    else:
        low, high = first.low * second.low, first.high * second.high
    return symbol(name, low, high, role, first, second) if len(name) < _MAX_NAME else None


def quotient(amount: Amount | None, unit: Amount | None) -> Amount | None:
    """Returns how many whole units fit in an amount, if every symbol can be divided."""
    if amount is None or unit is None or unit == NOUGHT:
        return None
    if not unit.terms:
        terms = tuple((item, factor // unit.constant) for item, factor in amount.terms)
        divides = not any(factor % unit.constant for _, factor in amount.terms)
        return Amount(amount.constant // unit.constant, terms) if divides else None
    divisor = unit.terms[0][0]
    result: Amount | None = NOUGHT
    for item, factor in amount.terms:
        others = [Amount(0, ((operand, 1),)) for operand in item.operands if operand != divisor]
        result = plus(result, ONE if item == divisor else others[0] if others else None, factor)
    return result if times(result, unit) == amount else None
