"""A grammar's tables say what each type of node is, in the words of the one form."""

import re
from collections.abc import Mapping, Sequence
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
    selectors: tuple[tuple[str, ...], ...]


class Grammar(Language):
    """A rule is a kind, and then a selector for each of its parts, such as `if condition consequence alternative`.

    A selector names a field of the node, a type of child, a child by its number, `*` for all children, or `-` for
    none. `a+b` takes both, and `a.b` looks inside `a`. Parts that are left out select nothing, except that a rule with
    no selector takes `*`.
    """

    #: Each is the path of a function that returns a grammar. They are tried in turn, until one finds no error.
    grammars: ClassVar[tuple[str, ...]]
    frames: ClassVar[tuple[Frame, ...]] = ()  #: One of these is tried first on a function that it fits.
    #: Where a grammar lacks some syntax, each pattern's matches are in turn overwritten with its character.
    repairs: ClassVar[tuple[tuple[str, str], ...]] = ()
    #: The kinds are `block` (statements), `class` (name, statements, bases), `function` (parameters, body, owner),
    #: `wrapper` (what it adds to), `label` (name, statement), `with` (terms, body), `if` (test, body, else, start),
    #: `while` (test, body, else), `for` (start, test, step, body), `foreach` (target, values, body, else), `do` (body,
    #: test), `switch` and `match` (value, cases, start; a `break` passes through a match), `case` (values, body), `arm`
    #: (values, body, patterns; it never falls through), `try` (body, catches, finally, resources, else), `catch`
    #: (variable, body, test), `return` and `throw` (value), and `break`, `continue` and `goto` (label). Any other node
    #: is a simple statement.
    statements: ClassVar[Mapping[str, str]]
    #: The kinds are those of `Term`, and `group` (its one term), `splice` (terms, their type), `method` (object,
    #: name, arguments), `new` (type, arguments), `lambda` (parameters, body), `each` (target, values), `text` (a
    #: piece of a string), `prose` (text whose layout has no meaning) and `skip`. `declare` takes (target, value, type),
    #: `cast` takes (value, type), and `unary` takes (operand, anything else that it evaluates).
    terms: ClassVar[Mapping[str, str]]
    terminated: ClassVar[frozenset[str]] = frozenset()  #: These nodes get a `;` token if they have none.
    indented: ClassVar[frozenset[str]] = frozenset()  #: These get `{` and `}`, which stand for their indentation.
    hoisted: ClassVar[frozenset[str]] = frozenset()  #: What these declare lasts to the end of the function.
    #: These are the spellings of operators and constants that differ from C's, such as `and` for `&&`.
    spellings: ClassVar[Mapping[str, str]] = {}
    null: ClassVar[str] = "null"  #: It takes the place of a callback in the code at the top level.

    def is_comment(self, node: Node) -> bool:
        return node.type.endswith("comment")

    def is_wrapper(self, function: Node, around: Sequence[Node]) -> bool:
        """Says whether a function only gives a file a scope of its own, so that its code is at the top level.

        `around` has the nearest few nodes that hold the function, from the inside out.
        """
        return False

    def statement_rule(self, node: Node) -> Rule:
        return rule_of(self.statements.get(node.type, "simple"))

    def term_rule(self, node: Node) -> Rule:
        return rule_of(self.terms.get(node.type, "other"))

    def function_rule(self, node: Node) -> Rule | None:
        """Returns the rule of a function that has a body, and None for any other node."""
        rule = rule_of(self.statements.get(type_ := node.type) or self.terms.get(type_, "other"))
        return rule if rule.kind in ("function", "lambda") and self.select(node, rule, 1) else None

    def select(self, node: Node, rule: Rule, part: int) -> list[Node]:
        """Returns the children that fill one part of a rule."""
        found: list[Node] = []
        for selector in rule.selectors[part] if part < len(rule.selectors) else ():
            found += self._selected(node, selector)
        return found

    def _selected(self, node: Node, selector: str) -> list[Node]:
        if selector == "*":
            return self.children(node)
        if selector.isdigit():
            return self.children(node)[int(selector) : int(selector) + 1]
        if "." in selector:
            outer, _, inner = selector.partition(".")
            return [found for child in self._selected(node, outer) for found in self._selected(child, inner)]
        if in_field := node.children_by_field_name(selector):
            return [child for child in in_field if child.is_named and not child.is_extra]
        return [child for child in node.named_children if child.type == selector]

    def children(self, node: Node) -> list[Node]:
        return [child for child in node.named_children if not self.is_comment(child)]

    def frames_for(self, code: str) -> list[Frame]:
        return [*(frame for frame in self.frames if re.match(frame.fits, code)), Frame("", "")]


@cache
def rule_of(text: str) -> Rule:
    kind, *selectors = text.split()
    return Rule(kind, tuple(() if part == "-" else tuple(part.split("+")) for part in selectors or "*"))
