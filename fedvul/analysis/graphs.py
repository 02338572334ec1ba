"""A function's graph has a node for each statement, or for each node of its syntax tree."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise

from fedvul.analysis.flow import Flow
from fedvul.analysis.graph import EDGE_TYPES, Graph

DEVIGN_EDGES = EDGE_TYPES[:6]
STATEMENT_EDGES = tuple(name for name in EDGE_TYPES if name != "computed_from")  # which stays within a statement

_Pairs = Iterable[tuple[int, int]]


def statement_graph(flow: Flow, types: Sequence[str] = STATEMENT_EDGES, max_nodes: int = 1000) -> Graph:
    """Builds a graph of the first `max_nodes` statements, with edges of these types. `ast` edges show nesting."""
    statements = flow.statements[:max_nodes]

    def between_statements(reaching: list[list[int]]) -> _Pairs:
        owners = [use.statement for use in flow.uses]
        return ((owners[source], owners[target]) for source, target in _inward(reaching))

    pairs: dict[str, Callable[[], _Pairs]] = {
        "ast": lambda: ((item.parent, index) for index, item in enumerate(statements) if index),
        "cfg": lambda: ((source, target) for target, source in _inward(flow.successors)),
        "last_read": lambda: between_statements(flow.last_reads),
        "last_write": lambda: between_statements(flow.last_writes),
        "next": lambda: pairwise(range(len(statements))),
        "control": lambda: _inward(flow.controllers),
    }
    return Graph(
        [effect.kind for effect in flow.effects[:max_nodes]],
        [flow.outline.texts(item.positions) for item in statements],
        [flow.outline.lines_of(item.positions) for item in statements],
        _edges({name: pairs[name]() for name in types}, max_nodes),
        flow.outline.cut or len(flow.statements) > max_nodes,
        flow.parse,
    )


def syntax_graph(flow: Flow, types: Sequence[str] = DEVIGN_EDGES, max_nodes: int = 1000) -> Graph:
    """Builds the syntax tree, with control flow between its statements and data flow between its names."""
    kinds: list[str] = []
    parents: list[int] = []
    positions: list[list[int]] = []
    roots: list[int] = []  # each statement's node
    holders: dict[int, int] = {}  # the innermost node around each token
    for statement, effect in zip(flow.statements, flow.effects, strict=True):
        if len(kinds) > max_nodes:
            break
        roots.append(root := len(kinds))
        kinds += [effect.kind, *(node.kind for node in effect.nodes[1:])]
        parents += [roots[statement.parent] if root else -1, *(root + node.parent for node in effect.nodes[1:])]
        positions += [[] for _ in effect.nodes]
        innermost = [root] * len(statement.positions)
        for index, node in enumerate(effect.nodes, root):
            innermost[node.start : node.end] = [index] * (node.end - node.start)
        for position, index in zip(statement.positions, innermost, strict=True):
            positions[index].append(position)
            holders[position] = index

    def between(nodes: list[int], pairs: _Pairs) -> _Pairs:
        return ((nodes[source], nodes[target]) for source, target in pairs if max(source, target) < len(nodes))

    def names() -> list[int]:
        return [holders[use.position] for use in flow.uses if use.statement < len(roots)]

    pairs: dict[str, Callable[[], _Pairs]] = {
        "ast": lambda: ((parent, index) for index, parent in enumerate(parents) if index),
        "cfg": lambda: between(roots, ((source, target) for target, source in _inward(flow.successors))),
        "last_read": lambda: between(names(), _inward(flow.last_reads)),
        "last_write": lambda: between(names(), _inward(flow.last_writes)),
        "computed_from": lambda: between(names(), _computed_from(flow, len(roots))),
        "next": lambda: pairwise(sorted(set(range(len(kinds))).difference(parents))),
    }
    lines = _node_lines(flow, parents, positions)
    return Graph(
        kinds[:max_nodes],
        [flow.outline.texts(own) for own in positions[:max_nodes]],
        lines[:max_nodes],
        _edges({name: pairs[name]() for name in types}, max_nodes),
        flow.outline.cut or len(kinds) > max_nodes,
        flow.parse,
    )


def _node_lines(flow: Flow, parents: list[int], positions: list[list[int]]) -> list[list[int]]:
    """Gives each node the lines of its own tokens or, if it has none, those of its first child."""
    lines = [flow.outline.lines_of(own) for own in positions]
    for index in reversed(range(len(lines) - 1)):
        if not lines[index] and parents[index + 1] == index:
            lines[index] = lines[index + 1]
    return lines


def _computed_from(flow: Flow, statements: int) -> Iterator[tuple[int, int]]:
    for uses in flow.uses_of[:statements]:
        for target in uses:
            if value := flow.uses[target].access.value:
                yield from ((source, target) for source in uses if flow.uses[source].access.position in value)


def _inward(sources: list[list[int]]) -> _Pairs:
    return ((source, target) for target, found in enumerate(sources) for source in found)


def _edges(pairs: dict[str, _Pairs], max_nodes: int) -> list[tuple[int, int, int]]:
    edges = []
    for name, found in pairs.items():
        kind = EDGE_TYPES.index(name)
        edges += sorted({(source, target, kind) for source, target in found if source < max_nodes > target})
    return edges
