"""Times the property graphs of a data set, as a run computes them: with an empty cache, and then from the cache."""

import argparse
import os
import tempfile
import time

from fedvul.config.loading import load_config
from fedvul.data.features import cached_features
from fedvul.data.loading import read_samples
from fedvul.data.settings import DataSettings

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="the file or folder of a data set")
    samples = read_samples(DataSettings(root=parser.parse_args().data))
    config = load_config({"model.type": "devign"})
    encoder = config.chosen("model.type").encoder(config.chosen("peft.method"))
    with tempfile.TemporaryDirectory() as cache:
        os.environ["FEDVUL_CACHE"] = cache
        for state in ("empty", "filled"):
            started = time.perf_counter()
            features = cached_features(samples, config.chosen("data.representation"), encoder)
            print(f"{len(features):,} graphs, cache {state}: {time.perf_counter() - started:.2f} s")
