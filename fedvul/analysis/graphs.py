"""The graphs of a function."""

from fedvul.analysis.control import control_dependence, control_flow
from fedvul.analysis.graph import EDGE_TYPES, Graph
from fedvul.analysis.statements import outline


def statement_graph(code: str, types: tuple[str, ...], max_nodes: int) -> Graph:
    read = outline(code)
    statements = read.statements[:max_nodes]
    successors = control_flow(read)
    pairs = {
        "ast": [(item.parent, index) for index, item in enumerate(statements) if index],
        "cfg": [(index, target) for index, targets in enumerate(successors) for target in targets],
        "next": [(index - 1, index) for index in range(1, len(statements))],
        "control": [(a, b) for b, branches in enumerate(control_dependence(successors)) for a in branches],
    }
    return Graph(
        [item.kind for item in statements],
        [read.texts(item.positions) for item in statements],
        [read.lines_of(item.positions) for item in statements],
        [(a, b, EDGE_TYPES.index(name)) for name in types for a, b in pairs.get(name, ()) if max(a, b) < max_nodes],
        read.cut or len(read.statements) > max_nodes,
    )
