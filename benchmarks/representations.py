"""Turns every function of a data set into a representation, twice: with an empty cache, and from the cache."""

import argparse
import os
import tempfile
import time

import numpy as np

from fedvul.core.progress import show_logs
from fedvul.data.features import cached_features
from fedvul.data.reading import read_samples
from fedvul.data.representations import Ast, Cfg, Cpg, Gadget, Renamed, Representation, Sevc
from fedvul.data.samples import Samples
from fedvul.data.settings import DataSettings
from fedvul.models.graph.packing import HashedGraphs
from fedvul.models.hashing import HashedWords
from fedvul.models.windows import Windowing

VIEWS = {"renamed": Renamed(), "gadget": Gadget(), "sevc": Sevc(), "ast": Ast(), "cfg": Cfg(), "cpg": Cpg()}
VIEWS["cpg-syntax"] = Cpg(level="syntax")
WHOLE = Windowing(1 << 30, "head", 1)  # so that only the representation's own limits cut


def measure(samples: Samples, representation: Representation) -> str:
    is_graph = representation.form == "graph"
    encoder = (HashedGraphs if is_graph else HashedWords)(16384, WHOLE)
    seconds = []
    for _ in range(2):
        started = time.perf_counter()
        features = cached_features(samples, representation, encoder)
        seconds.append(time.perf_counter() - started)
    rows = (features.sequences(row) for row in range(len(features)))
    sizes = [sequences[0][0] if is_graph else len(sequences) for sequences in rows]  # a graph's first id counts nodes
    return (
        f"{len(features):,} functions in {seconds[0]:.1f} s, then {seconds[1]:.2f} s; {features.cut.mean():.2%} cut; "
        f"{'nodes' if is_graph else 'texts'}: median {np.median(sizes):.0f}, mean {np.mean(sizes):.1f}"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="the file or folder of a data set")
    parser.add_argument("view", choices=VIEWS, help="one a process, so that none gains from another's parsing")
    arguments = parser.parse_args()
    show_logs()
    samples = read_samples(DataSettings(root=arguments.data))
    with tempfile.TemporaryDirectory() as os.environ["FEDVUL_CACHE"]:
        print(f"{arguments.view}: {measure(samples, VIEWS[arguments.view])}")
