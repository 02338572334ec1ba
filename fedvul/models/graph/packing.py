"""A graph is packed into one sequence of integers, so that it is cached, batched and trained on as a text is."""

import re
import zlib
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

import numpy as np

from fedvul.analysis.graph import EDGE_TYPES, GRAPH_VERSION, Graph
from fedvul.data.features import Encoded
from fedvul.models.windows import Windowing

#: The relations are each edge type, then each one reversed, then the loop that a node with no other edge gets.
RELATIONS = 2 * len(EDGE_TYPES) + 1
KIND_BUCKETS = 1024

_PART = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")


class Unpacked(NamedTuple):
    """Several graphs are unpacked as one, with their nodes numbered end to end."""

    sizes: np.ndarray  # the nodes of each graph
    kinds: np.ndarray
    word_counts: np.ndarray  # of each node
    words: np.ndarray
    edges: np.ndarray  # three rows: source, target, relation


def _hash(text: str, buckets: int) -> int:
    return zlib.crc32(text.encode(errors="replace")) % buckets


@lru_cache(maxsize=1 << 18)
def _words(token: str, buckets: int) -> tuple[int, ...]:
    """Hashes the token and its parts, so that `av_mallocz` at one site and `g_mallocz` at another share a word."""
    words = dict.fromkeys([token, *(part.lower() for part in _PART.findall(token))])
    return tuple(_hash(word, buckets) for word in words)


@dataclass(frozen=True)
class HashedGraphs:
    """This encoder packs the numbers of nodes and of edges, then the kinds, word counts, edges and words."""

    buckets: int
    windowing: Windowing

    def encode(self, graphs: list[Graph]) -> list[Encoded]:
        return [self._encode(graph) for graph in graphs]

    def fingerprint(self) -> str:
        return f"{self!r}, graphs {GRAPH_VERSION}"

    def _encode(self, graph: Graph) -> Encoded:
        windows, cut = self.windowing.fit(list(range(len(graph.kinds))))
        edges = np.array(graph.edges, dtype=np.int64).reshape(-1, 3)
        return Encoded([self._pack(graph, list(nodes), edges) for nodes in windows], cut)

    def _pack(self, graph: Graph, nodes: list[int], edges: np.ndarray) -> np.ndarray:
        renumbered = np.full(len(graph.kinds), -1)
        renumbered[nodes] = np.arange(len(nodes))
        edges = np.column_stack([renumbered[edges[:, :2]], edges[:, 2]])
        edges = edges[(edges >= 0).all(axis=1)]
        kinds = [_hash(graph.kinds[node], KIND_BUCKETS) for node in nodes]
        bags = [[word for token in graph.tokens[node] for word in _words(token, self.buckets)] for node in nodes]
        parts = ([len(nodes), len(edges)], kinds, map(len, bags), edges.ravel().tolist(), *bags)
        return np.fromiter(chain.from_iterable(parts), np.int32)


def unpack(sequences: list[np.ndarray]) -> Unpacked:
    kinds, word_counts, edges, words = [], [], [], []
    first = 0
    for sequence in sequences:
        nodes, edge_count = sequence[:2].tolist()
        edges_at = 2 + 2 * nodes
        words_at = edges_at + 3 * edge_count
        kinds.append(sequence[2 : 2 + nodes])
        word_counts.append(sequence[2 + nodes : edges_at])
        edges.append(sequence[edges_at:words_at].reshape(-1, 3) + np.array([first, first, 0]))
        words.append(sequence[words_at:])
        first += nodes
    return Unpacked(
        np.array([len(own) for own in kinds]),
        np.concatenate(kinds, dtype=np.int64),
        np.concatenate(word_counts, dtype=np.int64),
        np.concatenate(words, dtype=np.int64),
        _both_ways(np.concatenate(edges, dtype=np.int64).T, first),
    )


def _both_ways(edges: np.ndarray, nodes: int) -> np.ndarray:
    """Lets information flow against the edges too, and leaves no node without a message, which DGL's layers refuse."""
    source, target, kind = edges
    alone = np.flatnonzero(np.bincount(edges[:2].ravel(), minlength=nodes) == 0)
    loops = [alone, alone, np.full_like(alone, RELATIONS - 1)]
    return np.hstack([edges, [target, source, kind + len(EDGE_TYPES)], loops])
