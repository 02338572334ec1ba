"""A function's tree is lowered to the nested statements of the one form."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tree_sitter import Node

from fedvul.analysis.form import MAX_DEPTH, MAX_STATEMENTS, NOTHING, Effects, Form, Outline, Statement, Term
from fedvul.analysis.grammar.effects import effects_of
from fedvul.analysis.grammar.parsing import Tree
from fedvul.analysis.grammar.rules import Grammar, Rule
from fedvul.analysis.grammar.terms import TermReader
from fedvul.analysis.grammar.tokens import Tokens
from fedvul.analysis.graph import Parse

_JUMPS = ("return", "throw", "break", "continue")


@dataclass(slots=True)
class _Place:
    """A place is the list that the next statement joins."""

    owner: int
    into: list[int]
    scope: int


class GrammarForm(Form):
    """`finally` and a loop's `else` follow their statement, and a jump to a label leaves the innermost loop."""

    def __init__(self, grammar: Grammar, tree: Tree, first_line: int) -> None:
        self._grammar, self._tokens = grammar, Tokens(grammar, tree)
        self._reader = TermReader(grammar, self._tokens, self._closure)
        self._statements = [Statement("function", (), (), -1, 0)]
        self._terms: list[tuple[Term, ...]] = [()]
        self._parses: list[Parse] = ["clean"]
        self._scope_ends = [MAX_STATEMENTS * 2]
        self._place = _Place(0, self._statements[0].body, 0)
        self._cut = tree.cut

        if function := self._only_function(tree):
            self._statements[0].positions = self._statements[0].span = range(self._body_start(function))
            self._terms[0] = tuple(self._parameters(function, 0))
            self._function_body(function, 0)
        else:
            self._block([tree.root], 0)
        self._add("exit", ())
        self._statements[0].body.pop()
        cut, tokens = self._cut or self._reader.cut, self._tokens
        self.outline = Outline(
            tokens.texts, tokens.lines(first_line), self._statements, self._scope_ends, tree.root.has_error, cut
        )

    def effects(self) -> list[Effects]:
        return list(map(effects_of, self._statements, self._terms, self._parses))

    def terms(self) -> list[tuple[Term, ...]]:
        return self._terms

    def _only_function(self, tree: Tree) -> Node | None:
        """Finds the function that is all of the code, apart from its decorators and any brackets around it."""
        node = tree.root
        while not self._grammar.function_rule(node):
            rule = self._grammar.statement_rule(node)
            inner = [child for child in self._grammar.children(node) if self._tokens.span(child)]
            if rule.kind == "wrapper":
                inner = self._grammar.select(node, rule, 0)
            elif node.start_byte >= tree.shift and rule.kind != "block" and node.type != "expression_statement":
                return None
            if len(inner := [child for child in inner if child.type != "decorator"]) != 1:
                return None
            node = inner[0]
        return node

    def _block(self, nodes: Iterable[Node], depth: int) -> None:
        for node in nodes:
            if depth > MAX_DEPTH or len(self._statements) >= MAX_STATEMENTS:
                self._cut = True
            elif self._tokens.span(node):
                self._statement(node, depth + 1)

    def _statement(self, node: Node, depth: int) -> None:
        rule = self._grammar.statement_rule(node)
        parts = [self._grammar.select(node, rule, part) for part in range(4)]
        match rule.kind:
            case "block" | "wrapper":
                self._block(parts[0], depth)
            case "class":
                self._block(parts[1], depth)
            case "function" if parts[1]:
                self._closure(node, depth)
            case "with":
                self._add_head("simple", node, parts[1], self._reader.read(parts[0], depth))
                self._block(parts[1], depth)
            case "if":
                self._if(node, depth)
            case "while" | "switch":
                index = self._add_head(rule.kind, node, parts[1], self._reader.read(parts[0], depth))
                self._nest(index, parts[1], depth)
                self._block(parts[2], depth)
            case "foreach":
                target, values = self._reader.one(parts[0], depth), self._reader.one(parts[1], depth)
                binding = Term("assign", "in", (target, values), target.start, max(target.end, values.end))
                self._nest(self._add_head("foreach", node, parts[2], [binding]), parts[2], depth)
                self._block(parts[3], depth)
            case "for":
                self._for(node, parts, depth)
            case "do":
                self._do(node, parts, depth)
            case "case" | "arm":
                self._case(node, rule, parts, depth)
            case "try":
                self._block(parts[3], depth)
                index = self._add("try", self._tokens.span(node)[:1])
                self._nest(index, parts[0], depth)
                self._nest(index, parts[1], depth, is_tail=True)
                self._block(parts[2], depth)
            case "catch":
                self._nest(self._add_head("catch", node, parts[1], self._reader.read(parts[0], depth)), parts[1], depth)
            case kind if kind in _JUMPS:
                self._add(kind, self._whole(node), self._reader.read(parts[0], depth), node)
            case _ if node.is_error and any(child.type in self._grammar.statements for child in node.named_children):
                self._block(parts[0], depth)
            case _ if self._tokens.texts[self._tokens.span(node).start] != ";":
                self._add("simple", self._whole(node), self._reader.read([node], depth), node)

    def _if(self, node: Node, depth: int) -> None:
        """Follows a chain of `else if` in a loop, since real ones are longer than the limit on depth."""
        grammar, outer, rest = self._grammar, self._place, [node]
        while (
            rest and (rule := grammar.statement_rule(rest[0])).kind == "if" and len(self._statements) < MAX_STATEMENTS
        ):
            test, body, others = (grammar.select(rest[0], rule, part) for part in range(3))
            index = self._add_head("if", rest[0], body, self._reader.read(test, depth))
            self._nest(index, body, depth)
            self._place, rest = _Place(index, self._statements[index].tail, outer.scope), others + rest[1:]
            if len(rest) == 1 and rest[0].type == "else_clause" and len(inner := grammar.children(rest[0])) == 1:
                rest = inner
        self._nest(self._place.owner, rest, depth, is_tail=True)
        self._place = outer

    def _for(self, node: Node, parts: list[list[Node]], depth: int) -> None:
        start, test, step, body = parts
        head = self._head(node, body)
        first, last = (
            [position for clause in clauses for position in self._tokens.span(clause)] for clauses in (start, step)
        )
        if terms := self._reader.read(start, depth):
            self._statements[self._add("simple", first, terms)].span = head
        apart = {*first, *last}
        index = self._add("for", [at for at in head if at not in apart], self._reader.read(test, depth))
        self._statements[index].span = head
        outer, self._place = self._place, _Place(index, self._statements[index].tail, self._place.scope)
        if terms := self._reader.read(step, depth):
            self._statements[self._add("simple", last, terms)].span = head
        self._place = outer
        self._nest(index, body, depth)

    def _do(self, node: Node, parts: list[list[Node]], depth: int) -> None:
        whole = self._whole(node)
        index = self._add("do", whole[:1])
        self._nest(index, parts[0], depth)
        outer, self._place = self._place, _Place(index, self._statements[index].tail, self._place.scope)
        start = max((self._whole(body).stop for body in parts[0]), default=whole.start)
        self._add("do_while", range(start, whole.stop), self._reader.read(parts[1], depth))
        self._place = outer

    def _case(self, node: Node, rule: Rule, parts: list[list[Node]], depth: int) -> None:
        """The body is whatever the values are not, as some grammars give it no field."""
        body = [child for child in parts[1] if child not in parts[0]]
        words = [self._tokens.texts[position] for position in self._head(node, body)]
        kind = "default" if words[:1] == ["default"] or words == ["case", "_", ":"] else "case"
        index = self._add_head(kind, node, body, self._reader.read(parts[0], depth))
        if rule.kind == "arm":
            self._nest(index, body, depth)
        else:
            self._block(body, depth)

    def _closure(self, function: Node, depth: int) -> int:
        head = range(self._tokens.span(function).start, self._body_start(function))
        index = self._add("closure", head, self._parameters(function, depth))
        outer = self._enter(index, self._statements[index].body)
        self._statements[index].scope = self._place.scope  # Its parameters end with it.
        self._function_body(function, depth + 1)
        self._leave(outer)
        return index

    def _parameters(self, function: Node, depth: int) -> list[Term]:
        terms = self._reader.read(self._part(function, 0), depth)
        return [term if term.kind == "declare" else _declared(term) for term in terms]

    def _function_body(self, function: Node, depth: int) -> None:
        for body in self._part(function, 1):
            if self._grammar.statement_rule(body).kind == "block":
                self._block([body], depth)
            else:  # An expression is the function's value.
                self._add("return", self._tokens.span(body), self._reader.read([body], depth), body)

    def _body_start(self, function: Node) -> int:
        return self._head(function, self._part(function, 1)).stop

    def _part(self, function: Node, part: int) -> list[Node]:
        rule = self._grammar.function_rule(function)
        return self._grammar.select(function, rule, part) if rule else []

    def _head(self, node: Node, body: list[Node]) -> range:
        span = self._tokens.span(node)
        if not body:
            return span
        end = self._tokens.span(body[0]).start
        return range(span.start, end - (end > span.start and self._tokens.texts[end - 1] == "{"))

    def _whole(self, node: Node) -> range:
        span, texts = self._tokens.span(node), self._tokens.texts
        ends_later = texts[span.stop : span.stop + 1] == [";"] and texts[span.stop - 1] != ";"
        return range(span.start, span.stop + ends_later)

    def _add_head(self, kind: str, node: Node, body: list[Node], terms: Sequence[Term]) -> int:
        return self._add(kind, self._head(node, body), terms)

    def _add(self, kind: str, positions: Sequence[int], terms: Sequence[Term] = (), node: Node | None = None) -> int:
        closures = [part for term in terms for part in term.walk() if part.kind == "closure"]
        if closures:
            inside = {position for closure in closures for position in range(closure.start, closure.end)}
            positions = tuple(position for position in positions if position not in inside)
        place = self._place
        place.into.append(len(self._statements))
        span = positions if isinstance(positions, range) else tuple(positions)
        self._statements.append(Statement(kind, span, span, place.owner, place.scope))
        self._terms.append(tuple(term for term in terms if term is not NOTHING))
        self._parses.append("clean" if not node or not node.has_error else "tokens" if node.is_error else "repaired")
        return place.into[-1]

    def _nest(self, owner: int, nodes: list[Node], depth: int, is_tail: bool = False) -> None:
        statement = self._statements[owner]
        outer = self._enter(owner, statement.tail if is_tail else statement.body)
        self._block(nodes, depth)
        self._leave(outer)

    def _enter(self, owner: int, into: list[int]) -> _Place:
        outer, self._place = self._place, _Place(owner, into, len(self._scope_ends))
        self._scope_ends.append(self._scope_ends[0])
        return outer

    def _leave(self, outer: _Place) -> None:
        self._scope_ends[self._place.scope] = len(self._statements)
        self._place = outer


def _declared(parameter: Term) -> Term:
    target, value = parameter.parts if parameter.kind == "assign" else (parameter, NOTHING)
    return Term("declare", "value", (target, value), parameter.start, parameter.end)
