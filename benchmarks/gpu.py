"""fedvul against stock transformers and peft on a GPU, with random models of real sizes and synthetic tokens."""

import argparse
import multiprocessing
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

import torch

from benchmarks.contest import HEADING, contest
from benchmarks.random_models import SHAPES, random_examples, reference_lengths, save_random_checkpoint, toy
from benchmarks.workload import Workload

_FUNCTIONS, _TOY_FUNCTIONS, _TOP_LAYERS = 256, 4, 4


def compare(name: str, scratch: Path, is_toy: bool) -> str:
    shape, device = (toy(SHAPES[name]), torch.device("cpu")) if is_toy else (SHAPES[name], torch.device("cuda"))
    lengths = reference_lengths(_TOY_FUNCTIONS) // 3 if is_toy else reference_lengths(_FUNCTIONS)
    save_random_checkpoint(shape, folder := scratch / name, device)
    try:
        work = Workload(str(folder), len(lengths), layers=_TOP_LAYERS)
        return contest(name, work, lambda _: random_examples(shape, lengths), device)
    finally:
        shutil.rmtree(folder)


def main(seconds: float, is_toy: bool) -> bool:
    """Prints what is finished within so many seconds. Returns whether that was everything."""
    deadline, failures = time.monotonic() + seconds, []
    hardware = "one core, at toy sizes" if is_toy else torch.cuda.get_device_name()
    print(
        f"Samples/s on {hardware}, torch {torch.__version__}. Weights and tokens are random.\n\n{HEADING}", flush=True
    )
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(FEDVUL_CACHE=scratch, HF_HUB_OFFLINE="1", TRANSFORMERS_VERBOSITY="error")
        with multiprocessing.get_context("spawn").Pool(1) as pool:  # Leaving it ends a worker that is still busy.
            for name, rows in {
                name: pool.apply_async(compare, (name, Path(scratch), is_toy)) for name in SHAPES
            }.items():
                try:
                    print(rows.get(max(0, deadline - time.monotonic())), flush=True)
                except multiprocessing.TimeoutError:
                    failures.append(f"{name} did not finish within the {seconds:g} seconds.")
                except Exception as error:  # such as a lack of memory, which the next model may not have
                    failures.append(f"{name} failed: {error.__cause__ or error}")
    for failure in failures:
        print(failure, file=sys.stderr)
    return not failures


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=240, help="stop after so long")
    parser.add_argument("--toy", action="store_true", help="use the CPU and tiny models, to try the program itself")
    given = parser.parse_args()
    if not (given.toy or torch.cuda.is_available()):
        parser.error("torch sees no CUDA GPU. --toy runs on the CPU.")
    sys.exit(not main(given.seconds, given.toy))
