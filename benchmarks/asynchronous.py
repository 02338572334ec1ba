"""Simulated time to the synchronous run's validation ROC-AUC on Devign, with a quarter of the clients slow."""

import argparse
import math
import tempfile
from pathlib import Path

import fedvul

COMMON = {"model.type": "ngram", "federate.client_num": 20, "federate.sample_client_num": 10, "verbose": False}
COMMON |= {"clock.slow_clients_rate": 0.25, "clock.slowdown": 10}
SYNCHRONOUS = {"federate.total_round_num": 30}
ASYNCHRONOUS = {"federate.total_round_num": 60, "federate.sample_client_num": 7, "federate.sampler": "group"}
ASYNCHRONOUS |= {"asyn.use": True, "asyn.min_received_num": 7, "asyn.broadcast_manner": "after_receiving"}
ASYNCHRONOUS |= {"asyn.staleness_toleration": 30, "asyn.staleness_discount_factor": 0}


def seconds_to(history: list[dict], target: float) -> float:
    return next((line["simulated_seconds"] for line in history if line["val_roc_auc"] >= target), math.inf)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("devign", type=Path, help="the folder that holds Devign")
    parser.add_argument("--seeds", type=int, nargs="+", default=[3, 4, 5, 6, 7])
    given = parser.parse_args()
    print("| Seed | Target | ROC-AUC | Synchronous | Asynchronous | Ratio |\n|--:|---|--:|--:|--:|--:|")
    for seed in given.seeds:
        with tempfile.TemporaryDirectory() as scratch:
            waiting, eager = (
                fedvul.run(COMMON | keys, {"data.root": given.devign, "seed": seed, "outdir": Path(scratch, name)})
                for name, keys in (("waiting", SYNCHRONOUS), ("eager", ASYNCHRONOUS))
            )
        scores = [line["val_roc_auc"] for line in waiting.history]
        for name, target in (("last", scores[-1]), ("best", max(scores))):
            slow, fast = seconds_to(waiting.history, target), seconds_to(eager.history, target)
            reached = f"{fast:,.0f} s | {fast / slow:.2f}"
            if math.isinf(fast):
                reached = f"never; its best is {eager.summary['val']['roc_auc']:.4f} | "
            print(f"| {seed} | {name} | {target:.4f} | {slow:,.0f} s | {reached} |", flush=True)
