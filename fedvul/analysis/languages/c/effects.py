"""A statement's effects are its reads, writes, declarations and calls. They depend only on its shape."""

from dataclasses import replace
from functools import lru_cache

from fedvul.analysis.form import Access, Call, Effects, Node
from fedvul.analysis.languages.c.syntax import Shape, tree_of

_NAMES = frozenset(("identifier", "type_identifier", "this"))  # `sizeof(x)` and `(x) - 1` may take x for a type
_WRAPPERS = frozenset(("parenthesized_expression", "cast_expression"))
_ASSIGNMENTS = frozenset(("assignment_expression", "init_declarator"))
_DECLARATIONS = frozenset(("declaration", "type_definition"))
_EXPRESSIONS = {"call_expression": "call", "assignment_expression": "assignment", "update_expression": "assignment"}


@lru_cache(maxsize=1 << 15)
def effects_of(kind: str, shape: Shape) -> Effects:
    """The result is shared among all statements of this shape, so it must not be changed."""
    nodes, indices, parse = tree_of(kind, shape)
    children = [[nodes[index] for index in own] for own in indices]
    effects = Effects(_simple_kind(nodes) if kind == "simple" else kind, nodes, parse)
    certain = [True] * len(nodes)
    for index, node in enumerate(nodes[1:], 1):
        certain[index] = certain[node.parent] and not _may_be_skipped(node, shape)
        if node.kind in _NAMES:
            is_declared = node.kind == "identifier" and _is_declared(node, nodes[node.parent])
            access = _declaration(node, nodes, children) if is_declared else _use(node, nodes, children, shape)
            effects.accesses += [replace(access, certain=certain[index])] if access else []
        elif node.kind == "argument_list" and nodes[node.parent].kind == "call_expression":
            arguments = [range(item.start, item.end) for item in children[index]]
            effects.calls += [Call(node.start - 1, arguments)] if shape[node.start - 1] == "a" else []
    if kind == "foreach" and shape[0] == "a":  # a macro, which by custom takes its cursor first
        for access in effects.accesses[1:2]:
            access.writes = True
    effects.arithmetic = any(
        _is_arithmetic(operands[0], operands[1], shape, effects.accesses)
        for node, operands in zip(nodes, children, strict=True)
        if node.kind == "binary_expression" and len(operands) == 2
    )
    return effects


def _simple_kind(nodes: list[Node]) -> str:
    if nodes[0].kind in _DECLARATIONS:
        return "declaration"
    return _EXPRESSIONS.get(nodes[1].kind, "expression") if len(nodes) > 1 else "expression"


def _may_be_skipped(node: Node, shape: Shape) -> bool:
    short_circuits = node.role == "right" and shape[node.start - 1] in ("&&", "||")
    return short_circuits or node.role in ("consequence", "alternative")


def _is_declared(name: Node, parent: Node) -> bool:
    unlabelled = not name.role and (parent.kind.endswith("_declarator") or parent.kind == "parameter_list")
    return name.role == "declarator" or unlabelled


def _declaration(name: Node, nodes: list[Node], children: list[list[Node]]) -> Access | None:
    access = Access(name.start, reads=False, writes=True, replaces=True, declares="value")
    owner = name.parent
    if nodes[owner].kind == "function_declarator" and nodes[0].kind != "declaration":
        return None  # the function's own name; in a body, `Buffer b(n);` looks the same
    while (kind := nodes[owner].kind).endswith("_declarator"):
        if access.declares == "value" and kind in ("array_declarator", "pointer_declarator"):
            access.declares = kind.removesuffix("_declarator")
        if kind == "init_declarator":
            access.value = range(children[owner][-1].start, nodes[owner].end)
        owner = nodes[owner].parent
    return access


def _use(name: Node, nodes: list[Node], children: list[list[Node]], shape: Shape) -> Access:
    """Climbs the expressions that lead into a name's storage, and finds what is done with it."""
    access, node = Access(name.start), name
    while True:
        parent = nodes[node.parent]
        if parent.kind in ("field_expression", "subscript_expression") and node.role == "argument":
            access.indirect = True
            if access.member is None and parent.kind == "field_expression" and parent.role != "function":
                access.member = parent.end - 1
        elif parent.kind == "pointer_expression":
            access.address = shape[parent.start] == "&"
            access.indirect |= not access.address
        elif parent.kind in ("update_expression", "delete_expression"):
            access.writes = True
            access.replaces |= parent.kind == "update_expression" and not access.indirect
        elif parent.kind == "binary_expression" and node.role == "left" and _operator(node, shape) in ("+", "-"):
            pass  # an offset from a pointer
        elif parent.kind not in _WRAPPERS or name.kind == "type_identifier":
            break
        node = parent
    siblings = children[node.parent]
    if parent.kind == "assignment_expression" and node.role == "left":
        access.writes, access.value = True, range(siblings[-1].start, parent.end)
        access.replaces |= not access.indirect
        access.reads = access.indirect or _operator(node, shape) != "="
    elif parent.kind in _ASSIGNMENTS:
        access.assigned_at = node.start
    elif parent.kind == "argument_list":
        access.argument = (parent.start - 1, siblings.index(node))
        access.writes |= access.address
    elif node.role == "right" and shape[node.start - 1] == ">>":
        access.writes |= nodes[0].kind == "expression_statement" and _is_extraction(parent, nodes, shape)
    return access


def _is_extraction(shift: Node, nodes: list[Node], shape: Shape) -> bool:
    """Recognises `in >> a >> b;`. A shift whose result is thrown away can only read from a stream."""
    while shift.role == "left" and _operator(shift, shape) == ">>":
        shift = nodes[shift.parent]
    return shift.parent == 0


def _operator(left: Node, shape: Shape) -> str:
    return "".join(shape[left.end : left.end + 1])


def _is_arithmetic(left: Node, right: Node, shape: Shape, accesses: list[Access]) -> bool:
    operator = _operator(left, shape)
    if operator not in ("+", "-", "*", "/", "%") or "a" not in shape[right.start : right.end]:
        return False
    joins_names = "a" in shape[left.start : left.end]
    return operator in "/%" or (joins_names and any(left.start in access.value for access in accesses))
