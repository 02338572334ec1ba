import zlib

import numpy as np
import pytest

from fedvul.analysis.graph import EDGE_TYPES
from fedvul.models.graph.packing import HashedGraphs, unpack
from fedvul.models.windows import Windowing
from tests.models.graph.building import graph

TYPES = len(EDGE_TYPES)


def encode(graphs, nodes=10, policy="head"):
    return HashedGraphs(1 << 20, Windowing(nodes, policy, 8)).encode(graphs)


def ids(*words, buckets=1 << 20):
    """Exported models depend on these."""
    return [zlib.crc32(word.encode()) % buckets for word in words]


def test_two_graphs_become_one():
    first = graph(["if", "call"], [["n"], []], [(0, 1, 2)])
    second = graph(["call", "if", "goto"], [["f", "("], ["n"], [";"]], [(1, 0, 0)])
    both = unpack([encoded.sequences[0] for encoded in encode([first, second])])
    assert both.sizes.tolist() == [2, 3]
    assert both.kinds.tolist() == ids("if", "call", "call", "if", "goto", buckets=1024)
    assert both.word_counts.tolist() == [1, 0, 2, 1, 1]
    assert both.words.tolist() == ids("n", "f", "(", "n", ";")
    assert sorted(both.edges.T.tolist()) == [[0, 1, 2], [1, 0, 2 + TYPES], [2, 3, TYPES], [3, 2, 0], [4, 4, 2 * TYPES]]


@pytest.mark.parametrize(
    ("token", "parts"),
    [("av_mallocz", ["av", "mallocz"]), ("parseHTTPHeader", ["parse", "http", "header"]), ("len", []), ("->", [])],
)
def test_a_name_is_also_its_parts(token, parts):
    [encoded] = encode([graph(["call"], [[token]], [])])
    assert unpack(encoded.sequences).words.tolist() == ids(token, *parts)


@pytest.mark.parametrize(
    ("policy", "kept", "edges", "cut"),
    [
        ("head", "abcd", [[0, 1], [1, 2], [2, 3]], True),
        ("head_tail", "abde", [[0, 1], [2, 3], [3, 0]], True),
        ("windows", "abcdbcde", [[0, 1], [1, 2], [2, 3], [4, 5], [5, 6], [6, 7]], False),
    ],
)
def test_a_large_graph_keeps_the_edges_between_the_nodes_that_it_keeps(policy, kept, edges, cut):
    ring = graph(["call"] * 5, [[name] for name in "abcde"], [(node, (node + 1) % 5, 0) for node in range(5)])
    [encoded] = encode([ring], 4, policy)
    seen = unpack(encoded.sequences)
    assert (seen.words.tolist(), encoded.cut) == (ids(*kept), cut)
    assert seen.edges[:2, np.flatnonzero(seen.edges[2] == 0)].T.tolist() == edges
