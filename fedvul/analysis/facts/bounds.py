"""Each test on a path bounds a sum of symbols. From those bounds follows the most that another sum can be."""

from collections.abc import Iterator, Mapping
from math import gcd, inf
from typing import NamedTuple

from fedvul.analysis.facts.amounts import COUNTER, FIXED, LOOSE, ONE, Amount, Symbol, Terms, plus

#: A path keeps so many of its latest bounds, and chains so many of them to answer one question.
MAX_BOUNDS = 48
_MAX_CHAIN = 2


class Limit(NamedTuple):
    value: float
    is_sure: bool = True  # Every test that bears on it was understood, so the amount can really be this large.
    is_tested: bool = False  # It follows from a test.
    is_ranged: bool = False  # It follows from the largest value of a type, a mask or a merge of paths.


class Bounds(NamedTuple):
    """Bounds are never changed, so that states can share them."""

    limits: Mapping[Terms, int]  # the most that each sum can be
    unequal: frozenset[Amount] = frozenset()  # These are not zero.
    unclear: frozenset[tuple[Symbol, bool]] = frozenset()  # Some test that is not kept bounds these from above, or not.

    def at_most_zero(self, amount: Amount) -> "Bounds":
        if not amount.terms:
            return self
        while amount in self.unequal or -amount in self.unequal:
            amount = Amount(amount.constant + 1, amount.terms)
        common = gcd(*(factor for _, factor in amount.terms))
        terms = tuple([(item, factor // common) for item, factor in amount.terms])
        limits = {**self.limits, terms: min(-amount.constant // common, self.limits.get(terms, _HUGE))}
        unclear = [(operand, side) for item, _ in terms for operand in item.operands for side in (True, False)]
        if len(limits) > MAX_BOUNDS:
            del limits[oldest := next(iter(limits))]
            unclear += _sides(oldest)
        return Bounds(limits, self.unequal, self.unclear.union(unclear) if unclear else self.unclear)

    def not_zero(self, amount: Amount) -> "Bounds":
        for side in (amount, -amount):
            if self.most(side, 1).value == 0 and (beyond := plus(side, ONE)):
                return self.at_most_zero(beyond)
        return self._replace(unequal=self.unequal | {amount}) if len(self.unequal) < MAX_BOUNDS else self

    def blurred(self, amount: Amount | None) -> "Bounds":
        """Records that a test which is not understood bears on an amount."""
        sides = {(item, side) for item, _ in (amount.terms if amount else ()) for side in (True, False)}
        return self._replace(unclear=self.unclear | sides) if sides else self

    def most(self, amount: Amount | None, chain: int = _MAX_CHAIN) -> Limit:
        if amount is None:
            return Limit(inf, is_sure=False)
        if not amount.terms:
            return Limit(amount.constant)
        is_ranged = any(factor > 0 for _, factor in amount.terms)
        is_loose = any(item.role in (LOOSE, FIXED) for item, _ in amount.terms)
        best, is_sure = (
            Limit(amount.high, not is_loose, False, is_ranged),
            self.unclear.isdisjoint(_sides(amount.terms)),
        )
        for through, rest in self._substitutions(amount) if chain and self.limits else ():
            limit = self.most(rest, chain - 1)
            if limit.value <= best.value and limit.value < inf:
                best = limit._replace(is_tested=True, is_sure=limit.is_sure and through.role != LOOSE)
            elif through.role != COUNTER and (rest is None or not dict(rest.terms).keys() <= dict(amount.terms).keys()):
                is_sure &= limit.is_sure and not limit.is_ranged  # It is under a number that may be smaller.
        return best._replace(is_sure=is_sure and (best.is_sure or best.value == inf))

    def least(self, amount: Amount | None, chain: int = _MAX_CHAIN) -> float:
        return -self.most(amount and -amount, chain).value

    def _substitutions(self, amount: Amount) -> Iterator[tuple[Symbol, Amount | None]]:
        """Yields amounts that are at least as large, each with one symbol replaced by its bound."""
        factors = dict(amount.terms)
        for terms, limit in self.limits.items():
            for item, factor in terms:
                if (own := factors.get(item, 0)) * factor > 0:
                    yield item, None if own % factor else plus(amount, Amount(-limit, terms), -own // factor)
                    break

    def joined(self, other: "Bounds") -> "Bounds":
        """A bound that one path lacks may still hold where it matters, unless the other path took its opposite."""
        if self is other:
            return self
        unclear = [side for one, two in ((self, other), (other, self)) for side in one._lost_in(two)]
        limits = {
            terms: max(limit, other.limits[terms]) for terms, limit in self.limits.items() if terms in other.limits
        }
        kept = self.unclear | other.unclear if len(self.unclear) < 8 * MAX_BOUNDS else other.unclear & self.unclear
        return Bounds(limits, self.unequal & other.unequal, kept.union(unclear))

    def _lost_in(self, other: "Bounds") -> Iterator[tuple[Symbol, bool]]:
        for terms, limit in self.limits.items():
            if limit < other.limits.get(terms, _HUGE):
                negated = -Amount(-limit, terms)
                is_point = self.limits.get(negated.terms) == -limit
                if not is_point and other.limits.get(negated.terms) != -limit - 1:
                    yield from _sides(terms)


_HUGE = 1 << 140
NO_BOUNDS = Bounds({})


def _sides(terms: Terms) -> list[tuple[Symbol, bool]]:
    return [(item, factor > 0) for item, factor in terms]
