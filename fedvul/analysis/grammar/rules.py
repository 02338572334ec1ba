"""A grammar's tables say what each type of node is, in the words of the one form."""

import re
from collections.abc import Mapping
from functools import cache
from typing import ClassVar, NamedTuple

from tree_sitter import Node

from fedvul.analysis.language import Language


class Frame(NamedTuple):
    """A frame goes around a function that is no valid file by itself, as a class goes around a method."""

    before: str
    after: str
    fits: str = ""  # a pattern that the function's start must match


class Rule(NamedTuple):
    kind: str
    selectors: tuple[str, ...]


class Grammar(Language):
    """A rule is a kind, and then a selector for each of its parts, such as `if condition consequence alternative`.

    A selector names a field of the node, a type of child, a child by its number, `*` for all children, or `-` for
    none. `a+b` takes both. Parts that are left out select nothing, except that a rule with no selector takes `*`.
    """

    #: Each is the path of a function that returns a grammar. They are tried in turn, until one finds no error.
    grammars: ClassVar[tuple[str, ...]]
    frames: ClassVar[tuple[Frame, ...]] = ()  #: One of these is tried first on a function that it fits.
    #: The kinds are `block` (statements), `class` (name, statements), `function` (parameters, body), `wrapper` (the
    #: function that it adds to), `with` (terms, body), `if` (test, body, else), `while` (test, body, else), `for`
    #: (start, test, step, body), `foreach` (target, values, body, else), `do` (body, test), `switch` (value, cases),
    #: `case` and `arm` (values, body; an arm never falls through), `try` (body, catches, what follows, resources),
    #: `catch` (target, body), `return`, `throw`, `break` and `continue`. Any other node is a simple statement.
    statements: ClassVar[Mapping[str, str]]
    #: The kinds are those of `Term`, and `group` (its one term), `splice` (terms, their type), `method` (object,
    #: name, arguments), `new` (type, arguments), `lambda` (parameters, body), `each` (target, values), `text` (a
    #: piece of a string) and `skip`. `declare` takes (target, value, type), and `cast` takes (value, type).
    terms: ClassVar[Mapping[str, str]]
    terminated: ClassVar[frozenset[str]] = frozenset()  #: These nodes get a `;` token if they have none.
    indented: ClassVar[frozenset[str]] = frozenset()  #: These get `{` and `}`, which stand for their indentation.
    #: These are the spellings of operators and constants that differ from C's, such as `and` for `&&`.
    spellings: ClassVar[Mapping[str, str]] = {}
    null: ClassVar[str] = "null"  #: It takes the place of a callback in the code at the top level.

    def is_comment(self, node: Node) -> bool:
        return node.type.endswith("comment")

    def is_wrapper(self, function: Node) -> bool:
        """Says whether a function only gives a file a scope of its own, so that its code is at the top level."""
        return False

    def statement_rule(self, node: Node) -> Rule:
        return _rule(self.statements.get(node.type, "simple"))

    def term_rule(self, node: Node) -> Rule:
        return _rule(self.terms.get(node.type, "other"))

    def function_rule(self, node: Node) -> Rule | None:
        """Returns the rule of a function that has a body, and None for any other node."""
        for rule in (self.statement_rule(node), self.term_rule(node)):
            if rule.kind in ("function", "lambda") and self.select(node, rule, 1):
                return rule
        return None

    def select(self, node: Node, rule: Rule, part: int) -> list[Node]:
        """Returns the children that fill one part of a rule."""
        found: list[Node] = []
        for selector in rule.selectors[part].split("+") if part < len(rule.selectors) else ():
            if selector == "*":
                found += self.children(node)
            elif selector.isdigit():
                found += self.children(node)[int(selector) : int(selector) + 1]
            elif selector != "-":
                in_field = [child for child in node.children_by_field_name(selector) if child.is_named]
                found += in_field or [child for child in node.named_children if child.type == selector]
        return [child for child in found if not self.is_comment(child)]

    def children(self, node: Node) -> list[Node]:
        return [child for child in node.named_children if not self.is_comment(child)]

    def frames_for(self, code: str) -> list[Frame]:
        return [*(frame for frame in self.frames if re.match(frame.fits, code)), Frame("", "")]


@cache
def _rule(text: str) -> Rule:
    kind, *selectors = text.split()
    return Rule(kind, tuple(selectors) or ("*",))
