"""The reference workload on fedvul and on Flower: samples a second, peak memory, and the ratio."""

import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks.measure import peak_memory, run_fedvul
from benchmarks.workload import WORKLOADS, Workload, fedvul_overrides, write_sample
from fedvul.runtime.machine import usable_cores

# Imported by name, not run as __main__, so that Ray's actors import it too and keep their cached model.
PEER = [sys.executable, "-c", "from benchmarks.flower_peer import main; main()"]


def compare(workload: Workload, devign: Path, wrapper: str, folder: Path) -> None:
    sample, result, cores = folder / "sample.jsonl", folder / "flower.txt", usable_cores()
    write_sample(devign, workload.samples_a_client, sample)
    print(f"\n{workload.model}, {workload.samples_a_client} samples a client, {cores} cores")
    summary, memory = run_fedvul(fedvul_overrides(workload.model, sample, folder / "run"))  # and fetches the model
    ours, best = summary["train_samples_per_s"], 0.0
    report("fedvul", ours, memory)
    for cores_an_actor in sorted({1, cores}):
        memory = peak_memory([wrapper, *PEER, *map(str, (workload.model, sample, cores, cores_an_actor, result))])
        rate = float(result.read_text())
        report(f"Flower, {cores // cores_an_actor} x {cores_an_actor} cores", rate, memory)
        best = max(best, rate)
    print(f"  fedvul is {ours / best:.1f} times Flower's better setting")


def report(name: str, rate: float, memory: int) -> None:
    print(f"  {name:24}{rate:8.2f} samples/s{memory / 1e9:8.2f} GB at peak", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("devign", type=Path, help="the folder that holds Devign")
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=["tiny", "minilm"])
    parser.add_argument("--wrapper", default=str(Path(__file__).with_name("loopback-only")), help="confines Flower")
    given = parser.parse_args()
    for name in given.workloads:
        with tempfile.TemporaryDirectory() as scratch:
            compare(WORKLOADS[name], given.devign, given.wrapper, Path(scratch))
