"""Measures what a frozen encoder that was pretrained on code adds to the recipe for mined fixes.

Encoding all of cve/c would take hours on two cores, so each flaw gets one rival: an untouched function of its project
and of nearly its length. The figure is the share of flaws that outscore their rival. A logistic regression on the
encoder's vectors is fitted on four folds of projects and tested on the fifth. It needs the runs of `detection folds`.
"""

import argparse
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, GroupKFold
from transformers import AutoModel, AutoTokenizer

import fedvul
from benchmarks.detection import FOLDS
from benchmarks.known_fixes import rows_of
from fedvul.analysis.languages.c.lexer import token_texts
from fedvul.core.progress import track
from fedvul.data.folds import folds_of

ENCODER, MOST_TOKENS, BATCH = "answerdotai/ModernBERT-base", 256, 8


def couples(rows: list[dict]) -> list[tuple[dict, dict]]:
    """Gives each flaw a random rival within 10% of its length. No rival is used twice."""
    rng, untouched, found = np.random.default_rng(0), defaultdict(list), []
    for row in rows:
        row["tokens"] = token_texts(row["code"])
        untouched[row["project"]] += [] if row["pair"] else [row]
    for flaw in (row for row in rows if row["label"]):
        others, size = untouched[flaw["project"]], len(flaw["tokens"])
        if near := [at for at, row in enumerate(others) if abs(len(row["tokens"]) - size) <= size / 10]:
            found.append((flaw, others.pop(rng.choice(near))))
    return found


@torch.inference_mode()
def vectors(texts: list[str], folder: Path) -> np.ndarray:
    """Takes the mean of the last layer. Each batch is kept, so that the command can be started again."""
    tokenizer, model = AutoTokenizer.from_pretrained(ENCODER), AutoModel.from_pretrained(ENCODER, dtype=torch.bfloat16)
    order, starts = np.argsort(list(map(len, texts)), kind="stable"), range(0, len(texts), BATCH)
    folder.mkdir(parents=True, exist_ok=True)
    for start in track(starts, "Encoding", len(starts)):
        if not (file := folder / f"{start}.npy").exists():
            chosen = [texts[at] for at in order[start : start + BATCH]]
            batch = tokenizer(chosen, truncation=True, max_length=MOST_TOKENS, padding=True, return_tensors="pt")
            mask = batch["attention_mask"][..., None]
            np.save(file, ((model(**batch).last_hidden_state.float() * mask).sum(1) / mask.sum(1)).numpy())
    return np.concatenate([np.load(folder / f"{start}.npy") for start in starts])[order.argsort()]


def fitted(gaps: np.ndarray, projects: np.ndarray) -> np.ndarray:
    """Returns weights under which a flaw less its rival is positive. The penalty is chosen on training projects."""
    search = GridSearchCV(
        LogisticRegression(fit_intercept=False), {"C": [1e-4, 1e-3, 1e-2]}, scoring="neg_log_loss", cv=GroupKFold(4)
    )
    search.fit(np.concatenate([gaps, -gaps]), np.repeat([1, 0], len(gaps)), groups=np.tile(projects, 2))
    return search.best_estimator_.coef_[0]


def compare(data: Path, out: Path) -> None:
    rows = rows_of(data / "cve/c.jsonl.xz")
    both = [row for couple in couples(rows) for row in couple]
    encoded = vectors([" ".join(row["tokens"]) for row in both], out / "vectors")
    gaps, projects = encoded[::2] - encoded[1::2], np.array([row["project"] for row in both[::2]])
    margins = {"length": np.diff([len(row["tokens"]) for row in both])[::2] * -1.0}
    margins |= {name: np.zeros(len(gaps)) for name in ("recipe", "encoder", "both")}
    for fold, names in zip(FOLDS, folds_of(Counter(row["project"] for row in rows), len(FOLDS)), strict=True):
        tested = np.isin(projects, names)
        scores = (
            torch.tensor(fedvul.load(out / f"federated-0-{fold}").score(row["code"] for row in both)).logit().numpy()
        )
        scaled = gaps / gaps[~tested].std(axis=0)
        recipe, encoder = scores[::2] - scores[1::2], scaled @ fitted(scaled[~tested], projects[~tested])
        for name, values in (("recipe", recipe), ("encoder", encoder), ("both", recipe + encoder)):
            margins[name][tested] = values[tested]
    for name, values in margins.items():
        wins = (np.sign(values) + 1) / 2
        print(f"{name}: {wins.mean():.3f} of {len(wins)}, with a standard error of {wins.std() / len(wins) ** 0.5:.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds cve/")
    parser.add_argument("out", type=Path, help="the folder of the runs of `detection folds`")
    compare(*vars(parser.parse_args()).values())
