"""Accuracy on VQA-RAD's closed questions before and after a short federated run.

python -m benchmarks.vqa_rad DATA_ROOT [KEY VALUE]...
"""

import sys
from collections import Counter

import torch

import fedvul
from fedvul.config.loading import load_config
from fedvul.models.batch import Examples
from fedvul.runtime.experiment import Experiment

CONFIG = "configs/contrib/vqa_rad.yaml"


def before(overrides: list[str]) -> None:
    experiment = Experiment(load_config(CONFIG, overrides), torch.device("cpu"))
    train, test = (
        Examples(experiment.features, experiment.labels, experiment.samples.rows_of(split))
        for split in ("train", "test")
    )
    commonest = Counter(train.labels).most_common(1)[0][0]
    print(f"always the commonest answer: {(test.labels == commonest).mean():.3f} of {len(test)} questions")
    print(f"before: {experiment.assess(test.rows).figures()['acc']:.3f}", flush=True)


if __name__ == "__main__":
    words = ["data.root", *sys.argv[1:]]
    before(words)
    print(f"after: {fedvul.run(CONFIG, words).test['acc']:.3f}")
