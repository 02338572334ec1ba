"""The reference workload on Flower's simulator with stock transformers and peft, given every easy win.

Tokenised once, padded to the longest of a batch, only trainable tensors sent, one model kept in each actor.
"""

import argparse
import json
import random
import time
from functools import cache, partial
from pathlib import Path

import torch
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg
from flwr.simulation import run_simulation

from benchmarks import workload


@cache
def resident_model(name: str) -> torch.nn.Module:
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForSequenceClassification

    lora = LoraConfig(
        task_type="SEQ_CLS",
        r=workload.LORA_RANK,
        lora_alpha=workload.LORA_ALPHA,
        lora_dropout=workload.LORA_DROPOUT,
        target_modules=["query", "value"],
    )
    return get_peft_model(AutoModelForSequenceClassification.from_pretrained(name, num_labels=2), lora)


def trainable(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    return {name: tensor for name, tensor in model.named_parameters() if tensor.requires_grad}


def train(
    name: str, shards: list[list[tuple[list[int], int]]], threads: int, message: Message, context: Context
) -> Message:
    torch.set_num_threads(threads)
    model = resident_model(name).train()
    model.load_state_dict(message.content["arrays"].to_torch_state_dict(), strict=False)
    optimizer = torch.optim.AdamW(trainable(model).values(), lr=workload.LEARNING_RATE)
    shard = shards[int(context.node_config["partition-id"])]
    shard = random.sample(shard, len(shard))
    for start in range(0, len(shard), workload.BATCH_SIZE):
        sequences, labels = zip(*shard[start : start + workload.BATCH_SIZE], strict=True)
        pad = model.config.pad_token_id
        ids = torch.nn.utils.rnn.pad_sequence(list(map(torch.tensor, sequences)), batch_first=True, padding_value=pad)
        model(input_ids=ids, attention_mask=(ids != pad).long(), labels=torch.tensor(labels)).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    reply = {"arrays": ArrayRecord(trainable(model)), "metrics": MetricRecord({"num-examples": len(shard)})}
    return Message(RecordDict(reply), reply_to=message)


class TimedFedAvg(FedAvg):
    def __init__(self) -> None:
        share = workload.CLIENTS_A_ROUND / workload.CLIENTS
        super().__init__(share, 0.0, min_train_nodes=workload.CLIENTS_A_ROUND, min_available_nodes=workload.CLIENTS)
        self.rounds: list[tuple[int, float]] = []

    def configure_train(self, *arguments, **options):
        self.started = time.perf_counter()
        return super().configure_train(*arguments, **options)

    def aggregate_train(self, server_round, replies):
        replies = list(replies)
        aggregate = super().aggregate_train(server_round, replies)
        samples = sum(reply.content["metrics"]["num-examples"] for reply in replies)
        self.rounds.append((samples, time.perf_counter() - self.started))
        return aggregate


def simulate(name: str, sample: Path, cores: int, cores_an_actor: int) -> float:
    """Samples a second over the rounds after the first."""
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(name)
    shards: dict[str, list] = {}
    for row in map(json.loads, sample.read_text().splitlines()):
        if row["split"] == "train":
            ids = tokenizer(row["code"], truncation=True, max_length=workload.MAX_TOKENS)["input_ids"]
            shards.setdefault(row["client"], []).append((ids, row["label"]))
    client, server, strategy = ClientApp(), ServerApp(), TimedFedAvg()
    client.train()(partial(train, name, list(shards.values()), cores_an_actor))

    @server.main()
    def serve(grid: Grid, context: Context) -> None:
        strategy.start(grid, ArrayRecord(trainable(resident_model(name))), num_rounds=workload.ROUNDS)

    backend = {
        "client_resources": {"num_cpus": cores_an_actor, "num_gpus": 0.0},
        "init_args": {"num_cpus": cores, "include_dashboard": False},
    }
    run_simulation(server, client, workload.CLIENTS, backend_config=backend)
    samples, seconds = map(sum, zip(*strategy.rounds[1:], strict=True))
    return samples / seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, kind in {"model": str, "sample": Path, "cores": int, "cores_an_actor": int, "result": Path}.items():
        parser.add_argument(name, type=kind)
    given = parser.parse_args()
    given.result.write_text(str(simulate(given.model, given.sample, given.cores, given.cores_an_actor)))
