"""A statement's reads, writes and calls follow from its terms."""

from bisect import bisect_left
from collections.abc import Sequence

from fedvul.analysis.form import Access, Call, Effects, Node, Statement, Term
from fedvul.analysis.graph import Parse
from fedvul.analysis.names import RECEIVERS, matches

#: Methods with these names change their object.
CHANGING_METHODS = ("append*", "add*", "push", "put*", "extend", "insert", "write*", "update", "set*", "unshift")
_KINDS = {"declare": "declaration", "assign": "assignment", "call": "call"}


def effects_of(statement: Statement, terms: Sequence[Term], parse: Parse) -> Effects:
    kind = statement.kind
    if kind == "simple":
        kind = _KINDS.get(terms[0].kind, "expression") if terms else "expression"
    effects = Effects(kind, [Node(kind, "", -1, 0, len(statement.positions))], parse)
    reader = _Reader(statement.positions, effects)
    for term in terms:
        reader.add_nodes(term, 0)
        reader.read(term, certain=True)
    # The middle of `a < b < c` is in two terms.
    accesses = {access.position: access for access in reversed(effects.accesses)}
    effects.accesses = [accesses[position] for position in sorted(accesses)]
    effects.calls = sorted({call.position: call for call in effects.calls}.values())
    if kind == "function" and effects.accesses and terms[0].parts[0].text in RECEIVERS:
        effects.accesses[0].declares = ""  # No argument of a call stands for it.
    return effects


class _Reader:
    def __init__(self, positions: Sequence[int], effects: Effects) -> None:
        self._positions, self._effects = positions, effects

    def add_nodes(self, term: Term, parent: int) -> None:
        if own := self._own(term):
            nodes = self._effects.nodes
            nodes.append(Node(term.kind, "", parent, own.start, own.stop))
            index = len(nodes) - 1
            for part in term.parts:
                self.add_nodes(part, index)

    def read(self, term: Term, certain: bool) -> None:
        kind, parts = term.kind, term.parts
        if kind in ("name", "member", "index"):
            self._access(term, certain)
        elif kind in ("assign", "declare"):
            self._write(term, parts[0], certain)
            self.read(parts[1], certain)
            self._effects.arithmetic |= any(_is_arithmetic(part, "+-*") for part in parts[1].walk())
        elif kind == "unary" and term.text.endswith(("++", "--")) and (access := self._access(parts[0], certain)):
            access.writes, access.replaces = True, not access.indirect
        elif kind == "call":
            self._call(term, certain)
        else:
            self._effects.arithmetic |= _is_arithmetic(term, "/")
            may_skip = kind in ("conditional", "other") or term.text in ("&&", "||")
            if kind == "list" and parts and (parts[0].kind, parts[0].text) == ("assign", "in"):
                certain = False  # A comprehension's variable leaves one of the same name as it was.
            for number, part in enumerate(parts):
                self.read(part, certain and not (number and may_skip))

    def _write(self, binding: Term, target: Term, certain: bool) -> None:
        if target.kind == "call":
            self.read(target, certain)
        elif target.kind not in ("name", "member", "index"):  # It is a pattern, and a default in it is only read.
            has_default = target.kind in ("assign", "declare")
            for part in target.parts[:1] if has_default else target.parts:
                self._write(binding, part, certain)
            if has_default:
                self.read(target.parts[1], certain=False)
        elif access := self._access(target, certain):
            access.writes, access.replaces, access.value = True, not access.indirect, self._own(binding.parts[1])
            access.reads = access.indirect or binding.text not in ("=", "in", "value")
            access.declares = "value" if binding.kind == "declare" and not access.indirect else ""

    def _call(self, call: Term, certain: bool) -> None:
        callee, *arguments = call.parts
        if callee.kind in ("name", "member") and (own := self._own(callee)):
            self._effects.calls.append(Call(own.stop - 1, [self._own(argument) for argument in arguments]))
        if callee.kind != "member":
            self.read(callee, certain)
        elif access := self._access(callee.parts[0], certain):
            access.indirect, access.writes = True, matches(callee.text, CHANGING_METHODS)
        for argument in arguments:
            self.read(argument, certain)

    def _access(self, term: Term, certain: bool) -> Access | None:
        """Records the name at the root of `a.b[i].c`, and reads whatever else is in it."""
        root, member = term, None
        while root.kind in ("member", "index"):
            if root.kind == "index":
                self.read(root.parts[1], certain)
            else:
                member = own.stop - 1 if (own := self._own(root)) else None
            root = root.parts[0]
        if root.kind != "name":
            self.read(root, certain)
        elif own := self._own(root):
            self._effects.accesses.append(Access(own.start, member, certain=certain, indirect=root is not term))
            return self._effects.accesses[-1]
        return None

    def _own(self, term: Term) -> range:
        """Counts a term's tokens within the statement."""
        return range(bisect_left(self._positions, term.start), bisect_left(self._positions, term.end))


def _is_arithmetic(term: Term, operators: str) -> bool:
    """A divisor that is a name counts, and so do two names with any other of these operators between them."""
    if term.kind != "binary" or term.text not in tuple(operators):
        return False
    return all(part.kind in ("name", "member", "index") for part in term.parts[term.text == "/" :])
