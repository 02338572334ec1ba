"""The syntax tree of a C or C++ statement is lowered to terms. A partial tree gives partial terms."""

from collections.abc import Iterator, Sequence
from zlib import crc32

from fedvul.analysis.form import MAX_DEPTH, NOTHING, Statement, Term, TermKind
from fedvul.analysis.languages.c.syntax import Tree

_NAMES = frozenset(("identifier", "type_identifier", "this", "field_identifier"))
_CONSTANTS = {"NULL": "null", "nullptr": "null", "true": "true", "false": "false", "TRUE": "true", "FALSE": "false"}
_LEAVES: dict[str, TermKind] = {
    **dict.fromkeys(("number_literal", "char_literal"), "number"),
    **dict.fromkeys(("string_literal", "raw_string_literal", "concatenated_string"), "string"),
}
_PAIRS: dict[str, TermKind] = {"binary_expression": "binary", "assignment_expression": "assign"}
_UNARY = frozenset(("unary_expression", "pointer_expression", "update_expression", "delete_expression"))
_DECLARATIONS = frozenset(("declaration", "parameter_declaration", "optional_parameter_declaration"))
_RECORDS = {"struct_specifier": "struct", "union_specifier": "union"}
_WORDS = {"and": "&&", "or": "||", "not": "!", "not_eq": "!="}


def terms_of(statement: Statement, tree: Tree, tokens: Sequence[str]) -> tuple[Term, ...]:
    return tuple(_Lowering(statement.positions, tree, tokens).statement(statement.kind))


class _Lowering:
    """A node is an index into `nodes`."""

    def __init__(self, positions: Sequence[int], tree: Tree, tokens: Sequence[str]) -> None:
        self._positions, self._nodes, self._children = positions, tree.nodes, tree.children
        self._tokens = [tokens[position] for position in positions]

    def statement(self, kind: str) -> Iterator[Term]:
        root = self._nodes[0].kind
        if kind == "simple" and "{" in self._tokens:
            yield from map(self._record, reversed([at for at in range(len(self._nodes)) if self._body(at)]))
        if kind in ("function", "catch"):
            yield from self._parameters()
        elif root == "for_range_loop":
            target = next(self._declarations(0, 0), NOTHING)
            yield self._make("assign", "in", 0, *target.parts[:1] or (NOTHING,), self._role(0, "right", 0))
        elif root == "declaration":
            yield from self._declarations(0, 0)
        elif root == "type_definition":
            aliases = (term for term in self._declarations(0, 0) if term.text != "array" and term.parts[1] is NOTHING)
            yield from (term._replace(text="type", type=term.type.removeprefix("typedef ")) for term in aliases)
        elif kind not in ("label", "goto"):
            yield from (self._term(child, 0) for child in self._children[0] if not self._body(child))

    def _body(self, index: int) -> int:
        """Returns the node that holds the members of a struct or a union, or 0."""
        children = self._children[index] if self._nodes[index].kind in _RECORDS else []
        return next((child for child in children if self._nodes[child].role == "body"), 0)

    def _tag(self, index: int) -> str:
        """One that has no name is known by its text."""
        return self._role(index, "name", 0).text or f"struct{crc32(self._text(index).encode(errors='replace'))}"

    def _record(self, index: int) -> Term:
        """A bit field is left out, as its type does not give its range."""
        fields = [child for child in self._children[self._body(index)] if ":" not in self._text(child)]
        members = [member for child in fields for member in self._declarations(child, 0)]
        name = self._make("name", self._tag(index), index)
        return self._make("declare", _RECORDS[self._nodes[index].kind], index, name, NOTHING, *members)

    def _parameters(self) -> Iterator[Term]:
        """Yields one term a parameter, named or not, so that they line up with a call's arguments."""
        lists = [index for index, node in enumerate(self._nodes) if node.kind == "parameter_list"]
        old_style = [index for index in self._children[0] if self._nodes[index].kind == "declaration"]
        declared = {term.parts[0].text: term for index in old_style for term in self._declarations(index, 0)}
        for index in self._children[lists[0]] if lists else ():
            name = self._text(index)
            if name != "void":
                yield declared.get(name) or next(self._declarations(index, 0), self._make("nothing", "", index))

    def _term(self, index: int, depth: int) -> Term:
        node, children = self._nodes[index], self._children[index]
        kind, first = node.kind, self._tokens[node.start]
        if node.end - node.start == 1 and first in _CONSTANTS:
            return self._make("constant", _CONSTANTS[first], index)
        if kind in _NAMES:
            return self._make("name", first, index)
        if kind in _LEAVES:
            return self._make(_LEAVES[kind], self._text(index), index)
        if depth > MAX_DEPTH:
            return self._make("other", "", index)
        if kind in _DECLARATIONS:
            return self._make("other", "", index, *self._declarations(index, depth + 1))
        if kind == "qualified_identifier":
            return self._make("name", "".join(self._tokens[node.start : node.end]).removeprefix("std::"), index)
        if kind == "call_expression":
            return self._call(index, depth)
        if kind == "new_expression":
            return self._new(index, depth)
        if kind == "cast_expression":
            return self._make("cast", "", index, self._role(index, "value", depth), type_=self._type(index))
        if kind == "sizeof_expression":
            return self._sizeof(index, depth)
        parts = [self._term(child, depth + 1) for child in children]
        if kind in ("parenthesized_expression", "subscript_argument_list", "template_function") and parts:
            return parts[0]
        if kind in _PAIRS and len(parts) == 2:
            operator = self._tokens[self._nodes[children[0]].end]
            return self._make(_PAIRS[kind], _WORDS.get(operator, operator), index, *parts)
        if kind in _UNARY and len(parts) == 1:
            is_postfix = self._nodes[children[0]].start == node.start
            operator = f"post{self._tokens[node.end - 1]}" if is_postfix else _WORDS.get(first, first)
            return self._make("unary", operator, index, *parts)
        if kind == "field_expression" and len(parts) == 2:
            operator = self._tokens[self._nodes[children[0]].end]
            return self._make("member", parts[1].text, index, parts[0], type_=operator.strip("."))
        if kind == "subscript_expression" and len(parts) == 2:
            return self._make("index", "", index, *parts)
        if kind == "conditional_expression" and len(parts) == 3:
            return self._make("conditional", "", index, *parts)
        if kind == "comma_expression" and len(parts) == 2:
            return self._make("binary", ",", index, *parts)
        return self._make("list" if kind == "initializer_list" else "other", "", index, *parts)

    def _call(self, index: int, depth: int) -> Term:
        callee, arguments = self._role(index, "function", depth), self._arguments(index, depth)
        if callee.text.endswith("_cast") and len(arguments) == 1:
            template = self._nodes[self._children[index][0]]
            type_ = " ".join(self._tokens[template.start + 2 : template.end - 1])
            return self._make("cast", "", index, *arguments, type_=type_)
        return self._make("call", "", index, callee, *arguments)

    def _new(self, index: int, depth: int) -> Term:
        """`new T[n]` is a call of `new[]` with the count."""
        lengths = [child for child in self._children[index] if self._nodes[child].kind == "new_declarator"]
        arguments = [self._role(lengths[0], "length", depth)] if lengths else self._arguments(index, depth)
        callee = self._make("name", "new[]" if lengths else self._type(index), index)
        return self._make("call", "new", index, callee, *arguments, type_=self._type(index))

    def _sizeof(self, index: int, depth: int) -> Term:
        """The parser cannot tell a variable from a type here, so one name is given as both."""
        if not (type_ := self._type(index)):
            return self._make("unary", "sizeof", index, self._role(index, "value", depth))
        operand = self._make("name", type_, self._children[index][0]) if " " not in type_ else NOTHING
        return self._make("unary", "sizeof", index, operand, type_=type_)

    def _declarations(self, index: int, depth: int) -> Iterator[Term]:
        declarators = [child for child in self._children[index] if self._nodes[child].role == "declarator"]
        records = [self._tag(child) for child in self._children[index] if self._body(child)]
        for declarator in declarators:
            start = self._nodes[index].start + 2 * (self._nodes[index].kind == "for_range_loop")
            words = records or self._tokens[start : self._nodes[declarators[0]].start]
            yield self._declaration(declarator, words, self._role(index, "default_value", depth), depth)

    def _declaration(self, index: int, words: list[str], value: Term, depth: int) -> Term:
        """The type of an array is that of its elements, and the type of a pointer ends in `*`."""
        inner, form, dimensions = index, "value", list[Term]()
        while (kind := self._nodes[inner].kind).endswith("_declarator") and self._children[inner]:
            children = self._children[inner]
            if kind == "init_declarator":
                value = self._term(children[-1], depth + 1)
            elif kind == "array_declarator":
                form, dimensions = "array", [self._role(inner, "size", depth), *dimensions]
            elif kind == "pointer_declarator":
                form, words, dimensions = "pointer", [*words, "*"], []
            elif kind == "reference_declarator":
                words = [*words, "&"]
            elif kind == "function_declarator" and value is NOTHING:  # In a body, `Buffer b(n);` looks the same.
                value = self._make("other", "", inner)
            inner = next((child for child in children if self._nodes[child].role == "declarator"), children[0])
        target = self._make("name", self._tokens[self._nodes[inner].start], inner)
        return self._make("declare", form, index, target, value, *dimensions, type_=" ".join(words))

    def _arguments(self, index: int, depth: int) -> list[Term]:
        lists = (child for child in self._children[index] if self._nodes[child].role == "arguments")
        return [self._term(argument, depth + 1) for child in lists for argument in self._children[child]]

    def _role(self, index: int, role: str, depth: int) -> Term:
        for child in self._children[index]:
            if self._nodes[child].role == role:
                return self._term(child, depth + 1)
        return NOTHING

    def _type(self, index: int) -> str:
        return next((self._text(child) for child in self._children[index] if self._nodes[child].role == "type"), "")

    def _text(self, index: int) -> str:
        return " ".join(self._tokens[self._nodes[index].start : self._nodes[index].end])

    def _make(self, kind: TermKind, text: str, index: int, *parts: Term, type_: str = "") -> Term:
        node = self._nodes[index]
        return Term(kind, text, parts, self._positions[node.start], self._positions[node.end - 1] + 1, type_)
