"""A study's runs become tidy rows: each figure's mean over the seeds, and its paired difference from a baseline."""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from fedvul.results.metrics.intervals import interval, paired_differences
from fedvul.results.run_folder import RunFolder
from fedvul.results.study_folder import StudyManifest
from fedvul.results.summary import Summary
from fedvul.results.wording import describe_cell

Row = dict[str, Any]

DETECTION_RATE = "detection_rate"
COSTS = ("rounds", "best_round", "train_steps", "bytes_up", "bytes_down", "trainable_parameters", "simulated_seconds")
OWN_COLUMNS = (
    *("part", "seed", "folder", "metric", "cwe", "count", "value", "n", "mean", "sd", "low", "high"),
    *("baseline", "pairs", "diff", "diff_low", "diff_high"),
)


def run_rows(manifest: StudyManifest, folder: Path) -> list[Row]:
    """Returns a row for each figure of each finished run, in the order of the grid."""
    axes = dict.fromkeys(axis for part in manifest.parts for axis in part.axes)
    rows = []
    for cell in manifest.cells:
        if (run := RunFolder(folder / cell.folder)).summary.exists():
            place = {"part": cell.part, **axes, **cell.labels, "seed": cell.seed, "folder": cell.folder}
            rows += [place | figure for figure in _figures(run.read_summary())]
    return rows


def tidy_rows(manifest: StudyManifest, runs: Sequence[Row]) -> list[Row]:
    baselines = {part.name: part.baseline for part in manifest.parts}
    names = ("part", *dict.fromkeys(axis for part in manifest.parts for axis in part.axes), "metric", "cwe")
    values: dict[tuple[Any, ...], dict[int, float | None]] = defaultdict(dict)
    counts = defaultdict(list)
    for run in runs:
        key = tuple(run[name] for name in names)
        values[key][run["seed"]] = run["value"]
        counts[key].append(run["count"])
    rows = []
    for key, by_seed in values.items():
        place = dict(zip(names, key, strict=True))
        baseline = baselines[place["part"]]
        other = tuple((place | baseline).values())
        defined = [value for value in by_seed.values() if value is not None]
        differences = paired_differences(by_seed, values.get(other, {})) if other != key else []
        gap = interval(differences)
        rows.append(
            place
            | {"count": statistics.fmean(counts[key]), "n": len(defined), **interval(defined)._asdict()}
            | {"baseline": describe_cell(baseline) if other != key else None, "pairs": len(differences)}
            | {"diff": gap.mean, "diff_low": gap.low, "diff_high": gap.high}
        )
    return rows


def _figures(summary: Summary) -> Iterator[Row]:
    def row(metric: str, value: float | None, count: float | None, cwe: str | None = None) -> Row:
        value = None if value is None else float(value)
        return {"metric": metric, "cwe": cwe, "count": round(count or 0), "value": value}

    yield from (row(name, value, summary.data.test) for name, value in summary.test.items())
    yield from (row(f"val_{name}", value, summary.data.val) for name, value in (summary.val or {}).items())
    # Pooling sends the data itself, and the bytes of its summary are only what the simulation passed around.
    unknown = ("bytes_up", "bytes_down") if "global" in summary.method else ()
    for name in COSTS:
        if name in summary.model_fields_set:
            yield row(name, None if name in unknown else getattr(summary, name), summary.data.train)
    yield from (row(DETECTION_RATE, found["rate"], found["count"], cwe) for cwe, found in summary.per_cwe.items())
