"""An expression's nodes are lowered to terms, by the grammar's table."""

from collections.abc import Callable, Iterable
from itertools import pairwise
from typing import cast

from tree_sitter import Node

from fedvul.analysis.form import MAX_DEPTH, NOTHING, Term, TermKind
from fedvul.analysis.grammar.rules import Grammar, Rule
from fedvul.analysis.grammar.tokens import Tokens, is_interpolated

_NEGATED = {"not in": "in"}
_TYPED = ("declare", "cast")
#: Two comparisons share an operand of at most so many tokens, since nested ones would double at each level.
_MAX_SHARED = 12


class TermReader:
    """`closure` is called for each function inside an expression, and returns the index of its statement, or 0."""

    def __init__(self, grammar: Grammar, tokens: Tokens, closure: Callable[[Node, int], int]) -> None:
        self._grammar, self._tokens, self._closure = grammar, tokens, closure
        self.cut = False

    def read(self, nodes: Iterable[Node], depth: int) -> list[Term]:
        terms: list[Term] = []
        for node in nodes:
            terms += self._terms(node, depth + 1)
        return terms

    def one(self, nodes: list[Node], depth: int) -> Term:
        return _as_one(self.read(nodes, depth))

    def _terms(self, node: Node, depth: int) -> list[Term]:
        grammar, span = self._grammar, self._tokens.span(node)
        rule = grammar.term_rule(node)
        if not span or rule.kind == "skip":
            return []
        if rule.kind in ("name", "number"):
            return [Term(cast(TermKind, rule.kind), self._tokens.texts[span.start], (), span.start, span.stop)]
        if depth > MAX_DEPTH:
            self.cut = True
            return []
        if rule.kind in ("lambda", "other") and grammar.function_rule(node):
            index = self._closure(node, depth)
            return [Term("closure", str(index), (), span.start, span.stop)] if index else []
        if rule.kind == "group":
            return [self.one(grammar.select(node, rule, 0), depth)]
        if rule.kind == "splice":
            terms, shared = self.read(grammar.select(node, rule, 0), depth), self._text(grammar.select(node, rule, 1))
            return [term._replace(type=shared) for term in terms] if shared else terms
        kind, text, parts = self._parts(node, rule, span, depth)
        type_ = self._text(grammar.select(node, rule, 2 if kind == "declare" else 1)) if rule.kind in _TYPED else ""
        term = Term(cast(TermKind, kind), text, tuple(parts), span.start, span.stop, type_)
        if rule.kind == "unary":
            return [term, *self.read(grammar.select(node, rule, 1), depth)]
        if kind == "declare" and parts[1] is NOTHING and len(grammar.select(node, rule, 0)) > 1:
            return [term._replace(parts=(name, NOTHING), start=name.start, end=name.end) for name in parts[0].parts]
        return [term]

    def _parts(self, node: Node, rule: Rule, span: range, depth: int) -> tuple[str, str, list[Term]]:
        """Returns a term's kind, text and parts."""
        grammar, kind, first = self._grammar, rule.kind, self._tokens.texts[span.start]

        def nodes(part: int) -> list[Node]:
            return grammar.select(node, rule, part)

        def one(part: int) -> Term:
            return _as_one(self.read(grammar.select(node, rule, part), depth))

        match kind:
            case "constant":
                return kind, grammar.spellings.get(first, first), []
            case "string" if is_interpolated(grammar, node):
                return "format", "", self.read(grammar.children(node), depth)
            case "string" | "text" | "prose":
                return "string", first, []
            case "member":
                return kind, self._text(nodes(1)), [one(0)]
            case "keyword":
                return kind, self._text(nodes(0)).strip("\"'"), [one(1)]
            case "call" | "new":
                return "call", "new" if kind == "new" else "", [one(0), *self.read(nodes(1), depth)]
            case "method":
                callee, name = one(0), one(1)
                if callee is not NOTHING:
                    name = Term("member", name.text, (callee,), span.start, name.end)
                return "call", "", [name, *self.read(nodes(2), depth)]
            case "declare":
                return kind, "value", [one(0), one(1)]
            case "assign" | "each":
                operator = "in" if kind == "each" else "".join(self._operators(node)[-1:])
                target, value = one(0), one(1)
                return ("declare", "value", [target, value]) if value is NOTHING else (
                    "assign", operator if operator == "in" or operator.endswith("=") else "=", [target, value]
                )  # fmt: skip
            case "unary":
                operator, operand = "".join(self._operators(node)[:1]), one(0)
                return (
                    kind,
                    f"post{operator}" if operator in ("++", "--") and operand.start == span.start else operator,
                    [operand],
                )
            case "binary":
                return self._binary(self.read(nodes(0), depth), self._operators(node))
            case "cast":
                return kind, "", [one(0)]
            case "index":
                return kind, "", [one(0), one(1)]
            case "conditional":
                return kind, "", [one(0), one(1), one(2)]
        inside = [child for part in range(len(rule.selectors)) for child in nodes(part)]
        return "other" if kind == "lambda" else kind, "", self.read(inside, depth)

    def _binary(self, operands: list[Term], operators: list[str]) -> tuple[str, str, list[Term]]:
        """Turns `0 <= i < n` into two comparisons, and `a not in b` into the negation of `a in b`."""
        if len(operands) != len(operators) + 1 or not operators or NOTHING in operands or len(operands) > 4:
            return "other", "", operands
        if any(middle.end - middle.start > _MAX_SHARED for middle in operands[1:-1]):
            return "other", "", operands
        links = []
        for (left, right), operator in zip(pairwise(operands), operators, strict=True):
            link = Term("binary", _NEGATED.get(operator, operator), (left, right), left.start, right.end)
            links.append(link._replace(kind="unary", text="!", parts=(link,)) if operator in _NEGATED else link)
        whole = links[0]
        for link in links[1:]:
            whole = Term("binary", "&&", (whole, link), whole.start, link.end)
        return whole.kind, whole.text, list(whole.parts)

    def _operators(self, node: Node) -> list[str]:
        spellings = self._grammar.spellings
        return [spellings.get(child.type, child.type) for child in node.children if not child.is_named]

    def _text(self, nodes: list[Node]) -> str:
        texts = self._tokens.texts
        return " ".join(texts[position] for node in nodes for position in self._tokens.span(node)[:100])


def _as_one(terms: list[Term]) -> Term:
    if len(terms := [term for term in terms if term is not NOTHING]) > 1:
        return Term("list", "", tuple(terms), min(term.start for term in terms), max(term.end for term in terms))
    return terms[0] if terms else NOTHING
