"""Any text gets a syntax tree, up to the first place where it passes a limit."""

import re
from functools import cache
from importlib import import_module
from typing import NamedTuple

import tree_sitter
from tree_sitter import Node

from fedvul.analysis.grammar.rules import Frame, Grammar

#: The parser's recovery from errors is slow past these limits, and no code that a person wrote comes near them.
MAX_LINE = 100_000
MAX_NESTING = 200

_HUGE_LINE = re.compile(rf"^[^\n]{{{MAX_LINE + 1}}}", re.MULTILINE)
_DEEP_INDENT = re.compile(rf"^[ \t]{{{4 * MAX_NESTING}}}", re.MULTILINE)
#: A bracket in a string or a comment does not count. This is a rough guess at those, for all languages.
_BRACKET = re.compile(r"""\\.|"(?:\\.|[^"\\\n])*+"?|'(?:\\.|[^'\\\n])*+'?|([(\[{])|([)\]}])""")
_NOT_ASCII = re.compile(r"[^\x01-\x7f]")


class Tree(NamedTuple):
    root: Node
    text: str  # what was parsed, without its frame
    shift: int  # the length of the frame before it
    cut: bool

    def start(self, node: Node) -> int:
        return max(0, node.start_byte - self.shift)

    def end(self, node: Node) -> int:
        return max(0, min(len(self.text), node.end_byte - self.shift))

    def source(self, node: Node) -> str:
        return self.text[self.start(node) : self.end(node)]


def first_excess(text: str) -> tuple[int, str]:
    """Returns where a text first passes a limit, and which one, or else its length and the empty string."""
    if line := _HUGE_LINE.search(text):
        return line.start(), f"with a line of over {MAX_LINE:,} characters"
    nested = f"nested over {MAX_NESTING} deep"
    depth, end = 0, indent.start() if (indent := _DEEP_INDENT.search(text)) else len(text)
    for match in _BRACKET.finditer(text, 0, end):
        if match.lastindex and (depth := max(0, depth + (1 if match.lastindex == 1 else -1))) > MAX_NESTING:
            return match.start(), nested
    return end, nested if indent else ""


def parse(grammar: Grammar, text: str, is_file: bool = False) -> Tree:
    """Returns the first tree with no error, or else the one with the least text in errors."""
    kept = text
    while (excess := first_excess(kept))[1]:
        kept = kept[: excess[0]]
    # One byte stands for each character, so that the tree's offsets are those of the text.
    plain = _NOT_ASCII.sub(lambda match: " " if match[0].isspace() else "_", kept)
    attempts = []
    for path in grammar.grammars:
        for before, after, _ in [Frame("", "")] if is_file else grammar.frames_for(plain):
            root = tree_sitter.Parser(_loaded(path)).parse(f"{before}{plain}\n{after}".encode()).root_node
            attempts.append(Tree(root, kept, len(before), len(kept) < len(text)))
            if not root.has_error:
                return attempts[-1]
    return min(attempts, key=lambda tree: _damage(tree.root))


@cache
def _loaded(path: str) -> tree_sitter.Language:
    module, _, function = path.rpartition(".")
    return tree_sitter.Language(getattr(import_module(module), function)())


def _damage(root: Node) -> int:
    total, waiting = 0, [root]
    while waiting:
        node = waiting.pop()
        if node.is_error or node.is_missing:
            total += 1 + node.end_byte - node.start_byte
        else:
            waiting += [child for child in node.children if child.has_error]
    return total
