"""Measures whether a detector beats function length on projects that it has never seen.

    python against_length.py FIXES [KEY VALUE]...

FIXES is a table of at least five projects, with the columns that `fedvul data mine` writes. The projects are divided
into five folds, and each fold is tested on a model that was trained on the others. The figures compare vulnerable
functions with untouched ones, so the fixed versions are left out of them.
"""

import json
import re
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GroupKFold

import fedvul

COLUMNS = ["code", "label", "pair", "project"]


def train(rows: list[dict], overrides: dict[str, str]) -> fedvul.Detector:
    with TemporaryDirectory() as folder:
        (table := Path(folder, "rows.jsonl")).write_text("".join(json.dumps(row) + "\n" for row in rows))
        config = {"data.root": table, "outdir": Path(folder, "run"), "verbose": False, "report.html": False}
        return fedvul.load(fedvul.run(config, overrides).model_dir)


def matched_auc(vulnerable: np.ndarray, scores: np.ndarray, lengths: np.ndarray) -> float:
    """Compares each vulnerable function only with untouched ones whose length is within 10% of its own."""
    shares = []
    for score, length in zip(scores[vulnerable], lengths[vulnerable], strict=True):
        rivals = scores[~vulnerable & (abs(lengths - length) <= 0.1 * length)]
        if len(rivals):
            shares.append(np.mean(score > rivals) + np.mean(score == rivals) / 2)
    return float(np.mean(shares))


def compare(fixes: Path, overrides: dict[str, str]) -> None:
    rows = [{name: row.get(name) for name in COLUMNS} for row in fedvul.read_table(fixes, COLUMNS)]
    print("| Fold | Projects | Vulnerable | Model | Length | Model, matched | Length, matched |\n|" + "--:|" * 7)
    figures = []
    for fold, (seen, unseen) in enumerate(GroupKFold(5).split(rows, groups=[row["project"] for row in rows]), 1):
        tested = [rows[index] for index in unseen if int(rows[index]["label"]) or not rows[index]["pair"]]
        vulnerable = np.array([int(row["label"]) == 1 for row in tested])
        lengths = np.array([len(re.findall(r"\w+|\S", row["code"])) for row in tested])
        scores = train([rows[index] for index in seen], overrides).score(row["code"] for row in tested)
        plain = [roc_auc_score(vulnerable, ranking) for ranking in (scores, lengths)]
        figures.append([*plain, *(matched_auc(vulnerable, ranking, lengths) for ranking in (scores, lengths))])
        counts = f"{fold} | {len({row['project'] for row in tested})} | {vulnerable.sum()}"
        print(f"| {counts} | {' | '.join(f'{figure:.3f}' for figure in figures[-1])} |")
    print(f"| mean | | | {' | '.join(f'{figure:.3f}' for figure in np.mean(figures, axis=0))} |")


if __name__ == "__main__":
    compare(Path(sys.argv[1]), dict(zip(sys.argv[2::2], sys.argv[3::2], strict=True)))
