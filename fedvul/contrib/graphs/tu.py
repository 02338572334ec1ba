"""The TU format (Morris et al., 2020) has a few text files for each set of graphs."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

import fedvul
from fedvul.contrib import DEFAULTS
from fedvul.contrib.graphs.inputs import Graph

_INDICATOR, _TARGETS = "_graph_indicator.txt", ("labels", "attributes")


@fedvul.register_reader("tu")
@dataclass
class Tu(fedvul.DataSet):
    """Sets of labelled graphs such as MUTAG and PROTEINS, in folders or zips. By default each set is a client."""

    names: tuple[str, ...] = fedvul.option((), "The sets to read; empty is all under data.root.")

    form, unit = "whole graph", "graphs"
    defaults = DEFAULTS | {"data.task": "graph_property", "model.type": "graph_gnn", "data.splitter": "column"}

    def load(self, root: Path, seed: int, clients: int) -> fedvul.Items:
        with fedvul.open_files(root) as listed:
            files = {file.path.name: file for file in listed}
            found = [name.removesuffix(_INDICATOR) for name in sorted(files) if name.endswith(_INDICATOR)]
            spelt = {name.lower(): name for name in found}
            for name in self.names or found or ["NAME"]:
                if name.lower() not in spelt:
                    held = f"It holds {', '.join(found)}." if found else "Get the sets' zips from graphlearning.io."
                    raise fedvul.InputError(f"{root} has no {name}{_INDICATOR}. {held}")
            sets = {spelt[name.lower()]: _read(spelt[name.lower()], files) for name in self.names or found}
        graphs = [graph for own, _ in sets.values() for graph in own]
        digest = hashlib.sha256(b"".join(part.numpy().tobytes() for graph in graphs for part in (graph.x, graph.edges)))
        labels = np.concatenate([labels for _, labels in sets.values()])
        return fedvul.Items(
            graphs,
            labels if labels.dtype.kind == "i" else labels.astype(np.float32),
            [name for name, (own, _) in sets.items() for _ in own],
            fingerprint=digest.hexdigest(),
            notes={name: int(own.max()) + 1 if own.dtype.kind == "i" else 1 for name, (_, own) in sets.items()},
        )

    def layout(self, items: fedvul.Items, rows: np.ndarray) -> fedvul.Layout:
        first, *others = sorted({items.owners[row] for row in rows})
        if others:
            raise fedvul.InputError(
                f"A client would hold both {first} and {others[0]}. Give each set a client, with data.splitter column "
                "and federate.client_num 0, or choose one in tu.names."
            )
        return fedvul.Layout((items.inputs[rows[0]].x.shape[1],), items.notes[first])


def _read(name: str, files: dict[str, Any]) -> tuple[list[Graph], np.ndarray]:
    def numbers(part: str, kind: type = int) -> Any:
        file = files.get(f"{name}_{part}.txt")
        return file and np.loadtxt(file.read_text().splitlines(), kind, delimiter=",", ndmin=2)

    try:
        if f"{name}_A.txt" not in files or files.keys().isdisjoint(f"{name}_graph_{part}.txt" for part in _TARGETS):
            raise ValueError("a file is missing")
        owners, edges = numbers("graph_indicator")[:, 0] - 1, numbers("A") - 1
        classes = numbers("graph_labels")
        labels = numbers("graph_attributes", float)[:, 0] if classes is None else _ranks(classes[:, 0])
        x = _features(numbers("node_labels"), numbers("node_attributes", float), edges, len(owners))
        starts = np.searchsorted(owners, np.arange(len(labels) + 1))
        if (
            (np.diff(owners) < 0).any()
            or not np.diff(starts).all()
            or starts[-1] != len(x)
            or (np.diff(owners[edges]) != 0).any()
            or edges.min() < 0
        ):
            raise ValueError("its files do not agree")
    except (ValueError, TypeError, IndexError) as error:
        raise fedvul.InputError(
            f"{name} is not a whole set in the TU format ({error}). It needs _A.txt, {_INDICATOR}, and "
            "_graph_labels.txt or _graph_attributes.txt."
        ) from error
    edges = edges[np.argsort(edges[:, 0], kind="stable")]
    own_edges = np.split(edges, np.searchsorted(edges[:, 0], starts[1:-1]))
    spans = zip(starts[:-1], starts[1:], own_edges, strict=True)
    return [Graph(x[start:end].clone(), torch.from_numpy((own - start).T.copy())) for start, end, own in spans], labels


def _features(kinds: np.ndarray | None, attributes: np.ndarray | None, edges: np.ndarray, nodes: int) -> torch.Tensor:
    """Describes a node by its kind, or else by its attributes, or else by its degree."""
    if kinds is not None:
        return torch.nn.functional.one_hot(torch.from_numpy(_ranks(kinds[:, 0]))).float()
    values = np.log1p(np.bincount(edges[:, 0], minlength=nodes))[:, None] if attributes is None else attributes
    return torch.from_numpy(values).float()


def _ranks(values: np.ndarray) -> np.ndarray:
    return np.unique(values, return_inverse=True)[1]
