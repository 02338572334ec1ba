import hashlib
from pathlib import Path

import numpy as np
import torch

import fedvul
from fedvul.contrib import DEFAULTS
from fedvul.contrib.graphs.inputs import Graph, Link, both_ways
from fedvul.contrib.graphs.planetoid import FULL_BATCH, Links


@fedvul.register_reader("triples")
class Triples(Links):
    """A table of `head`, `relation` and `tail`: the relation between two entities is to be ranked first."""

    form, unit = "triple", "triples"
    defaults = DEFAULTS | FULL_BATCH | {"data.task": "ranking", "model.type": "relation_gnn", "data.splitter": "lda"}

    def load(self, root: Path, seed: int, clients: int) -> fedvul.Items:
        rows = list(fedvul.read_table(root, ("head", "relation", "tail")))
        texts = np.array([[row.text(name) for name in ("head", "tail", "relation")] for row in rows])
        entities, pairs = np.unique(texts[:, :2], return_inverse=True)
        pairs = pairs.reshape(-1, 2)  # flat before NumPy 2
        _, relations = np.unique(texts[:, 2], return_inverse=True)
        graph = Graph(torch.arange(len(entities)), both_ways(pairs))
        return fedvul.Items(
            [Link(graph, int(head), np.array([tail])) for head, tail in pairs],
            relations,
            splits=[row.split for row in rows],
            fingerprint=hashlib.sha256(pairs.tobytes()).hexdigest(),
        )

    def layout(self, items: fedvul.Items, rows: np.ndarray) -> fedvul.Layout:
        return fedvul.Layout((len(items.inputs[0].graph),), items.outputs)
