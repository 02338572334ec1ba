"""Measures the recipe for mined fixes against length, on projects that its training never saw.

Every run is kept in the output folder, so the command can be stopped and started again.
"""

import argparse
import csv
import json
import lzma
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import numpy as np

import fedvul
from benchmarks.known_fixes import rows_of
from fedvul.data.fixes.pairs import read_pairs
from fedvul.data.samples import stripped
from fedvul.results.metrics import length

CONFIGS = Path(__file__).parents[1] / "configs"
RECIPE = CONFIGS / "cve_cpu.yaml"
MEASURES = ("untouched_auc", "matched_auc", "pair_order", "recall_at_20_lines")
FOLDS = range(1, 6)
#: Each variant has its config, its keys and its number of seeds.
VARIANTS: dict[str, tuple[Path | None, dict, int]] = {
    "federated": (RECIPE, {}, 3),
    "pooled": (
        RECIPE,
        {"federate.method": "global", "train.optimizer.momentum": 0.9, "train.local_update_steps": 60},
        3,
    ),
    "alone": (RECIPE, {"federate.method": "local", "train.optimizer.momentum": 0.9, "train.local_update_steps": 60}, 3),
    "ngram": (None, {}, 3),
    "pairs.weight 1": (RECIPE, {"pairs.weight": 1}, 1),
    "pairs.weight 0.01": (RECIPE, {"pairs.weight": 0.01}, 1),
    "no kinds": (RECIPE, {"offset.kinds": 0}, 1),
    "no offset": (RECIPE, {"offset.slope": 0}, 1),
    "one-function commits": (RECIPE, {"data.max_changed_functions": 1}, 1),
    "fedavg": (RECIPE, {"federate.method": "fedavg"}, 1),
    "pretrained": (RECIPE, {}, 1),
}
#: Without a server, the recipe's steps are taken in one round.
ONE_ROUND = {"federate.total_round_num": 1}


def trained(folder: Path, config: Path | None, keys: dict) -> dict:
    """Returns the summary of a run, which it makes if the folder lacks it."""
    if not (folder / "summary.json").exists():
        quiet = {"outdir": folder, "verbose": False, "report.html": False, "federate.process_num": 1}
        fedvul.resume(folder) if (folder / "config.yaml").exists() else fedvul.run(config or {}, keys | quiet)
    return json.loads((folder / "summary.json").read_text())


def written(path: Path, rows: Iterable[dict]) -> Path:
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def show(title: str, figures: list[list[float]]) -> None:
    """Takes a row for each seed, and prints the mean and the standard deviation over them."""
    means, spreads = np.mean(figures, axis=0), np.std(figures, axis=0, ddof=min(1, len(figures) - 1))
    cells = (
        f"{mean:.3f}" + (f" ± {spread:.3f}" if spread >= 5e-4 else "")
        for mean, spread in zip(means, spreads, strict=True)
    )
    print(f"| {title} | {' | '.join(cells)} |", flush=True)


def pretrained(data: Path, out: Path) -> Path:
    """Trains on the functions of Big-Vul that are known to be of other projects than those of cve/c."""
    rows = rows_of(data / "cve/c.jsonl.xz")
    # Big-Vul has these two names for projects that cve/c has too.
    taken, seen = {row["project"] for row in rows} | {"savannah", "gd-libgd"}, {stripped(row["code"]) for row in rows}

    def others() -> Iterable[dict]:
        csv.field_size_limit(1 << 24)
        with lzma.open(data / "bigvul/projects.csv.xz", "rt") as file:
            projects = {row["id"]: row["project"] for row in csv.DictReader(file) if row["project"] not in taken}
        with lzma.open(data / "bigvul/bigvul_functions.csv.xz", "rt") as file:
            for row in csv.DictReader(file):
                if row["id"] in projects and stripped(row["func_before"]) not in seen:
                    pair = row["id"] if row["vul"] == "1" else ""
                    yield {"code": row["func_before"], "label": int(row["vul"]), "pair": pair}
                    yield from [{"code": row["func_after"], "label": 0, "pair": pair}] if pair else []

    keys = VARIANTS["pooled"][1] | ONE_ROUND | {"data.root": written(out / "bigvul.jsonl", others())}
    trained(out / "bigvul", RECIPE, keys)
    return out / "bigvul"


def folds(data: Path, out: Path, *chosen: str) -> None:
    """Five folds of whole projects of cve/c, with a site for each other project."""
    print(f"| Model | {' | '.join(MEASURES)} |")
    for title in chosen or VARIANTS:
        config, keys, seeds = VARIANTS[title]
        keys = keys | {"data.root": data / "cve/c.jsonl.xz", "data.folds": len(FOLDS), "data.splitter": "project"}
        keys |= ONE_ROUND if title in ("pooled", "alone") else {}
        keys |= {"federate.restore_from": pretrained(data, out)} if title == "pretrained" else {}
        runs = [
            [
                trained(out / f"{title}-{seed}-{fold}", config, keys | {"data.fold": fold, "seed": seed})
                for fold in FOLDS
            ]
            for seed in range(seeds)
        ]
        show(title, [np.mean([[run["test"][name] for name in MEASURES] for run in own], axis=0) for own in runs])
        if title == "federated":
            for fold, own in zip(FOLDS, zip(*runs, strict=True), strict=True):
                show(f"fold {fold}", [[run["test"][name] for name in MEASURES] for run in own])
            baselines = [[run["baselines"]["length"][name] for name in MEASURES] for run in runs[0]]
            show("length", [np.mean(baselines, axis=0)])


def pairs(data: Path, out: Path) -> None:
    """PrimeVul's and SVEN's pairs, after training on the projects of cve/c that neither has."""
    for name in ("primevul", "sven"):
        tested = read_pairs(data / name)
        codes = [code for pair in tested for code in pair[:2]]
        projects = {pair.project.lower().rpartition("/")[2] for pair in tested} - {""}
        seen = set(map(stripped, codes))
        kept = [
            row
            for row in rows_of(data / "cve/c.jsonl.xz")
            if stripped(row["code"]) not in seen and not any(_same(row["project"], other) for other in projects)
        ]
        flaws = Counter(row["project"] for row in kept if row["label"])
        print(f"{name}: {len(tested)} pairs; training has {flaws.total()} flaws of {len(flaws)} projects")
        numbers, unknown = np.arange(len(codes)), np.full(len(codes), -1)
        rows = length.Rows(numbers % 2 == 0, *length.sizes_of(codes).T, numbers // 2, unknown, unknown)
        for title in ("federated", "ngram"):
            config, keys, _ = VARIANTS[title]
            keys = keys | {"data.root": written(out / f"not-{name}.jsonl", kept), "data.splitter": "project"}
            figures = []
            for seed in range(3):
                trained(folder := out / f"{name}-{title}-{seed}", config, keys | {"seed": seed})
                found = length.compare("pair_order", rows, fedvul.load(folder).score(codes), rows.tokens)
                figures.append([found.first, found.second + found.low, found.second + found.high])
            show(f"{title}: pair_order, and its interval", figures)


def _same(project: str, other: str) -> bool:
    """Data sets spell a project in several ways, as `php` and `php-src`, or `imagemagick` and `imagemagick6`."""
    return project.rstrip("0123456789") in other or other in project


def devign(data: Path, out: Path, *chosen: str) -> None:
    """Devign by its own split, by unseen commits, and from each of its two projects to the other."""
    splits = {
        "own split": {},
        "unseen commits": {"data.split_by": "commit"},
        "FFmpeg to QEMU": {"data.test_projects": ["qemu"]},
        "QEMU to FFmpeg": {"data.test_projects": ["ffmpeg"]},
    }
    recipes = {"cve_cpu": {"pairs.weight": 0, "pairs.fixed_as_safe": True, "eval.threshold": "acc"}, "devign_cpu": {}}
    print("| Recipe and split | Accuracy | Constant | ROC-AUC | Length | Matched | Length |")
    for recipe in chosen or recipes:
        for title, keys in splits.items():
            keys, figures = keys | recipes[recipe] | {"data.root": data / "devign"}, []
            for seed in range(5):
                run = trained(out / f"{recipe}-{title}-{seed}", CONFIGS / f"{recipe}.yaml", keys | {"seed": seed})
                test, plain = run["test"], run["baselines"]["length"]
                constant = max(one.get("acc") or 0 for name, one in run["baselines"].items() if name != "length")
                figures.append(
                    [test["acc"], constant, *(of[name] for name in ("roc_auc", "matched_auc") for of in (test, plain))]
                )
            show(f"{recipe}, {title}", figures)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (folds, pairs, devign)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("data", type=Path, help="the folder that holds cve/, bigvul/, devign/, primevul/ and sven/")
    parser.add_argument("out", type=Path, help="the folder for the runs")
    parser.add_argument("only", nargs="*", help="some variants or recipes; by default all")
    arguments = parser.parse_args()
    parts[arguments.part](arguments.data, arguments.out, *arguments.only)
