"""A function's tree is lowered to the nested statements of the one form."""

from collections import deque
from collections.abc import Iterable, Sequence

from tree_sitter import Node

from fedvul.analysis.form import MAX_DEPTH, MAX_STATEMENTS, MAX_TOKENS, NOTHING, Term
from fedvul.analysis.grammar.builder import Builder
from fedvul.analysis.grammar.parsing import Tree
from fedvul.analysis.grammar.rules import Grammar, Rule
from fedvul.analysis.grammar.terms import TermReader
from fedvul.analysis.grammar.tokens import Tokens
from fedvul.analysis.graph import Parse


class GrammarForm(Builder):
    """`finally` and a loop's `else` follow their statement, in the same block."""

    def __init__(self, grammar: Grammar, tree: Tree, first_line: int, scale: int = 1) -> None:
        super().__init__(scale * MAX_STATEMENTS)
        self._grammar, self._tokens = grammar, Tokens(grammar, tree, scale * MAX_TOKENS)
        self._reader = TermReader(grammar, self._tokens, self._closure)
        self._cut = tree.cut or self._tokens.cut
        if function := self._only_function(tree):
            self._statements[0].positions = self._statements[0].span = range(self._body_start(function))
            self._terms[0] = tuple(self._parameters(function, 0))
            self._function_body(function, 0)
        else:
            self._block([tree.root], 0)
        tokens = self._tokens
        self._finish(tokens.texts, tokens.lines(first_line), tree.root.has_error, self._cut or self._reader.cut)

    def _only_function(self, tree: Tree) -> Node | None:
        """Finds the function that is all of the code, apart from its decorators and any frame around it."""
        node = tree.root
        while self._function_rule(node).kind not in ("function", "lambda"):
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

    def _block(self, nodes: Iterable[Node], depth: int) -> list[int]:
        """Returns the statements that it adds to the current block."""
        into, before = self._place.into, len(self._place.into)
        for node in nodes:
            if depth > MAX_DEPTH or self._is_full():
                self._cut = True
            elif self._tokens.span(node):
                self._statement(node, depth + 1)
        return into[before:]

    def _statement(self, node: Node, depth: int) -> None:
        rule, read = self._grammar.statement_rule(node), self._reader.read
        if rule.kind == "simple":
            return self._simple(node, depth)
        parts = [self._grammar.select(node, rule, part) for part in range(5)]
        jumps = len(self._jumps)
        match rule.kind:
            case "block" if depth > 1 and self._tokens.texts[self._tokens.span(node).start] == "{":
                with self._scope(self._place.owner, self._place.into):
                    self._block(parts[0], depth)
            case "block":
                self._block(parts[0], depth)
            case "wrapper":
                self._block([child for child in node.named_children if child.type == "decorator"] + parts[0], depth)
            case "class":
                if bases := read(parts[2], depth):
                    self._add("simple", self._head(node, parts[1]), bases)
                self._block(parts[1], depth)
            case "function" if parts[1]:
                self._closure(node, depth)
            case "label":
                self._add("label", self._head(node, parts[1]))
                labelled = self._block(parts[1], depth)
                self._aim(self._claim(jumps, self._label(parts[0])), labelled)
            case "with":
                self._add("simple", self._head(node, parts[1]), read(parts[0], depth))
                self._block(parts[1], depth)
            case "if":
                self._if(node, depth)
            case "switch" | "match":
                start = self._start(parts[2], depth)
                index = self._add("switch", _without(self._head(node, parts[1]), start), read(parts[0], depth))
                self._nest(index, parts[1], depth)
                if rule.kind == "switch":
                    self._aim(self._claim(jumps, kinds=("break",)), [index])
            case "while":
                index = self._add("while", self._head(node, parts[1]), read(parts[0], depth))
                self._loop(index, parts[1], parts[2], depth)
            case "foreach":
                target, values = self._reader.one(parts[0], depth), self._reader.one(parts[1], depth)
                binding = Term(
                    "assign", "in", (target, values), target.start or values.start, max(target.end, values.end)
                )
                self._loop(self._add("foreach", self._head(node, parts[2]), [binding]), parts[2], parts[3], depth)
            case "for":
                self._for(node, parts, depth)
            case "do":
                self._do(node, parts, depth)
            case "case" | "arm":
                self._case(node, rule, parts, depth)
            case "try":
                self._try(node, parts, depth)
            case "catch":
                terms = [*map(_declared, read(parts[0], depth)), *(tests := read(parts[2], depth))]
                index = self._add("catch", self._head(node, parts[1]), terms)
                self._statements[index].may_decline = bool(tests) or any(term.type for term in terms)
                self._nest(index, parts[1], depth)
            case "return" | "throw":
                self._add(rule.kind, self._whole(node), read(parts[0], depth), _parse(node))
            case "break" | "continue" | "goto":
                self._jumps.append((self._add(rule.kind, self._whole(node)), self._label(parts[0])))
            case _:
                self._simple(node, depth)

    def _simple(self, node: Node, depth: int) -> None:
        if node.is_error and any(child.type in self._grammar.statements for child in node.named_children):
            self._block(self._grammar.children(node), depth)
        elif self._tokens.texts[self._tokens.span(node).start] != ";" or node.is_error:
            index = self._add("simple", self._whole(node), self._reader.read([node], depth), _parse(node))
            if node.type in self._grammar.hoisted:
                self._statements[index].scope = self._function_scope

    def _start(self, nodes: list[Node], depth: int) -> list[int]:
        """Adds a clause of a head as a statement, and returns its tokens."""
        positions = [position for node in nodes for position in self._tokens.span(node)]
        if terms := self._reader.read(nodes, depth):
            self._add("simple", positions, terms)
        return positions if terms else []

    def _if(self, node: Node, depth: int) -> None:
        """Follows a chain of `else if` in a loop, since real ones are longer than the limit on depth."""
        grammar, outer, rest = self._grammar, self._place, deque([node])
        while rest and (rule := grammar.statement_rule(rest[0])).kind == "if" and not self._is_full():
            node = rest.popleft()
            test, body, others, first = (grammar.select(node, rule, part) for part in range(4))
            start = self._start(first, depth)
            index = self._add("if", _without(self._head(node, body), start), self._reader.read(test, depth))
            self._nest(index, body, depth)
            self._move_to_tail(index)
            rest.extendleft(reversed(others))
            if len(rest) == 1 and rest[0].type == "else_clause" and len(inner := grammar.children(rest[0])) == 1:
                rest = deque(inner)
        self._nest(self._place.owner, rest, depth, is_tail=True)
        self._place = outer

    def _loop(self, index: int, body: list[Node], otherwise: list[Node], depth: int) -> None:
        """A `break` leaves a loop's `else` behind too."""
        jumps = len(self._jumps)
        self._nest(index, body, depth)
        self._aim(self._claim(jumps, kinds=("continue",)), [index])
        self._aim(self._claim(jumps), [index, *self._block(otherwise, depth)])

    def _for(self, node: Node, parts: list[list[Node]], depth: int) -> None:
        start, test, step, body = parts[:4]
        head, outer = self._head(node, body), self._place
        if first := self._start(start, depth):
            self._statements[-1].span = head
        last = [position for clause in step for position in self._tokens.span(clause)]
        index = self._add("for", _without(head, first + last), self._reader.read(test, depth))
        self._statements[index].span = head
        self._move_to_tail(index)
        if self._start(step, depth):
            self._statements[-1].span = head
        self._place = outer
        self._loop(index, body, [], depth)

    def _do(self, node: Node, parts: list[list[Node]], depth: int) -> None:
        whole, outer = self._whole(node), self._place
        index = self._add("do", whole[:1])
        self._loop(index, parts[0], [], depth)
        self._move_to_tail(index)
        start = max((self._whole(body).stop for body in parts[0]), default=whole.start)
        self._add("do_while", range(start, whole.stop), self._reader.read(parts[1], depth))
        self._place = outer

    def _case(self, node: Node, rule: Rule, parts: list[list[Node]], depth: int) -> None:
        """The body is whatever the values are not, as some grammars give it no field."""
        values = set(parts[0])
        body = [child for child in parts[1] if child not in values]
        head = self._head(node, body)
        words = self._tokens.texts[head.start : head.stop]
        kind = "default" if words[:1] == ["default"] or words == ["case", "_", ":"] else "case"
        patterns = [
            _declared(pattern) if any(term.kind == "name" for term in pattern.walk()) else pattern
            for pattern in self._reader.read(parts[2], depth)
        ]
        index = self._add(kind, head, patterns + self._reader.read(parts[0], depth))
        if parts[2]:  # Its values are then guards.
            self._statements[index].may_decline, self._statements[index].scope = bool(values), self._function_scope
        if rule.kind == "case":
            self._block(body, depth)
        elif not self._nest(index, body, depth):
            self._add("break", ())

    def _try(self, node: Node, parts: list[list[Node]], depth: int) -> None:
        body, catches, final, resources, otherwise = parts
        self._block(resources, depth)
        index = self._add("try", self._tokens.span(node)[:1])
        self._nest(index, body, depth)
        self._nest(index, catches, depth, is_tail=True)
        self._statements[index].otherwise = self._nest(index, otherwise, depth)
        self._statements[index].final = self._block(final, depth)

    def _nest(self, owner: int, nodes: Iterable[Node], depth: int, is_tail: bool = False) -> list[int]:
        with self._inside(owner, is_tail):
            return self._block(nodes, depth)

    def _closure(self, function: Node, depth: int) -> int:
        if self._is_full():
            self._cut = True
            return 0
        head = range(self._tokens.span(function).start, self._body_start(function))
        index = self._add("closure", head, self._parameters(function, depth + 1))
        outer = self._function_scope
        with self._inside(index):
            self._statements[index].scope = self._function_scope = self._place.scope  # Its parameters end with it.
            self._function_body(function, depth + 1)
        self._function_scope = outer
        return index

    def _parameters(self, function: Node, depth: int) -> list[Term]:
        return list(map(_declared, self._reader.read(self._part(function, 0), depth)))

    def _function_body(self, function: Node, depth: int) -> None:
        for body in self._part(function, 1):
            if self._grammar.statement_rule(body).kind == "block":
                self._block([body], depth)
            else:  # An expression is the function's value.
                self._add("return", self._tokens.span(body), self._reader.read([body], depth), _parse(body))

    def _body_start(self, function: Node) -> int:
        return self._head(function, self._part(function, 1)).stop

    def _function_rule(self, node: Node) -> Rule:
        rule = self._grammar.statement_rule(node)
        return rule if rule.kind == "function" else self._grammar.term_rule(node)

    def _part(self, function: Node, part: int) -> list[Node]:
        return self._grammar.select(function, self._function_rule(function), part)

    def _label(self, nodes: list[Node]) -> str:
        return "".join(self._tokens.texts[position] for node in nodes for position in self._tokens.span(node)[:1])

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


def _parse(node: Node) -> Parse:
    return "clean" if not node.has_error else "tokens" if node.is_error else "repaired"


def _without(head: range, positions: list[int]) -> Sequence[int]:
    apart = set(positions)
    return [position for position in head if position not in apart] if apart else head


def _declared(parameter: Term) -> Term:
    if parameter.kind == "declare":
        return parameter
    target, value = parameter.parts if parameter.kind == "assign" else (parameter, NOTHING)
    return Term("declare", "value", (target, value), parameter.start, parameter.end)
