"""The validation loss that each searcher finds on Devign with ngram, for the same number of rounds."""

import argparse
import time
from pathlib import Path

from fedvul.results.metrics.intervals import interval
from fedvul.study.tuning import tune

CONFIG = Path(__file__).parents[1] / "configs" / "tune_devign.yaml"
BUDGET = 90
FEDEX = {"hpo.fedex.sched": "aggressive"}  # as in the FedEx paper
SEARCHERS = {
    "random search": {"hpo.scheduler": "rs", "hpo.init_cand_num": 5, "hpo.sha.budgets": [18]},
    "successive halving": {"hpo.scheduler": "sha"},
    "FedEx alone": {"hpo.scheduler": "fedex", "hpo.sha.budgets": [BUDGET]} | FEDEX,
    "FedEx in successive halving": {"hpo.scheduler": "wrap_sha"} | FEDEX,
}


def with_interval(values: list[float], sign: str = "") -> str:
    found = interval(values)
    return f"{found.mean:{sign}.4f}" + ("" if found.high is None else f" ± {found.high - found.mean:.4f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("devign", type=Path, help="the folder that holds Devign")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2, 3, 4])
    parser.add_argument("--out", type=Path, default=Path("runs/searchers"), help="finished searches are not repeated")
    given = parser.parse_args()
    started, first = time.process_time(), []
    print("| Searcher | Rounds |", *(f"Seed {seed} |" for seed in given.seeds), "Mean | Against random search |")
    print("|---|" + "--:|" * (len(given.seeds) + 3))
    for name, keys in SEARCHERS.items():
        common = keys | {"data.root": given.devign, "federate.process_num": 1, "verbose": False}
        found = [
            tune(CONFIG, common | {"seed": seed, "outdir": given.out / f"{keys['hpo.scheduler']}-{seed}"})
            for seed in given.seeds
        ]
        scores, rounds = [tuned.score for tuned in found], sorted({tuned.rounds for tuned in found})
        gain = with_interval([ours - theirs for ours, theirs in zip(scores, first, strict=True)], "+") if first else ""
        cells = [name, ", ".join(map(str, rounds)), *(f"{score:.4f}" for score in scores), with_interval(scores), gain]
        print(f"| {' | '.join(cells)} |", flush=True)
        first = first or scores
    print(f"\n± is a 95% t interval. CPU time: {time.process_time() - started:,.0f} s")
