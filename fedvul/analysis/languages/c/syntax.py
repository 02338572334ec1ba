"""tree-sitter parses one statement at a time.

The parser sees only the statement's shape, in which every name is `a`. So neither names nor layout can change a tree,
any encoding parses, and most statements have been seen before.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from itertools import accumulate, chain
from typing import NamedTuple

import tree_sitter
import tree_sitter_c
import tree_sitter_cpp

from fedvul.analysis.form import Node
from fedvul.analysis.graph import Parse
from fedvul.analysis.languages.c.vocabulary import BASIC_TYPES, INTEGER_TYPES, is_name

#: A longer statement is read as bare tokens: the parser's recovery from errors is slow.
MAX_STATEMENT_TOKENS = 1000

#: This code goes before and after a statement, to make it a whole file.
_FRAMES = {"function": ("", "{}"), "switch": ("void a(){", "{}}"), "catch": ("void a(){try{}", "{}}")}
_PLAIN_FRAME = ("void a(){", ";}")
#: The C grammar would accept some statements with these, and misread them.
_CPP = frozenset(("::", "delete", "throw", "catch", "auto", "using", "template", "operator", "co_return")) | {
    f"{kind}_cast" for kind in ("static", "const", "dynamic", "reinterpret")
}
_WHOLE = ("_statement", "declaration", "_definition", "catch_clause", "for_range_loop")
_TRANSPARENT = frozenset(("translation_unit", "ERROR", "condition_clause", "character", "string_content"))


#: A shape is a statement's tokens, with every name as `a`, every number as `0` and every string as `""`.
Shape = tuple[str, ...]


@lru_cache(maxsize=1 << 16)
def shape_of(token: str) -> str:
    if token in INTEGER_TYPES:
        return "int"
    if is_name(token):
        return "a"
    if '"' in token and token[-1] != "'":
        return '""'
    if len(token) > 1 and token[-1] == "'":
        return "'c'"
    if token.lstrip(".")[:1].isdigit():
        return "0"
    return token if token.isascii() and token.isprintable() and token not in "'\\#" else "@"


class Tree(NamedTuple):
    nodes: list[Node]
    children: list[list[int]]  # of each node
    parse: Parse


@lru_cache(maxsize=1 << 15)
def tree_of(kind: str, shape: Shape) -> Tree:
    """The result is shared among all statements of this shape, so it must not be changed."""
    nodes, parse = _parsed(kind, shape)
    children: list[list[int]] = [[] for _ in nodes]
    for index, node in enumerate(nodes[1:], 1):
        children[node.parent].append(index)
    return Tree(nodes, children, parse)


def _parsed(kind: str, shape: Shape) -> tuple[list[Node], Parse]:
    """Returns the nodes in source order, the statement first. If no repair works, the tree is partial."""
    if not shape or kind in ("do", "try"):
        return [Node(kind, "", -1, 0, len(shape))], "clean"
    if len(shape) > MAX_STATEMENT_TOKENS:
        names = [Node("identifier", "", 0, index, index + 1) for index, token in enumerate(shape) if token == "a"]
        return [Node(kind, "", -1, 0, len(shape)), *names], "tokens"
    before, after = _FRAMES.get(kind, _PLAIN_FRAME)
    languages = ("cpp", "c") if not _CPP.isdisjoint(shape) or shape[:2] == ("a", "<") else ("c", "cpp")
    partial = None
    for attempt in chain([shape], repairs(shape)):
        text = f"{before} {' '.join(attempt)} {after}".encode()
        for language in languages:
            root = tree_sitter.Parser(grammar(language)).parse(text).root_node
            if not root.has_error:
                return _flattened(root, attempt, len(before) + 1), "clean" if attempt is shape else "repaired"
            partial = partial or root
    assert partial is not None
    return _flattened(partial, shape, len(before) + 1), "tokens"


@cache
def grammar(language: str) -> tree_sitter.Language:
    return tree_sitter.Language((tree_sitter_c if language == "c" else tree_sitter_cpp).language())


def _flattened(root: tree_sitter.Node, shape: Sequence[str], offset: int) -> list[Node]:
    """Lists the named nodes inside the frame. Errors leave none, since how code fails to parse gives labels away."""
    starts = list(accumulate((len(token) + 1 for token in shape), initial=offset))
    limit = starts.pop()
    nodes = [Node("", "", -1, 0, len(shape))]
    parents = [0]
    cursor = root.walk()
    while True:
        node, parent = cursor.node, parents[-1]
        assert node is not None
        if node.is_named and offset <= (first := node.start_byte) < min(last := node.end_byte, limit):
            kind, role = node.type, cursor.field_name or ""
            start, end = bisect_left(starts, first), bisect_left(starts, last)
            is_test = not parent and role == "condition" and kind == "parenthesized_expression"
            if len(nodes) == 1 and kind.endswith(_WHOLE) and not nodes[0].kind:
                nodes[0] = nodes[0]._replace(kind=kind)
            elif start < end and kind not in _TRANSPARENT and not is_test:
                nodes.append(Node(kind, role, parent, start, end))
                parent = len(nodes) - 1
        if cursor.goto_first_child():
            parents.append(parent)
            continue
        while not cursor.goto_next_sibling():
            if not cursor.goto_parent():
                return nodes
            parents.pop()


_TYPE_WORDS = BASIC_TYPES | {"struct", "union", "enum", "const"}


def repairs(shape: Shape) -> Iterator[list[str]]:
    """A token that a repair leaves out becomes empty, so that the others keep their places."""
    for repair in (_attributes, _type_arguments, _trailing_macros, _leading_macro, _gnu_jumps):
        if (repaired := repair(shape)) != list(shape):
            yield repaired


def _attributes(shape: Shape) -> list[str]:
    """Drops the macros in `static av_cold int f()`, `AVFrame av_unused *frame` and `char __user *p`."""
    tokens, previous = [], ""
    for token, following in zip(shape, (*shape[1:], ""), strict=True):
        before_type = following in _TYPE_WORDS or following in ("static", "inline")
        after_type = previous in BASIC_TYPES or previous == "a"
        between = (after_type and following in ("a", "*")) or (previous == "*" and following == "a")
        tokens.append("" if token == "a" and (before_type or between) else token)
        previous = tokens[-1] or previous
    return tokens


def _type_arguments(shape: Shape) -> list[str]:
    """Replaces the types in `va_arg(list, char *)` and `container_of(p, struct item, link)`."""
    tokens = list(shape)
    for start in range(2, len(shape)):
        if shape[start - 1] == "," or shape[start - 2 : start] == ("a", "("):
            end = start
            while end < len(shape) - 1 and (shape[end] in _TYPE_WORDS or shape[end] in ("a", "*")):
                end += 1
            if end > start and shape[end] in (",", ")") and (shape[start] in _TYPE_WORDS or shape[end - 1] == "*"):
                tokens[start:end] = [""] * (end - start - 1) + ["a"]
    return tokens


def _trailing_macros(shape: Shape) -> list[str]:
    """Drops the macro in `parse(count TSRMLS_CC, text)`."""
    threes = zip(("", *shape), shape, (*shape[1:], ""), strict=False)
    return [
        "" if token == "a" and previous in ("a", "0", ")", "]") and following in (",", ")") else token
        for previous, token, following in threes
    ]


def _leading_macro(shape: Shape) -> list[str]:
    """Drops the macro in `START_TIMER total += n;`."""
    return ["", *shape[1:]] if shape[:2] == ("a", "a") else list(shape)


def _gnu_jumps(shape: Shape) -> list[str]:
    """Repairs `case 1 ... 9:` and `goto *address;`."""
    if shape[:2] == ("goto", "*"):
        return ["", *shape[1:]]
    return ["-" if token == "..." and shape[0] == "case" else token for token in shape]
