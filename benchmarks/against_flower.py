"""The reference workload on fedvul and on Flower: samples a second, peak memory, and the ratio."""

import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks.arithmetic import operations_a_sample, product_rates
from benchmarks.measure import peak_memory, run_fedvul
from benchmarks.workload import fedvul_overrides, sites_by_round, training_rows, workload_named, write_sample
from fedvul.core.pool import usable_cores

# Imported by name, not run as __main__, so that Ray's actors import it too and keep their cached model.
PEER = [sys.executable, "-c", "from benchmarks.flower_peer import main; main()"]


def compare(name: str, given: argparse.Namespace, folder: Path) -> None:
    work, cores = workload_named(name), usable_cores()
    sample, run, result = folder / "sample.jsonl", folder / "run", folder / "flower.txt"
    write_sample(given.devign, work.samples_a_client, sample)
    print(f"\n{work.model}, peft.method {work.scheme}, {work.samples_a_client} samples a client, {cores} cores")

    before = product_rates()
    summary, memory = run_fedvul(fedvul_overrides(work, sample, run))  # and fetches the model
    limits = {library: (rate + before[library]) / 2 for library, rate in product_rates().items()}
    ours, best = summary["train_samples_per_s"], 0.0
    report("fedvul", ours, memory)
    for count, operations in operations_a_sample(work, timed_functions(sample, run)).items():
        shares = (f"{ours * operations / rate:.0%} of {library}'s {rate / 1e9:.0f}" for library, rate in limits.items())
        print(f"    {ours * operations / 1e9:.0f} GFLOP/s {count}: {', '.join(shares)}", flush=True)

    for cores_an_actor in given.actor_cores or sorted({1, cores}):
        memory = peak_memory([given.wrapper, *PEER, *map(str, (name, sample, run, cores, cores_an_actor, result))])
        rate = float(result.read_text())
        report(f"Flower, {cores // cores_an_actor} x {cores_an_actor} cores", rate, memory)
        best = max(best, rate)
    print(f"  fedvul is {ours / best:.2f} times Flower's better setting", flush=True)

    if given.bfloat16:
        summary, memory = run_fedvul(fedvul_overrides(work, sample, folder / "half") | {"train.precision": "bfloat16"})
        report("fedvul, bfloat16", summary["train_samples_per_s"], memory)


def timed_functions(sample: Path, run: Path) -> list[str]:
    sites = [site for drawn in sites_by_round(run)[1:] for site in drawn]
    return [row["code"] for site in sites for row in training_rows(sample) if row["client"] == site]


def report(name: str, rate: float, memory: int) -> None:
    print(f"  {name:24}{rate:8.3f} samples/s{memory / 1e9:8.2f} GB at peak", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("devign", type=Path, help="the folder that holds Devign")
    parser.add_argument("--workloads", nargs="+", default=["tiny", "minilm", "base"], help=workload_named.__doc__)
    parser.add_argument("--actor-cores", nargs="+", type=int, help="Flower's settings; by default one core, and all")
    parser.add_argument("--bfloat16", action="store_true", help="also time fedvul in that precision")
    parser.add_argument("--wrapper", default=str(Path(__file__).with_name("loopback-only")), help="confines Flower")
    given = parser.parse_args()
    for name in given.workloads:
        with tempfile.TemporaryDirectory() as scratch:
            compare(name, given, Path(scratch))
