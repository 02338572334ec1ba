"""Graphs in Graphviz's DOT language."""

from collections.abc import Iterable

from fedvul.analysis.graph import EDGE_TYPES, Graph

_COLOURS = dict(zip(EDGE_TYPES, ("black", "blue", "orange", "red", "purple", "gray", "darkgreen"), strict=True))
_MAX_LABEL = 80


def to_dot(graphs: Iterable[tuple[str, Graph]]) -> str:
    """One drawing, with a box for each named graph that gives its edge counts by type."""
    lines = ["digraph {", '  node [shape=box, fontname="monospace"]']
    for number, (name, graph) in enumerate(graphs):
        counts = "".join(f", {count} {kind}" for kind, count in graph.edge_counts().items())
        title = f"{name}: {len(graph.kinds)} nodes{counts}" + " (cut)" * graph.cut
        lines += [f"  subgraph cluster_{number} {{", f"    label={_quoted(title)}"]
        for node, (kind, tokens, source) in enumerate(zip(graph.kinds, graph.tokens, graph.lines, strict=True)):
            code = " ".join(tokens)
            label = (f"{source[0]}: {kind}" if source else kind, code[:_MAX_LABEL] + "..." * (len(code) > _MAX_LABEL))
            lines.append(f"    n{number}_{node} [label={_quoted(*filter(None, label))}]")
        for start, end, index in graph.edges:
            kind = EDGE_TYPES[index]
            lines.append(f"    n{number}_{start} -> n{number}_{end} [label={kind}, color={_COLOURS[kind]}]")
        lines.append("  }")
    return "\n".join([*lines, "}"])


def _quoted(*lines: str) -> str:
    escaped = (line.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for line in lines)
    return '"' + "\\n".join("".join(c if c.isprintable() else "?" for c in line) for line in escaped) + '"'
