"""Graph models read a function in this form."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

#: A function is parsed as written, after a repair, or mostly as bare tokens.
Parse = Literal["clean", "repaired", "tokens"]

#: This rises whenever the same code would give another graph, or the edge types change.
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


_COLOURS = dict(zip(EDGE_TYPES, ("black", "blue", "orange", "red", "purple", "gray", "darkgreen"), strict=True))
_MAX_LABEL = 80


def to_dot(graphs: Iterable[tuple[str, Graph]]) -> str:
    """Draws the named graphs for Graphviz, each in a box that gives its edge counts."""
    lines = ["digraph {", '  node [shape=box, fontname="monospace"]']
    for number, (name, graph) in enumerate(graphs):
        counts = "".join(f", {count} {kind}" for kind, count in graph.edge_counts().items())
        title = f"{name}: {len(graph.kinds)} nodes{counts}{' (cut)' if graph.cut else ''}"
        lines += [f"  subgraph cluster_{number} {{", f"    label={_quoted(title)}"]
        for node, (kind, tokens, source) in enumerate(zip(graph.kinds, graph.tokens, graph.lines, strict=True)):
            code = " ".join(tokens)
            code = code[:_MAX_LABEL] + "..." if len(code) > _MAX_LABEL else code
            label = (f"{source[0]}: {kind}" if source else kind, code)
            lines.append(f"    n{number}_{node} [label={_quoted(*filter(None, label))}]")
        for start, end, index in graph.edges:
            kind = EDGE_TYPES[index]
            lines.append(f"    n{number}_{start} -> n{number}_{end} [label={kind}, color={_COLOURS[kind]}]")
        lines.append("  }")
    return "\n".join([*lines, "}"])


def _quoted(*lines: str) -> str:
    escaped = (line.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for line in lines)
    return '"' + "\\n".join("".join(c if c.isprintable() else "?" for c in line) for line in escaped) + '"'
