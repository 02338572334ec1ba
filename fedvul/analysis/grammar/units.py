"""A file's units are its outermost functions, and the code at its top level."""

import re
from bisect import bisect_right
from typing import NamedTuple

from tree_sitter import Node

from fedvul.analysis.form import TOP_LEVEL, Function
from fedvul.analysis.grammar.parsing import Tree
from fedvul.analysis.grammar.rules import Grammar

_MAX_NAME = 80
_CALLS = ("call", "method", "new")
_BINDINGS = ("assign", "declare", "keyword")


class _Unit(NamedTuple):
    name: str
    start: int
    end: int
    is_value: bool  # whether an expression would have a gap without it


def units(grammar: Grammar, tree: Tree, nested: bool) -> list[Function]:
    found: list[_Unit] = []
    outermost: list[_Unit] = []
    runs = False  # whether the top level holds more than imports and definitions
    # Each node comes with those around it, since tree-sitter finds a parent by starting from the root.
    waiting: list[tuple[Node, tuple[Node, ...], str, bool]] = [(tree.root, (), "", False)]
    while waiting:
        node, around, scope, is_held = waiting.pop()
        rule = grammar.function_rule(node)
        if rule and (is_held or not grammar.is_wrapper(node)):
            scope += _name(grammar, tree, node, around)
            whole = _whole(grammar, node, around)
            unit = _Unit(
                scope, _start(tree, whole), _end(grammar, tree, whole), rule.kind == "lambda" and whole is node
            )
            found.append(unit)
            outermost += [] if is_held else [unit]
            if not nested:
                continue
            scope, is_held = f"{scope}.", True
        elif (rule := grammar.statement_rule(node)).kind == "class":
            scope += "".join(f"{_short(tree, name)}." for name in grammar.select(node, rule, 0))
        runs = runs or (not is_held and _runs(grammar, node))
        # A function's decorators belong to it, and not to the top level.
        wrapped = filter(grammar.function_rule, grammar.select(node, rule, 0) if rule.kind == "wrapper" else ())
        children = list(wrapped) or node.named_children
        waiting += [(child, (node, *around[:3]), scope, is_held) for child in reversed(children)]

    text = tree.text
    line_starts = [0, *(match.end() for match in re.finditer("\n", text))]
    functions = [
        Function(name, bisect_right(line_starts, start), bisect_right(line_starts, end - 1), text[start:end])
        for name, start, end, _ in found
    ]
    if runs:
        functions.append(_top_level(grammar, tree, outermost))
    return sorted(functions, key=lambda function: (function.first_line, function.name != TOP_LEVEL))


def _top_level(grammar: Grammar, tree: Tree, functions: list[_Unit]) -> Function:
    """Takes the functions out and keeps their line ends, so that every line keeps its number."""
    text, pieces = tree.text, []
    position = first = tree.start((grammar.children(tree.root) or [tree.root])[0])
    for _, start, end, is_value in functions:
        pieces += [text[position:start], grammar.null if is_value else "", "\n" * text.count("\n", start, end)]
        position = end
    code = "".join([*pieces, text[position:]]).rstrip()
    first_line = 1 + text.count("\n", 0, first) + code.count("\n", 0, len(code) - len(code.lstrip()))
    return Function(TOP_LEVEL, first_line, first_line + code.lstrip().count("\n"), code.lstrip())


def _runs(grammar: Grammar, node: Node) -> bool:
    rule = grammar.term_rule(node)
    if rule.kind in ("assign", "declare"):
        return any(not grammar.function_rule(value) for value in grammar.select(node, rule, 1))
    return rule.kind in _CALLS or node.is_error


def _whole(grammar: Grammar, function: Node, around: tuple[Node, ...]) -> Node:
    """Adds the decorators or the `export` before a function."""
    return around[0] if around and grammar.statement_rule(around[0]).kind == "wrapper" else function


def _start(tree: Tree, node: Node) -> int:
    """TypeScript's grammar puts a method's decorators beside it."""
    while (before := node.prev_named_sibling) and before.type == "decorator":
        node = before
    return tree.start(node)


def _end(grammar: Grammar, tree: Tree, node: Node) -> int:
    """An indented block may take in the comments after its last statement."""
    while last := next((child for child in reversed(node.children) if not child.is_extra or child.is_error), None):
        if last.start_byte == last.end_byte:
            break
        node = last
    return tree.end(node)


def _name(grammar: Grammar, tree: Tree, function: Node, around: tuple[Node, ...]) -> str:
    """A function with no name of its own takes that of what it is assigned to, or of the call that it is given to."""
    if name := function.child_by_field_name("name"):
        return _short(tree, name)
    for holder in around:
        rule = grammar.term_rule(holder)
        if rule.kind in _BINDINGS and (targets := grammar.select(holder, rule, 0)):
            return _short(tree, targets[0])
        if rule.kind in _CALLS:
            return _callback_name(grammar, tree, holder)
        if rule.kind not in ("group", "splice", "cast"):
            break
    return "<anonymous>"


def _callback_name(grammar: Grammar, tree: Tree, call: Node) -> str:
    """Gives `<app.get '/users'>`, since a first argument that is a string usually tells callbacks apart."""
    rule = grammar.term_rule(call)
    callee = [node for part in range(len(rule.selectors) - 1) for node in grammar.select(call, rule, part)]
    name = ".".join(_short(tree, node) for node in callee)
    if not re.fullmatch(r"[\w$.]+", name):  # The callee is a chain of calls, or the function itself.
        name = "".join(re.findall(r"\.([\w$]+)$", ".".join(tree.source(node)[-_MAX_NAME:] for node in callee)))
    lists = grammar.select(call, rule, len(rule.selectors) - 1)
    first = [node for item in lists for node in grammar.children(item)[:1] if grammar.term_rule(node).kind == "string"]
    return f"<{' '.join([name or 'anonymous', *(_short(tree, node) for node in first)])}>"


def _short(tree: Tree, node: Node) -> str:
    start = tree.start(node)
    return " ".join(tree.text[start : min(tree.end(node), start + _MAX_NAME)].split())
