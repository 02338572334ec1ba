"""A function as a graph: what the graph models read."""

from dataclasses import dataclass
from typing import Literal

#: How a function was read: as written, after mending some part, or mostly as bare tokens.
Parse = Literal["clean", "repaired", "tokens"]

#: Rises whenever the same code would give another graph, or the edge types change.
GRAPH_VERSION = 1

#: The first six are Devign's (Zhou et al., 2019). Every edge points the way that information flows.
EDGE_TYPES = (
    "ast",  # parent to child
    "cfg",  # a statement to one that can run next
    "last_read",  # a read of a variable to the next read of it
    "last_write",  # a write to a read that it reaches: data dependence
    "computed_from",  # a variable on the right of an assignment to the one on its left
    "next",  # a leaf, or a statement, to the one that follows it in the source
    "control",  # a branch to a statement that it decides: control dependence
)


@dataclass(frozen=True)
class Graph:
    """Nodes are in source order. There is always at least one, though there may be no edge."""

    kinds: list[str]  # node types: an open set, such as `if`, `call` or `identifier`
    tokens: list[list[str]]  # each node's own code, without its children's; may be empty
    lines: list[list[int]]  # each node's source lines, from 1
    edges: list[tuple[int, int, int]]  # source, target, and an index into EDGE_TYPES
    cut: bool = False  # whether a limit left out part of the function
    parse: Parse = "clean"  # for reports only: in public data it gives labels away

    def edge_counts(self) -> dict[str, int]:
        types = [kind for _, _, kind in self.edges]
        return {name: types.count(index) for index, name in enumerate(EDGE_TYPES) if index in types}
