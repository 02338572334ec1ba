"""The workload as a plain loop on one core, with no messages, checks or files."""

import time

import torch

from benchmarks.overhead.workload import TRAIN, resident_model, train


def run(clients: int, rounds: int) -> dict:
    torch.set_num_threads(1)
    _, weights, _ = resident_model()
    shared, seconds = [weight.detach().clone() for weight in weights], []
    for _ in range(rounds):
        started, totals = time.perf_counter(), [torch.zeros_like(tensor) for tensor in shared]
        for client in range(clients):
            with torch.no_grad():
                for weight, tensor in zip(weights, shared, strict=True):
                    weight.copy_(tensor)
            train(client, clients)
            with torch.no_grad():
                for total, weight in zip(totals, weights, strict=True):
                    total.add_(weight, alpha=TRAIN)
        shared = [total / (TRAIN * clients) for total in totals]
        seconds.append(time.perf_counter() - started)
    return {"rounds": seconds}
