"""What each training scheme trains and sends, on real pretrained weights."""

import torch

from benchmarks.against_stock import SCHEMES
from fedvul.config.loading import load_config
from fedvul.models.learner import Learner

MODELS = {
    "BERT": {"model.type": "bert"},
    "RoBERTa": {"model.type": "codebert", "model.pretrained": "FacebookAI/roberta-base"},
    "GPT-2": {"model.type": "gpt2"},
    "T5": {"model.type": "t5"},
}


def trained(model: dict[str, str], scheme: str) -> str:
    host = Learner(load_config(model | {"peft.method": scheme}), ("safe", "vulnerable"), torch.device("cpu")).host
    return f"{host.trainable_count:,} ({host.trainable_count / host.parameter_count:.2%})"


if __name__ == "__main__":
    print(f"| Scheme | {' | '.join(MODELS)} |\n|---|{'--:|' * len(MODELS)}")
    for scheme in SCHEMES:
        print(f"| {scheme} | {' | '.join(trained(model, scheme) for model in MODELS.values())} |", flush=True)
