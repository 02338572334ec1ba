"""Measures what int8 and bfloat16 change in an exported network's ranking, and how much faster they score.

    python -m benchmarks.int8 MODEL DATA [--rows 500] [--precisions int8 bfloat16]

It scores a seeded sample of the data's test split, or of all of it if it has none. The precisions take turns on each
64 functions, so a change in the machine's load falls on all alike. The times include tokenising.
"""

import argparse
import time
from collections import defaultdict

import numpy as np
from scipy.stats import spearmanr
from sklearn.metrics import roc_auc_score

import fedvul
from fedvul.core.progress import show_logs, track
from fedvul.data.loading import read_samples
from fedvul.data.settings import DataSettings

STEP, TOP = 64, 0.1


def top_of(scores: np.ndarray) -> set[int]:
    return set(np.argsort(-scores, kind="stable")[: max(1, round(TOP * len(scores)))].tolist())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("data")
    parser.add_argument("--rows", type=int, default=500)
    parser.add_argument("--precisions", nargs="+", default=["int8"])
    arguments = parser.parse_args()
    show_logs()
    samples = read_samples(DataSettings(root=arguments.data))
    rows = samples.rows_of("test") if len(samples.rows_of("test")) else np.arange(len(samples))
    chosen = np.random.default_rng(0).permutation(rows)[: arguments.rows]
    samples = samples.where(np.isin(np.arange(len(samples)), chosen))
    codes, labels = list(samples.codes()), samples.column("label") > 0
    names = ["float32", *arguments.precisions]
    detectors = {name: fedvul.load(arguments.model, device="cpu", precision=name) for name in names}
    parts, wall, used = defaultdict(list), defaultdict(float), defaultdict(float)
    for detector in detectors.values():
        detector.score(codes[:2])
    for start in track(starts := range(0, len(codes), STEP), "Scoring", len(starts)):
        for name, detector in detectors.items():
            clock, processor = time.perf_counter(), time.process_time()
            parts[name].append(detector.score(codes[start : start + STEP]))
            wall[name] += time.perf_counter() - clock
            used[name] += time.process_time() - processor
    exact, threshold = np.concatenate(parts["float32"]), detectors["float32"].threshold or 0.5
    print(f"{len(codes):,} functions, of which {labels.sum():,} are vulnerable")
    print("| Precision | Spearman | Top tenth kept | Verdicts kept | Largest change | ROC-AUC | Speed | By CPU time |")
    for name in names:
        scores = np.concatenate(parts[name])
        kept = len(top_of(scores) & top_of(exact)) / len(top_of(exact))
        agree = (scores >= threshold) == (exact >= threshold)
        print(
            f"| {name} | {spearmanr(scores, exact).statistic:.4f} | {kept:.1%} | {agree.mean():.1%} "
            f"| {np.abs(scores - exact).max():.4f} | {roc_auc_score(labels, scores):.4f} "
            f"| {wall['float32'] / wall[name]:.2f}x | {used['float32'] / used[name]:.2f}x |"
        )
