"""Quality, leakage and cost of the n-gram model on Devign, under each protection. Figures are means over seeds."""

import argparse
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np

import fedvul
from fedvul.config.trees import read_yaml
from fedvul.results.leakage_file import Effort
from fedvul.study.leakage.audit import attacks_on

RECIPE = read_yaml(Path(__file__).parents[1] / "configs" / "devign_dpsgd.yaml")
del RECIPE["dpsgd"]
QUIET = {"federate.process_num": 1, "federate.threads_per_client": 1, "verbose": False, "report.html": False}
ARMS = {
    "none": {"federate.method": "fedavg"},
    "dpsgd, ε 8": {"dpsgd.epsilon": 8},
    "dpsgd, ε 1": {"dpsgd.epsilon": 1},
    "masking": {"federate.method": "masking"},
    "central_dp, ε 8": {"federate.method": "central_dp"},
    "local_dp, ε 8": {"federate.method": "local_dp"},
}
ATTACKS = ("membership", "ascent", "property", "tokens", "labels")

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("devign", type=Path, help="the folder that holds Devign")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    given = parser.parse_args()
    common = QUIET | {"data.root": given.devign}
    cells: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    chances: dict[str, list[tuple[float, float]]] = defaultdict(list)
    with tempfile.TemporaryDirectory() as scratch:  # so that no arm pays for imports, or for reading the data
        fedvul.run(RECIPE, common | {"federate.total_round_num": 1, "outdir": scratch})
    for seed in given.seeds:
        for arm, keys in ARMS.items():
            with tempfile.TemporaryDirectory() as scratch:
                began = time.process_time()
                result = fedvul.run(RECIPE, common | keys | {"seed": seed, "outdir": scratch})
                figures = {"test ROC-AUC": result.test["roc_auc"], "test accuracy": result.test["acc"]}
                figures["CPU seconds"] = time.process_time() - began
                figures |= {f"MB {way}": result.summary[f"bytes_{way}"] / 1e6 for way in ("up", "down")}
                for _, attack in attacks_on(result.outdir, ATTACKS, Effort(samples=2000)):
                    for finding in attack.findings:
                        row = f"{finding.question} ({finding.party}, {finding.measure})"
                        figures[row] = finding.value
                        chances[row].append((finding.chance, finding.chance_bound))
            for row, value in figures.items():
                cells[row][arm].append(value)
    print(f"| | chance (bound) | {' | '.join(ARMS)} |\n|---|{'--:|' * (len(ARMS) + 1)}")
    for row, by_arm in cells.items():
        chance = "{:.2f} ({:.2f})".format(*np.mean(chances[row], axis=0)) if row in chances else ""
        values = (f"{np.mean(by_arm[arm]):.3f} ± {np.std(by_arm[arm]):.3f}" for arm in ARMS)
        print(f"| {row} | {chance} | {' | '.join(values)} |")
