"""The tokens of a function are the leaves of its tree. Line ends and indentation that have a meaning leave some too."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator

from tree_sitter import Node

from fedvul.analysis.grammar.parsing import Tree
from fedvul.analysis.grammar.rules import Grammar


class Tokens:
    """An implied `;`, `{` or `}` has no text in the source, and belongs to the line of the token before it."""

    def __init__(self, grammar: Grammar, tree: Tree) -> None:
        self._tree = tree
        self.texts: list[str] = []
        #: This is twice the offset of a written token, and one less for an implied one, so that both sort together.
        self._places: list[int] = []
        self._end = 0
        self._read(grammar)

    def lines(self, first_line: int = 1) -> list[int]:
        line_ends = [match.end() for match in re.finditer("\n", self._tree.text)]
        return [first_line + bisect_right(line_ends, place // 2) for place in self._places]

    def written(self) -> Iterator[tuple[str, int]]:
        for text, place in zip(self.texts, self._places, strict=True):
            if place % 2 == 0 and self._tree.text.startswith(text, place // 2):
                yield text, place // 2

    def span(self, node: Node) -> range:
        """Returns the positions of a node's tokens, without any implied ones at its ends."""
        start = bisect_left(self._places, 2 * self._tree.start(node))
        return range(start, max(start, bisect_left(self._places, 2 * self._tree.end(node) - 1)))

    def _read(self, grammar: Grammar) -> None:
        tree = self._tree
        waiting: list[Node | str] = [tree.root]
        while waiting:
            node = waiting.pop()
            if isinstance(node, str):
                self._imply(node)
                continue
            if grammar.is_comment(node) or tree.start(node) >= tree.end(node):
                continue
            type_, kind = node.type, grammar.term_rule(node).kind if node.is_named else ""
            if type_ in grammar.terminated:
                waiting.append(";")
            elif type_ in grammar.indented:
                self._imply("{")
                waiting.append("}")
            if kind == "text":  # Quotes keep a piece of a string from being taken for a name.
                piece = re.sub(r"\s*\n\s*", "", tree.source(node))
                self._add(f'"{piece}"' if piece else "", node)
            elif not node.child_count or (kind == "string" and not is_interpolated(grammar, node)):
                self._add(tree.source(node).strip(), node)
            else:
                waiting += reversed(node.children)

    def _add(self, text: str, node: Node) -> None:
        if text == ";" and self.texts[-1:] == [";"] and self._places[-1] % 2:
            del self.texts[-1], self._places[-1]
        if text:
            self.texts.append(text)
            self._places.append(2 * self._tree.start(node))
            self._end = self._tree.end(node)

    def _imply(self, text: str) -> None:
        if self.texts and (text != ";" or self.texts[-1] != ";"):
            self.texts.append(text)
            self._places.append(2 * self._end - 1)


def is_interpolated(grammar: Grammar, string: Node) -> bool:
    return any(grammar.term_rule(child).kind == "group" for child in string.named_children)
