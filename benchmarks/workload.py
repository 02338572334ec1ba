"""The reference workload, which every contender runs with the same functions, shards and recipe."""

import json
from argparse import ArgumentTypeError
from dataclasses import dataclass, replace
from pathlib import Path

CLIENTS, CLIENTS_A_ROUND, ROUNDS = 10, 5, 3
MAX_TOKENS, BATCH_SIZE, LEARNING_RATE = 512, 8, 5e-4
LORA_RANK, LORA_ALPHA, LORA_DROPOUT = 8, 16, 0.1


@dataclass(frozen=True)
class Workload:
    model: str
    samples_a_client: int
    scheme: str = "lora"
    layers: int = 0  # Only so many top layers are adapted; 0 is all.


WORKLOADS = {
    "tiny": Workload("google/bert_uncased_L-2_H-128_A-2", 96),
    "minilm": Workload("sentence-transformers/all-MiniLM-L6-v2", 24),
    "base": Workload("FacebookAI/roberta-base", 8),
    "gpt2": Workload("openai-community/gpt2", 8),
    "t5": Workload("google-t5/t5-small", 16),
    "modernbert": Workload("answerdotai/ModernBERT-base", 8),
    "smollm2": Workload("HuggingFaceTB/SmolLM2-135M", 8),
}


def workload_named(name: str) -> Workload:
    """`tiny` is BERT-tiny with LoRA, `tiny:none` has another `peft.method`, and `tiny:lora:1` has `peft.layers 1`."""
    size, scheme, layers = [*name.split(":"), "", ""][:3]
    if size not in WORKLOADS:
        raise ArgumentTypeError(f"{size} is none of {', '.join(WORKLOADS)}")
    return replace(WORKLOADS[size], scheme=scheme or "lora", layers=int(layers or 0))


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


def training_rows(sample: Path) -> list[dict]:
    return [row for row in map(json.loads, sample.read_text().splitlines()) if row["split"] == "train"]


def sites_by_round(run: Path) -> list[list[str]]:
    rounds = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    return [[f"site-{client - 1}" for client in record["clients"]] for record in rounds]


def fedvul_overrides(workload: Workload, sample: Path, outdir: Path) -> dict[str, object]:
    lora = {"lora.r": LORA_RANK, "lora.alpha": LORA_ALPHA, "lora.dropout": LORA_DROPOUT}
    return (lora if workload.scheme == "lora" else {}) | {
        "peft.layers": workload.layers,
        "outdir": outdir,
        "use_gpu": False,
        "data.root": sample,
        "data.representation": "verbatim",  # the very tokens that the peer sees
        "data.splitter": "column",
        "model.type": "transformer",
        "model.pretrained": workload.model,
        "model.max_length": MAX_TOKENS,
        "peft.method": workload.scheme,
        "criterion.class_weight": "none",
        "dataloader.batch_size": BATCH_SIZE,
        "train.optimizer.lr": LEARNING_RATE,
        "federate.client_num": CLIENTS,
        "federate.sample_client_num": CLIENTS_A_ROUND,
        "federate.total_round_num": ROUNDS,
        "eval.freq": 0,
    }
