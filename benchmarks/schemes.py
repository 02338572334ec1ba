"""Every training scheme on real pretrained weights: trainable share, bytes a round, and fast against stock."""

import argparse
import shutil
import tempfile
from pathlib import Path

import fedvul
from benchmarks.workload import write_sample

MODELS = {
    "BERT": {"model.type": "bert"},
    "RoBERTa": {"model.type": "codebert", "model.pretrained": "FacebookAI/roberta-base"},
    "GPT-2": {"model.type": "gpt2"},
    "T5": {"model.type": "t5"},
}
SCHEMES = ("none", "ptuning_v1", "ptuning_v2", "lora", "loha", "ia3")
CLIENTS = 2

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("devign", type=Path, help="the folder that holds Devign")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--samples", type=int, default=8, help="for each of two clients")
    parser.add_argument("--max-length", type=int, default=256)
    parser.add_argument("--rounds", type=int, default=1)
    given = parser.parse_args()
    print(
        "| Model | Scheme | Trainable | Share | MB a round | Fast | Stock | Ratio |\n|---|---|--:|--:|--:|--:|--:|--:|"
    )
    with tempfile.TemporaryDirectory() as scratch:
        sample, outdir = Path(scratch, "sample.jsonl"), Path(scratch, "run")
        write_sample(given.devign, given.samples, sample, CLIENTS)
        common = {"data.root": sample, "outdir": outdir, "verbose": False, "model.max_length": given.max_length}
        common |= {"federate.client_num": CLIENTS, "federate.total_round_num": given.rounds, "eval.freq": 0}
        for model in given.models:
            for scheme in SCHEMES:
                rates = []
                for fast in (True, False):
                    own = MODELS[model] | {"peft.method": scheme, "model.fast_path": fast}
                    summary = fedvul.run(common | own).summary
                    rates.append(summary["train_samples_per_s"])
                    shutil.rmtree(outdir)
                trained, moved = summary["trainable_parameters"], summary["bytes_up"] + summary["bytes_down"]
                cells = (
                    f"{trained:,} | {trained / summary['total_parameters']:.2%} | {moved / given.rounds / 1e6:,.1f}",
                    f"{rates[0]:.2f} | {rates[1]:.2f} | {rates[0] / rates[1]:.2f}",
                )
                print(f"| {model} | {scheme} | {' | '.join(cells)} |", flush=True)
