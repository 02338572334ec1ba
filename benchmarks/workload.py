"""The reference workload, which every contender runs with the same functions, shards and recipe."""

import json
from dataclasses import dataclass
from pathlib import Path

CLIENTS, CLIENTS_A_ROUND, ROUNDS = 10, 5, 3
MAX_TOKENS, BATCH_SIZE, LEARNING_RATE = 512, 8, 5e-4
LORA_RANK, LORA_ALPHA, LORA_DROPOUT = 8, 16, 0.1


@dataclass(frozen=True)
class Workload:
    model: str
    samples_a_client: int


WORKLOADS = {
    "tiny": Workload("google/bert_uncased_L-2_H-128_A-2", 96),
    "minilm": Workload("sentence-transformers/all-MiniLM-L6-v2", 24),
    "base": Workload("FacebookAI/roberta-base", 8),
}


def write_sample(devign: Path, samples_a_client: int, path: Path, clients: int = CLIENTS) -> None:
    """A fixed random sample of Devign's training split with white space collapsed, dealt to IID clients."""
    import numpy as np

    from fedvul.data.loading import read_samples
    from fedvul.data.settings import DataSettings

    samples = read_samples(DataSettings(type="devign", root=str(devign)))
    train = clients * samples_a_client
    rows = np.random.default_rng(0).choice(samples.rows_of("train"), train + 4, replace=False)
    with path.open("w") as file:
        for position, row in enumerate(samples.take(rows).table.select(["code", "label"]).to_pylist()):
            split = "train" if position < train else ("val", "test")[position % 2]
            record = {"code": " ".join(row["code"].split()), "label": row["label"], "split": split}
            print(json.dumps(record | {"client": f"site-{position % clients}"}), file=file)


def fedvul_overrides(model: str, sample: Path, outdir: Path) -> dict[str, object]:
    return {
        "outdir": outdir,
        "use_gpu": False,
        "data.root": sample,
        "data.representation": "verbatim",  # the very tokens that the peer sees
        "data.splitter": "column",
        "model.type": "transformer",
        "model.pretrained": model,
        "model.max_length": MAX_TOKENS,
        "peft.method": "lora",
        "lora.r": LORA_RANK,
        "lora.alpha": LORA_ALPHA,
        "lora.dropout": LORA_DROPOUT,
        "criterion.class_weight": "none",
        "dataloader.batch_size": BATCH_SIZE,
        "train.optimizer.lr": LEARNING_RATE,
        "federate.client_num": CLIENTS,
        "federate.sample_client_num": CLIENTS_A_ROUND,
        "federate.total_round_num": ROUNDS,
        "eval.freq": 0,
    }
