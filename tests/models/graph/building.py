"""Small graph detectors, and graphs made by hand."""

import numpy as np
import torch

from fedvul.analysis.graph import EDGE_TYPES, Graph
from fedvul.config.loading import load_config
from fedvul.models.base import MODELS
from fedvul.models.batch import Batch
from fedvul.scan.detector import Detector

GRAPH_MODELS = ("devign", "reveal", "vdbfl", "gcn", "gat", "gin", "sage", "gprgnn")


def small(model):
    return {"model.type": model, f"{model}.buckets": 1024}


def build(model, overrides=None, classes=2):
    """Untrained, and in its last stage."""
    detector = Detector(load_config(small(model), overrides), "abcdef"[:classes], torch.device("cpu"))
    detector.host.enter_stage(len(MODELS.get(model).stages) - 1)
    return detector


def graph(kinds, tokens, edges):
    return Graph(kinds=kinds, tokens=tokens, lines=[[1]] * len(kinds), edges=edges)


def random_graph(nodes, seed=0):
    """With repeated edges, loops, nodes that have no token, and a last node that has no edge."""
    rng = np.random.default_rng([nodes, seed])
    edges = rng.integers([max(nodes - 1, 1), max(nodes - 1, 1), len(EDGE_TYPES)], size=(3 * (nodes - 1), 3))
    tokens = [list(rng.choice(["p", "len", "av_free", "(", "0"], rng.integers(4))) for _ in range(nodes)]
    return graph(list(rng.choice(["if", "call", "return"], nodes)), tokens, [tuple(edge) for edge in edges.tolist()])


def reordered(original, order):
    place = np.argsort(order)
    edges = [(place[source], place[target], kind) for source, target, kind in original.edges]
    return graph([original.kinds[node] for node in order], [original.tokens[node] for node in order], edges)


def batch_of(detector, graphs):
    functions = [encoded.sequences for encoded in detector.encoder.encode(graphs)]
    return Batch(functions, np.arange(len(graphs)) % 2, torch.device("cpu"))
