"""One client's training and evaluation in fedvul and in stock transformers and peft, on a core or on a GPU."""

import argparse
import multiprocessing
import os
import platform
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import torch

from benchmarks.contest import HEADING, contest
from benchmarks.workload import BATCH_SIZE, training_rows, workload_named, write_sample
from fedvul.data.features import featurize
from fedvul.models.batch import Examples
from fedvul.models.learner import Learner

SCHEMES = ("none", "ptuning_v1", "ptuning_v2", "lora", "loha", "ia3")
CASES = ["tiny:none", "tiny", *(f"minilm:{scheme}" for scheme in SCHEMES), "base:none", "t5", "gpt2"]
CASES += ["modernbert:lora:4", "smollm2:lora:4"]


def compare(sample: Path, device: torch.device, evaluate: bool, case: str) -> str:
    work = workload_named(case)
    rows = training_rows(sample)[: 512 if device.type == "cuda" else max(2 * BATCH_SIZE, work.samples_a_client // 2)]

    def examples(learner: Learner) -> Examples:
        features = featurize([row["code"] for row in rows], learner.representation, learner.encoder)
        return Examples(features, np.array([row["label"] for row in rows]), np.arange(len(rows)))

    return contest(work.model, work, examples, device, evaluate)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("devign", type=Path, help="the folder that holds Devign")
    parser.add_argument("--cases", nargs="+", help=workload_named.__doc__)
    parser.add_argument("--gpu", action="store_true")
    parser.add_argument("--training-only", action="store_true", help="leave out the passes that evaluate")
    given = parser.parse_args()
    if given.gpu and not torch.cuda.is_available():
        parser.error("torch sees no CUDA GPU")
    hardware = torch.cuda.get_device_name() if given.gpu else f"one core of {platform.machine()}"
    print(f"Samples/s on {hardware}, torch {torch.__version__}\n\n{HEADING}", flush=True)
    cases, device = given.cases or [*CASES, *["base"] * given.gpu], torch.device("cuda" if given.gpu else "cpu")
    with (
        tempfile.TemporaryDirectory() as scratch,
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool,
    ):
        write_sample(given.devign, 96, sample := Path(scratch, "sample.jsonl"))
        os.environ["FEDVUL_CACHE"] = scratch  # so that a first round finds no activations of an earlier run
        for rows in pool.map(partial(compare, sample, device, not given.training_only), cases):
            print(rows, flush=True)
