"""The reference workload on Flower's simulator with stock transformers and peft, as a careful user would set it up.

Tokenised once, padded to the longest of a batch, only trainable tensors sent, one model kept in each actor.
"""

import argparse
import random
import time
from functools import cache, partial
from pathlib import Path

import torch
from flwr.app import ArrayRecord, ConfigRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg
from flwr.simulation import run_simulation

from benchmarks import stock, workload
from benchmarks.workload import Workload

resident_model = cache(stock.load_model)


def train(work: Workload, shards: dict[str, stock.Shard], threads: int, message: Message, context: Context) -> Message:
    torch.set_num_threads(threads)
    model = resident_model(work)
    model.load_state_dict(message.content["arrays"].to_torch_state_dict(), strict=False)
    shard = shards[message.content["task"]["site"]]
    stock.train_epoch(model, random.sample(shard, len(shard)))
    reply = {"arrays": ArrayRecord(stock.trainable(model)), "metrics": MetricRecord({"num-examples": len(shard)})}
    return Message(RecordDict(reply), reply_to=message)


class TimedFedAvg(FedAvg):
    """Trains the sites that fedvul drew, so that both do the same work."""

    def __init__(self, sites: list[list[str]]) -> None:
        share = workload.CLIENTS_A_ROUND / workload.CLIENTS
        super().__init__(share, 0.0, min_train_nodes=workload.CLIENTS_A_ROUND, min_available_nodes=workload.CLIENTS)
        self.sites = sites
        self.rounds: list[tuple[int, float]] = []

    def configure_train(self, server_round, *arguments, **options):
        self.started = time.perf_counter()
        messages = list(super().configure_train(server_round, *arguments, **options))
        for message, site in zip(messages, self.sites[server_round - 1], strict=True):
            message.content = RecordDict({**message.content, "task": ConfigRecord({"site": site})})
        return messages

    def aggregate_train(self, server_round, replies):
        replies = list(replies)
        aggregate = super().aggregate_train(server_round, replies)
        samples = sum(reply.content["metrics"]["num-examples"] for reply in replies)
        self.rounds.append((samples, time.perf_counter() - self.started))
        return aggregate


def simulate(work: Workload, sample: Path, run: Path, cores: int, cores_an_actor: int) -> float:
    """Samples a second over the rounds after the first."""
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(work.model)
    shards: dict[str, list] = {}
    room = workload.MAX_TOKENS - stock.VIRTUAL_TOKENS * work.scheme.startswith("ptuning")
    for row in workload.training_rows(sample):
        ids = tokenizer(row["code"], truncation=True, max_length=room)["input_ids"]
        shards.setdefault(row["client"], []).append((ids, row["label"]))
    client, server, strategy = ClientApp(), ServerApp(), TimedFedAvg(workload.sites_by_round(run))
    client.train()(partial(train, work, shards, cores_an_actor))

    @server.main()
    def serve(grid: Grid, context: Context) -> None:
        strategy.start(grid, ArrayRecord(stock.trainable(resident_model(work))), num_rounds=workload.ROUNDS)

    backend = {
        "client_resources": {"num_cpus": cores_an_actor, "num_gpus": 0.0},
        "init_args": {"num_cpus": cores, "include_dashboard": False},
    }
    run_simulation(server, client, workload.CLIENTS, backend_config=backend)
    samples, seconds = map(sum, zip(*strategy.rounds[1:], strict=True))
    return samples / seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=workload.workload_named)
    for name, kind in {"sample": Path, "run": Path, "cores": int, "cores_an_actor": int, "result": Path}.items():
        parser.add_argument(name, type=kind)
    given = parser.parse_args()
    given.result.write_text(str(simulate(given.work, given.sample, given.run, given.cores, given.cores_an_actor)))
