"""One client's training and evaluation in fedvul and in stock transformers and peft, on a core or on a GPU."""

import argparse
import multiprocessing
import platform
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import torch

from benchmarks import stock
from benchmarks.workload import BATCH_SIZE, fedvul_overrides, training_rows, workload_named, write_sample
from fedvul.config.loading import load_config
from fedvul.data.features import featurize
from fedvul.models.batch import Examples
from fedvul.models.host import snapshot
from fedvul.models.learner import Learner
from fedvul.runtime.machine import keep_freed_memory
from fedvul.trainer.context import TrainContext
from fedvul.trainer.trainer import Trainer

SCHEMES = ("none", "ptuning_v1", "ptuning_v2", "lora", "loha", "ia3")
CASES = ["tiny:none", "tiny", *(f"minilm:{scheme}" for scheme in SCHEMES), "base:none", "t5", "gpt2"]


def compare(sample: Path, device: torch.device, case: str) -> str:
    """Both sides take the same tokens in the same batches, and have the same allocator settings."""
    torch.set_num_threads(1)
    keep_freed_memory(all_of_it=True)
    work = workload_named(case)
    rows = training_rows(sample)[: 512 if device.type == "cuda" else max(2 * BATCH_SIZE, work.samples_a_client // 2)]
    learner = Learner(load_config(fedvul_overrides(work, sample, Path())), ("safe", "vulnerable"), device)
    features = featurize([row["code"] for row in rows], learner.representation, learner.encoder)
    data = Examples(features, np.array([row["label"] for row in rows]), np.arange(len(rows)))
    host, model, start = learner.host, stock.placed(stock.load_model(work), device), snapshot(learner.host.trainable)

    def train(data: Examples) -> np.ndarray:
        settings, census = learner.config.section("train"), learner.problem.census(data)
        Trainer().fit(ctx := TrainContext(host, learner.problem, settings, data, start, census, seed=0))
        return np.concatenate([batch for step in ctx.schedule[0] for batch in step])

    def shard(data: Examples) -> stock.Shard:
        return [(ids.tolist(), label) for ids, label in zip(data.inputs, data.labels.tolist(), strict=True)]

    def rate(action: Callable[[], object]) -> float:
        started = time.perf_counter()
        action()
        if device.type == "cuda":
            torch.cuda.synchronize()
        return len(data) / (time.perf_counter() - started)

    # A GPU chooses kernels for each shape that it meets, so there the warm-up is a whole pass.
    few = data if device.type == "cuda" else data.take(np.argsort(data.lengths)[:2])
    stock.train_epoch(model, shard(few.take(train(few))))
    host.infer(few)
    stock.score(model, shard(few))

    orders: list[np.ndarray] = []
    training = (
        rate(lambda: orders.append(train(data))),
        rate(partial(stock.train_epoch, model, shard(data.take(*orders)))),
    )
    evaluation = rate(partial(host.infer, data)), rate(partial(stock.score, model, shard(data)))
    cells = (f"{ours:,.2f} | {theirs:,.2f} | {ours / theirs:.1f}" for ours, theirs in (training, evaluation))
    return f"| {work.model} | {work.scheme} | {len(data)} | {' | '.join(cells)} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("devign", type=Path, help="the folder that holds Devign")
    parser.add_argument("--cases", nargs="+", help=workload_named.__doc__)
    parser.add_argument("--gpu", action="store_true")
    given = parser.parse_args()
    if given.gpu and not torch.cuda.is_available():
        parser.error("torch sees no CUDA GPU")
    hardware = torch.cuda.get_device_name() if given.gpu else f"one core of {platform.machine()}"
    print(f"Samples/s on {hardware}, torch {torch.__version__}\n")
    print("| Model | Scheme | Functions | Training | Stock | Ratio | Evaluation | Stock | Ratio |")
    print("|---|---|--:|--:|--:|--:|--:|--:|--:|", flush=True)
    cases = given.cases or [*CASES, *["base"] * given.gpu]
    with (
        tempfile.TemporaryDirectory() as scratch,
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool,
    ):
        write_sample(given.devign, 96, sample := Path(scratch, "sample.jsonl"))
        for row in pool.map(partial(compare, sample, torch.device("cuda" if given.gpu else "cpu")), cases):
            print(row, flush=True)
