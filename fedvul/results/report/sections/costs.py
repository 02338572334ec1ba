"""What the quality cost in traffic, time and arithmetic."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from fedvul.results.report import charts
from fedvul.results.report.blocks import Block, Chart, Section, Table
from fedvul.results.report.canvas import colours
from fedvul.results.report.charts import Series
from fedvul.results.report.estimates import convergence
from fedvul.results.report.folders import Run, Runs
from fedvul.results.report.sections.learning import validated_name
from fedvul.results.report.wording import count, duration, scaled


class Cost(NamedTuple):
    name: str
    axis: str
    unit: str
    caption: str
    so_far: Callable[[Run], np.ndarray]  # after each round

    @property
    def file(self) -> str:
        return f"cost-{self.name.replace(' ', '-')}"

    def total(self, run: Run) -> float | None:
        """None where the run does not say."""
        spent = self.so_far(run)
        return float(spent[-1]) if len(spent) and spent[-1] else None

    def text(self, value: float | None) -> str:
        return duration(value) if self.unit == "s" else scaled(value, self.unit)


def _summed(key: str, run: Run) -> np.ndarray:
    return np.cumsum([line.get(key) or 0 for line in run.history], dtype=float)


def _bytes(run: Run) -> np.ndarray:
    """The baselines exchange no model, whatever the simulation passed around for them."""
    return (_summed("bytes_up", run) + _summed("bytes_down", run)) * (run.arm == "federated")


def _flops(run: Run) -> np.ndarray:
    return _summed("train_samples", run) * (run.summary.get("flops_per_sample") or 0)


def _simulated(run: Run) -> np.ndarray:
    return np.array([line.get("simulated_seconds") or 0 for line in run.history], float)


_FLOPS = "An estimate: one forward and one backward pass for each example, without a method's extra passes."
COSTS = (
    Cost("traffic", "bytes up and down", "B", "The tensors of federated training, over all clients.", _bytes),
    Cost("time", "seconds of training", "s", "Wall time, validation aside.", partial(_summed, "train_seconds")),
    Cost("simulated time", "simulated seconds", "s", "On the virtual clock.", _simulated),
    Cost("arithmetic", "FLOPs", "FLOP", _FLOPS, _flops),
)


def costs(runs: Runs) -> Section | None:
    if not (started := {arm: run for arm, run in runs.items() if run.history}):
        return None
    metric, palette = runs.main.metric, dict(zip(runs, colours(list(runs)), strict=True))
    title, known = f"validation {runs.main.title(metric)}", [c for c in COSTS if any(map(c.total, started.values()))]
    blocks: list[Block] = []
    for cost in known:
        series = []
        for arm, run in started.items():
            if cost.total(run) and (curve := run.curve(f"val_{metric}")):
                spent = dict(zip((line["round"] for line in run.history), cost.so_far(run), strict=True))
                values, x = list(curve.values()), [spent[at] for at in curve]
                series.append(Series(validated_name(arm, run), values, x, colour=palette[arm]))
        if series:
            svg = charts.curves(series, cost.axis, title, unit=cost.unit)
            blocks.append(Chart(cost.file, f"Quality for {cost.name}", svg, cost.caption))
    rows = [
        (
            arm,
            count(len(run.history)),
            count(convergence(run, metric)),
            count(_summed("train_steps", run)[-1]),
            *(cost.text(cost.total(run)) for cost in known),
        )
        for arm, run in started.items()
    ]
    header = ("Run", "rounds", "converged in round", "optimiser steps", *(cost.name for cost in known))
    return Section("Cost", [*blocks, Table("Totals", header, rows)])
