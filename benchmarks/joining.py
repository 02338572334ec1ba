"""Measures what a site gains on its own code by joining, against the size of its data and the number of members.

Each project of cve/c with enough fixes is a site, and keeps 30% of its commits for testing. The sites are dealt at
random into federations of each size. Every figure is the mean of the sites' own, weighted by their flaws in test.
"""

import argparse
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np

import fedvul
from benchmarks.detection import ONE_ROUND, RECIPE, VARIANTS, trained, written
from benchmarks.known_fixes import rows_of
from fedvul.results.metrics import length

LEAST_FLAWS, SEEDS = 8, 3
#: Sites are grouped by the flaws that they can train on.
BANDS = {"under 15": 15, "15 to 59": 60, "60 or more": 10**9}
MEASURES = ("untouched_auc", "matched_auc")


def split(rows: list[dict], rng: np.random.Generator) -> list[dict]:
    commits = rng.permutation(sorted({row["commit"] for row in rows})).tolist()
    tested = set(commits[: max(1, round(0.3 * len(commits)))])
    sides = ["test" if row["commit"] in tested else "train" for row in rows]
    # Small sites have no flaws to spare for validation, so every model is that of the last round.
    sides[next(at for at, row in enumerate(rows) if sides[at] == "train" and not row["pair"])] = "val"
    return [row | {"split": side} for row, side in zip(rows, sides, strict=True)]


def figures(model: Path | None, rows: list[dict]) -> list[float | None]:
    """Scores a site's test rows with a model, or by length."""
    tested = [row for row in rows if row["split"] == "test" and (row["label"] or not row["pair"])]
    codes, unknown = [row["code"] for row in tested], np.full(len(tested), -1)
    known = length.Rows(np.array([row["label"] > 0 for row in tested]), *length.sizes_of(codes).T, *[unknown] * 3)
    return [
        length.measure(name, known, fedvul.load(model).score(codes) if model else known.tokens) for name in MEASURES
    ]


def compare(data: Path, out: Path) -> None:
    projects = defaultdict(list)
    for row in rows_of(data / "cve/c.jsonl.xz"):
        projects[row["project"]].append(row)
    sites = [
        name
        for name, rows in projects.items()
        if sum(row["label"] for row in rows) >= LEAST_FLAWS and len({row["commit"] for row in rows}) >= 4
    ]
    results, counts = defaultdict(list), Counter()
    for seed in range(SEEDS):
        rng = np.random.default_rng(seed)
        own = {name: split(projects[name], rng) for name in sites}
        models: dict[str, dict[str, Path | None]] = {name: {"length": None} for name in sites}
        for title, count in {
            "alone": len(sites),
            "about 3": len(sites) // 3,
            "about 8": len(sites) // 8,
            "all": 1,
        }.items():
            for number, members in enumerate(np.array_split(rng.permutation(sites), count)):
                table = written(out / f"{title}-{seed}-{number}.jsonl", (row for name in members for row in own[name]))
                keys = {"data.root": table, "data.splitter": "project", "seed": seed, "eval.freq": 0}
                trained(
                    table.with_suffix(""),
                    RECIPE,
                    keys | (VARIANTS["pooled"][1] | ONE_ROUND if len(members) == 1 else {}),
                )
                for name in members:
                    models[name][title] = table.with_suffix("")
        for name in sites:
            tuning = {"data.root": written(out / f"own-{seed}-{name}.jsonl", own[name]), "seed": seed}
            tuning |= (
                VARIANTS["pooled"][1]
                | ONE_ROUND
                | {"train.local_update_steps": 10, "federate.restore_from": models[name]["all"]}
            )
            trained(folder := out / f"tuned-{seed}-{name}", RECIPE, tuning)
            models[name]["all, then tuned"] = folder
            flaws = Counter(row["split"] for row in own[name] if row["label"])
            band = next(band for band, limit in BANDS.items() if flaws["train"] < limit)
            counts[band] += 1
            for title, model in models[name].items():
                if None not in (found := figures(model, own[name])):
                    results[band, title].append([flaws["test"], *found])
    print(f"{len(sites)} sites\n| Flaws to train on | Sites | Flaws in test | Model | {' | '.join(MEASURES)} |")
    for (band, title), found in sorted(results.items(), key=lambda item: BANDS[item[0][0]]):
        weights, *columns = np.transpose(found)
        cells = " | ".join(f"{np.average(column, weights=weights):.3f}" for column in columns)
        print(f"| {band} | {counts[band] / SEEDS:.0f} | {weights.sum() / SEEDS:.0f} | {title} | {cells} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds cve/")
    parser.add_argument("out", type=Path, help="the folder for the runs")
    compare(*vars(parser.parse_args()).values())
