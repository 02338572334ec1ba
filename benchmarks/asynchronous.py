"""Simulated time to the synchronous run's best validation ROC-AUC on Devign, with a quarter of the clients slow."""

import argparse
import tempfile
from pathlib import Path

import fedvul

COMMON = {"model.type": "ngram", "federate.client_num": 20, "federate.sample_client_num": 10, "verbose": False}
COMMON |= {"clock.slow_clients_rate": 0.25, "clock.slowdown": 10}
SYNCHRONOUS = {"federate.total_round_num": 30}
ASYNCHRONOUS = {"federate.total_round_num": 100, "asyn.use": True, "asyn.min_received_num": 4}
ASYNCHRONOUS |= {"asyn.staleness_toleration": 30, "asyn.broadcast_manner": "after_receiving"}


def seconds_to(history: list[dict], target: float) -> float:
    return next((line["simulated_seconds"] for line in history if line["val_roc_auc"] >= target), float("inf"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("devign", type=Path, help="the folder that holds Devign")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    given = parser.parse_args()
    print("| Seed | Target | Synchronous | Asynchronous | Ratio | Its best |\n|--:|--:|--:|--:|--:|--:|")
    for seed in given.seeds:
        with tempfile.TemporaryDirectory() as scratch:
            waiting, eager = (
                fedvul.run(COMMON | keys, {"data.root": given.devign, "seed": seed, "outdir": Path(scratch, name)})
                for name, keys in (("waiting", SYNCHRONOUS), ("eager", ASYNCHRONOUS))
            )
        target, best = (run.summary["val"]["roc_auc"] for run in (waiting, eager))
        slow, fast = seconds_to(waiting.history, target), seconds_to(eager.history, target)
        print(f"| {seed} | {target:.4f} | {slow:,.0f} s | {fast:,.0f} s | {fast / slow:.2f} | {best:.4f} |", flush=True)
