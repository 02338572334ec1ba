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


class TermReader:
    """`closure` is called for each function inside an expression, and returns the index of its statement."""

    def __init__(self, grammar: Grammar, tokens: Tokens, closure: Callable[[Node, int], int]) -> None:
        self._grammar, self._tokens, self._closure = grammar, tokens, closure
        self.cut = False

    def read(self, nodes: Iterable[Node], depth: int) -> list[Term]:
        return [term for node in nodes for term in self._terms(node, depth + 1)]

    def one(self, nodes: list[Node], depth: int) -> Term:
        terms = self.read(nodes, depth)
        if len(terms) > 1:
            return Term("list", "", tuple(terms), min(term.start for term in terms), max(term.end for term in terms))
        return terms[0] if terms else NOTHING

    def _terms(self, node: Node, depth: int) -> list[Term]:
        grammar, span = self._grammar, self._tokens.span(node)
        rule = grammar.term_rule(node)
        self.cut |= depth > MAX_DEPTH
        if not span or rule.kind == "skip" or depth > MAX_DEPTH:
            return []
        if grammar.function_rule(node):
            return [Term("closure", str(self._closure(node, depth)), (), span.start, span.stop)]
        if rule.kind == "group":
            return [self.one(grammar.select(node, rule, 0), depth)]
        if rule.kind == "splice":
            terms, shared = self.read(grammar.select(node, rule, 0), depth), self._text(grammar.select(node, rule, 1))
            return [term._replace(type=shared) for term in terms] if shared else terms
        kind, text, parts = self._parts(node, rule, span, depth)
        type_ = self._text(grammar.select(node, rule, 2 if kind == "declare" else 1)) if kind in _TYPED else ""
        return [Term(cast(TermKind, kind), text, tuple(parts), span.start, span.stop, type_)]

    def _parts(self, node: Node, rule: Rule, span: range, depth: int) -> tuple[str, str, list[Term]]:
        """Returns a term's kind, text and parts."""
        grammar, kind, first = self._grammar, rule.kind, self._tokens.texts[span.start]

        def nodes(part: int) -> list[Node]:
            return grammar.select(node, rule, part)

        def one(part: int) -> Term:
            return self.one(nodes(part), depth)

        match kind:
            case "name" | "number":
                return kind, first, []
            case "constant":
                return kind, grammar.spellings.get(first, first), []
            case "string" if is_interpolated(grammar, node):
                return "format", "", self.read(node.named_children, depth)
            case "string" | "text":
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
                return kind, f"post{operator}" if operand.start == span.start else operator, [operand]
            case "binary":
                return self._binary([self.one([child], depth) for child in nodes(0)], self._operators(node))
            case "cast":
                return kind, "", [one(0)]
            case "index" | "conditional":
                return kind, "", [one(part) for part in range(len(rule.selectors))]
        return kind, "", [term for part in range(len(rule.selectors)) for term in self.read(nodes(part), depth)]

    def _binary(self, operands: list[Term], operators: list[str]) -> tuple[str, str, list[Term]]:
        """Turns `0 <= i < n` into two comparisons, and `a not in b` into the negation of `a in b`."""
        if len(operands) != len(operators) + 1 or not operators or NOTHING in operands or len(operands) > 4:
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
