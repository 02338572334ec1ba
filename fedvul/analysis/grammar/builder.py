"""An outline is built one statement at a time, each in its block and its scope."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import NamedTuple

from fedvul.analysis.form import NOTHING, Effects, Form, Outline, Statement, Term
from fedvul.analysis.grammar.effects import effects_of
from fedvul.analysis.graph import Parse


class _Place(NamedTuple):
    """A place is the list that the next statement joins."""

    owner: int
    into: list[int]
    scope: int


class Builder(Form):
    def __init__(self, limit: int) -> None:
        self._limit = limit  # of statements
        self._statements = [Statement("function", (), (), -1, 0)]
        self._terms: list[tuple[Term, ...]] = [()]
        self._parses: list[Parse] = ["clean"]
        self._scope_ends = [limit * 2]
        self._place = _Place(0, self._statements[0].body, 0)
        self._function_scope = 0
        self._jumps: list[tuple[int, str]] = []  # those that have no target yet, with their labels

    def effects(self) -> list[Effects]:
        return list(map(effects_of, self._statements, self._terms, self._parses))

    def terms(self) -> list[tuple[Term, ...]]:
        return self._terms

    def parses(self) -> list[Parse]:
        return self._parses

    def _is_full(self) -> bool:
        return len(self._statements) >= self._limit

    def _add(self, kind: str, positions: Sequence[int], terms: Sequence[Term] = (), parse: Parse = "clean") -> int:
        """The tokens of a closure belong to its own statements, which come just before."""
        place = self._place
        if place.into and self._statements[place.into[-1]].kind == "closure":
            closures = (part for term in terms for part in term.walk() if part.kind == "closure")
            inside = {position for closure in closures for position in range(closure.start, closure.end)}
            positions = [position for position in positions if position not in inside]
        place.into.append(len(self._statements))
        span = positions if isinstance(positions, range) else tuple(positions)
        self._statements.append(Statement(kind, span, span, place.owner, place.scope))
        self._terms.append(tuple(term for term in terms if term is not NOTHING))
        self._parses.append(parse)
        return place.into[-1]

    def _inside(self, owner: int, is_tail: bool = False) -> AbstractContextManager[None]:
        """Adds to a statement's body or tail, in a new scope."""
        statement = self._statements[owner]
        return self._scope(owner, statement.tail if is_tail else statement.body)

    @contextmanager
    def _scope(self, owner: int, into: list[int]) -> Iterator[None]:
        outer, scope = self._place, len(self._scope_ends)
        self._place = _Place(owner, into, scope)
        self._scope_ends.append(self._scope_ends[0])
        yield
        self._scope_ends[scope] = len(self._statements)
        self._place = outer

    def _move_to_tail(self, owner: int) -> None:
        self._place = _Place(owner, self._statements[owner].tail, self._place.scope)

    def _claim(self, since: int, label: str = "", kinds: Sequence[str] = ("break", "continue")) -> list[int]:
        """Takes out the recent jumps of these kinds that have this label."""
        recent = self._jumps[since:]
        taken = {jump for jump, own in recent if own == label and self._statements[jump].kind in kinds}
        self._jumps[since:] = [(jump, own) for jump, own in recent if jump not in taken]
        return sorted(taken)

    def _aim(self, jumps: list[int], block: list[int]) -> None:
        for jump in jumps if block else ():
            self._statements[jump].target = block[0], block[-1]

    def _finish(self, tokens: list[str], lines: list[int], repaired: bool, cut: bool) -> None:
        self._add("exit", ())
        self._statements[0].body.pop()
        self.outline = Outline(tokens, lines, self._statements, self._scope_ends, repaired, cut)
