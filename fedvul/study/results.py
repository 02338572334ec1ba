"""From a study's runs to tidy rows: each figure's mean over the seeds, and its paired difference from a baseline."""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from fedvul.core.storage import read_versioned_json
from fedvul.results.metrics.intervals import interval
from fedvul.results.run_folder import FORMAT_VERSION, RunFolder

Row = dict[str, Any]

DETECTION_RATE = "detection_rate"
COSTS = ("rounds", "best_round", "train_steps", "bytes_up", "bytes_down", "trainable_parameters", "simulated_seconds")
OWN_COLUMNS = (
    *("part", "seed", "folder", "metric", "cwe", "count", "value", "n", "mean", "sd", "low", "high"),
    *("baseline", "pairs", "diff", "diff_low", "diff_high"),
)


def describe(part: str, labels: Mapping[str, str], seed: int | None = None) -> str:
    words = [part] * (part != "grid") + [f"{axis} {label}" for axis, label in labels.items()]
    return ", ".join(words + [f"seed {seed}"] * (seed is not None))


def run_rows(manifest: Mapping[str, Any], folder: Path) -> list[Row]:
    """A row for each figure of each finished run, in the order of the grid."""
    axes = [axis for part in manifest["parts"] for axis in part["axes"]]
    rows = []
    for cell in manifest["cells"]:
        if (path := RunFolder(folder / cell["folder"]).summary).exists():
            place = {"part": cell["part"]} | dict.fromkeys(axes) | cell["labels"]
            place |= {"seed": cell["seed"], "folder": cell["folder"]}
            rows += [place | figure for figure in _figures(read_versioned_json(path, FORMAT_VERSION))]
    return rows


def tidy_rows(manifest: Mapping[str, Any], runs: Sequence[Row]) -> list[Row]:
    axes = list(dict.fromkeys(axis for part in manifest["parts"] for axis in part["axes"]))
    baselines = {part["name"]: part["baseline"] for part in manifest["parts"]}
    names = ("part", *axes, "metric", "cwe")
    groups: dict[tuple[Any, ...], dict[int, Row]] = defaultdict(dict)
    for run in runs:
        groups[tuple(run[name] for name in names)][run["seed"]] = run
    rows = []
    for key, seeds in groups.items():
        place = dict(zip(names, key, strict=True))
        baseline = baselines[place["part"]]
        other = tuple((place | baseline).values())
        own, theirs = _defined(seeds), _defined(groups.get(other, {})) if other != key else {}
        differences = [own[seed] - theirs[seed] for seed in own if seed in theirs]
        count, gap = statistics.fmean(run["count"] for run in seeds.values()), interval(differences)
        rows.append(
            place
            | {"count": count, "n": len(own), **interval(list(own.values()))._asdict()}
            | {"baseline": describe("grid", baseline) if other != key else None, "pairs": len(differences)}
            | {"diff": gap.mean, "diff_low": gap.low, "diff_high": gap.high}
        )
    return rows


def _defined(seeds: Mapping[int, Row]) -> dict[int, float]:
    return {seed: run["value"] for seed, run in seeds.items() if run["value"] is not None}


def _figures(summary: Mapping[str, Any]) -> Iterator[Row]:
    def row(metric: str, value: float | None, count: float, cwe: str | None = None) -> Row:
        return {"metric": metric, "cwe": cwe, "count": round(count), "value": None if value is None else float(value)}

    data = summary["data"]
    yield from (row(name, value, data["test"]) for name, value in summary["test"].items())
    yield from (row(f"val_{name}", value, data["val"]) for name, value in (summary.get("val") or {}).items())
    # Pooling sends the data itself, and the bytes of its summary are only what the simulation passed around.
    unknown = ("bytes_up", "bytes_down") if "global" in summary.get("method", ()) else ()
    yield from (
        row(name, None if name in unknown else summary[name], data["train"]) for name in COSTS if name in summary
    )
    for cwe, found in (summary.get("per_cwe") or {}).items():
        yield row(DETECTION_RATE, found["rate"], found["count"], cwe)
