"""One grid of a study: means over the seeds, with their intervals."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from statistics import pvariance
from typing import Any

from fedvul.results.metrics.breakdowns import UNKNOWN_CWE
from fedvul.results.metrics.intervals import Interval, interval
from fedvul.results.report import charts
from fedvul.results.report.blocks import Block, Chart, Notes, Section, Table
from fedvul.results.report.canvas import GREY, colours
from fedvul.results.report.charts import Series
from fedvul.results.report.estimates import convergence
from fedvul.results.report.folders import ARMS, Runs
from fedvul.results.report.sections.clients import client_charts
from fedvul.results.report.sections.costs import COSTS
from fedvul.results.report.sections.data import heat_maps
from fedvul.results.report.sections.scores import MOST_CWES, mistake_charts
from fedvul.results.report.study_folder import Part, Setting
from fedvul.results.report.wording import count, figure

_MOST_DOTS, _RANKED, _MOST_GROUPS = 42, 20, 6
_SAME_COST = 1.05
_BAND = "The mean over the seeds, with its 95% interval."


def part(grid: Part) -> Section | None:
    if not grid.ranking:
        return None
    name, shown = grid.settings[0].first.title(grid.metrics[0]), _shown_groups(grid)
    blocks: list[Block] = [_dots(grid, "results", f"Test {name}", lambda own: own.test(grid.metrics[0]), name, None)]
    if any(grid.gain(setting).mean is not None for setting in grid.settings):
        base = grid.baseline_name
        blocks.append(_dots(grid, "gains", f"Difference from {base}", grid.gain, f"{name}, paired by seed", (base, 0)))
    blocks += [_table(grid), *_curves(grid, shown), *_detection(grid, shown), *_costs(grid, name)]
    if len(shown) < len(grid.groups):
        blocks.append(Notes([f"Curves and bars are for the {len(shown)} groups of {len(grid.groups)} that did best."]))
    return Section(grid.title, _numbered(grid, blocks))


def part_up_close(grid: Part) -> Section | None:
    """Clients differ from seed to seed, so what concerns them cannot be averaged."""
    if not grid.ranking:
        return None
    best = grid.contenders[0]
    seed, group = next(iter(best.runs)), next(group for group in grid.groups.values() if best in group)
    by_arm = {setting.first.arm: setting.runs[seed] for setting in (*group, best) if seed in setting.runs}
    runs = Runs({arm: by_arm[arm] for arm in ARMS if arm in by_arm})
    blocks: list[Block] = [*client_charts(runs), *mistake_charts(runs)]
    partitions: dict[str, Setting] = {}
    for setting in (own for own in grid.settings if seed in own.runs):
        held = [(client["name"], client.get("train_classes")) for client in setting.runs[seed].clients]
        partitions.setdefault(repr(held), setting)
    for number, setting in enumerate(list(partitions.values())[:_MOST_GROUPS], start=1):
        for chart in heat_maps(setting.runs[seed])[-1:]:
            title = "Who holds which data" + f": {setting.name}" * (len(partitions) > 1)
            blocks.append(replace(chart, name=f"holdings-{number}", title=title))
    lead = f"From seed {seed} only, for {best.name}."
    return Section(f"{grid.title}, up close", _numbered(grid, blocks), lead) if blocks else None


def _numbered(grid: Part, blocks: list[Block]) -> list[Block]:
    return [replace(one, name=f"grid-{grid.number}-{one.name}") if isinstance(one, Chart) else one for one in blocks]


def _shown_groups(grid: Part) -> dict[str, list[Setting]]:
    home = {setting: common for common, group in grid.groups.items() for setting in group}
    best = list(dict.fromkeys(home[setting] for setting in [*grid.contenders, *grid.settings]))[:_MOST_GROUPS]
    return {common: group for common, group in grid.groups.items() if common in best}


def _series(labels: Sequence[str], label: str, values: Sequence[Interval], x: Sequence[Any] = ()) -> Series:
    """A label has the same colour in every figure of its grid, whichever other `labels` of its axis are shown."""
    means, _, lows, highs = zip(*values, strict=True)
    return Series(label, means, x, lows, highs, colour=dict(zip(labels, colours(labels), strict=True)).get(label, GREY))


def _dots(
    grid: Part, file: str, title: str, of: Callable[[Setting], Interval], axis: str, zero: tuple[str, float] | None
) -> Chart:
    values = {setting: value for setting in grid.settings if (value := of(setting)).mean is not None}
    caption = _BAND
    if len(grid.groups) > 1 and len(grid.settings) <= _MOST_DOTS:
        rows = list(grid.groups)
        cells = [{grid.label(own): values[own] for own in group if own in values} for group in grid.groups.values()]
        labels = dict.fromkeys(map(grid.label, values))
        series = [_series(grid.labels, label, [row.get(label, Interval()) for row in cells]) for label in labels]
    else:
        ranked = [setting for setting in grid.ranking if setting in values][:_RANKED]
        caption += f" The {len(ranked)} best settings of {len(values)}." * (len(ranked) < len(values))
        rows = [setting.name for setting in ranked]
        series = [_series((), "mean", [values[setting] for setting in ranked])]
    return Chart(file, title, charts.dots(rows, series, axis, zero), caption)


def _table(grid: Part) -> Table:
    def spread(value: Interval, sign: str = "") -> str:
        half = "" if value.high is None or value.mean is None else f" ± {figure(value.high - value.mean)}"
        return figure(value.mean, sign) + half

    run, metric = grid.settings[0].first, grid.metrics[0]
    costs = [cost for cost in COSTS if any(cost.total(setting.first) for setting in grid.settings)]
    rows = [
        (
            setting.name,
            count(len(setting.runs)),
            *(spread(setting.test(name)) for name in grid.metrics),
            *([spread(gain, "+") if (gain := grid.gain(setting)).mean is not None else ""] if grid.baseline else []),
            count(setting.over_seeds(lambda run: convergence(run, metric)).mean),
            *(cost.text(setting.over_seeds(cost.total).mean) for cost in costs),
        )
        for setting in grid.settings
    ]
    against = [f"{run.title(metric)} against {grid.baseline_name}"] * bool(grid.baseline)
    header = (", ".join(grid.axes), "seeds", *map(run.title, grid.metrics), *against, "converged in round")
    caption = "Means on the test split, ± half of the 95% interval. results.csv has every figure."
    return Table("Every setting", (*header, *(cost.name for cost in costs)), rows, caption, folded=len(rows) > 14)


def _curves(grid: Part, groups: dict[str, list[Setting]]) -> Iterator[Chart]:
    metric = grid.metrics[0]
    title = f"validation {grid.settings[0].first.title(metric)}"
    curves = {setting: _mean_curve(setting, f"val_{metric}") for group in groups.values() for setting in group}
    points = [value for curve in curves.values() for value in curve.values()]
    heights = [y for point in points for y in (point.mean, point.low, point.high) if y is not None]
    for number, (common, group) in enumerate(groups.items(), start=1):
        drawn = [setting for setting in group if curves[setting]]
        series = [_series(grid.labels, grid.label(own), [*curves[own].values()], [*curves[own]]) for own in drawn]
        if series:
            svg = charts.curves(series, "round", title, y_range=(min(heights), max(heights)))
            alone = " Alone, a client is validated on its own data." * any(own.first.arm == "alone" for own in drawn)
            yield Chart(f"learning-{number}", _within("Learning curves", common), svg, _BAND + alone)


def _mean_curve(setting: Setting, key: str) -> dict[int, Interval]:
    """Over the rounds that every seed reached, or the mean would jump where one stopped early."""
    curves = [run.curve(key) for run in setting.runs.values()]
    return {at: interval([curve[at] for curve in curves]) for at in curves[0] if all(at in curve for curve in curves)}


def _detection(grid: Part, groups: dict[str, list[Setting]]) -> Iterator[Chart]:
    for number, (common, group) in enumerate(groups.items(), start=1):
        found = {setting: _by_cwe(setting) for setting in group}
        sizes = {cwe: size.mean or 0 for own in found.values() for cwe, (size, _) in own.items()}
        if not sizes.keys() - {UNKNOWN_CWE}:
            continue
        cwes = sorted(sizes, key=lambda cwe: -sizes[cwe])[:MOST_CWES]
        series = [
            _series(grid.labels, grid.label(setting), [own[cwe][1] if cwe in own else Interval() for cwe in cwes])
            for setting, own in found.items()
        ]
        caption = f"{_BAND} In brackets, the vulnerable test functions."
        caption += f" The {len(cwes)} largest of {len(sizes)} CWEs." * (len(cwes) < len(sizes))
        svg = charts.bars([f"{cwe} ({count(sizes[cwe])})" for cwe in cwes], series, "detected")
        yield Chart(f"cwe-{number}", _within("Detection rate", common), svg, caption)


def _by_cwe(setting: Setting) -> dict[str, tuple[Interval, Interval]]:
    """Each CWE's count and rate."""

    def over_seeds(cwe: str, key: str) -> Interval:
        return setting.over_seeds(lambda run: run.summary["per_cwe"].get(cwe, {}).get(key))

    cwes = dict.fromkeys(cwe for run in setting.runs.values() for cwe in run.summary.get("per_cwe") or ())
    return {cwe: (over_seeds(cwe, "count"), over_seeds(cwe, "rate")) for cwe in cwes}


def _costs(grid: Part, name: str) -> Iterator[Chart]:
    for cost in COSTS:
        spent = {own: mean for own in grid.ranking if (mean := own.over_seeds(cost.total).mean)}
        if not spent or max(spent.values()) < _SAME_COST * min(spent.values()):
            continue  # the table says it
        axis, series = min(grid.axes, key=partial(_unexplained, spent)), []
        for label in grid.axes[axis]:
            if own := [setting for setting in spent if setting.labels[axis] == label]:
                quality = [setting.test(grid.metrics[0]) for setting in own]
                series.append(_series(grid.axes[axis], label, quality, [spent[setting] for setting in own]))
        svg = charts.points(series, cost.axis, f"test {name}", cost.unit)
        yield Chart(cost.file, f"Quality for {cost.name}", svg, f"A dot for each setting. {cost.caption}")


def _unexplained(spent: dict[Setting, float], axis: str) -> float:
    """How much costs vary within the labels of an axis. The axis that leaves least is the one to colour by."""
    logs: dict[str, list[float]] = {}
    for setting, cost in spent.items():
        logs.setdefault(setting.labels[axis], []).append(math.log(cost))
    return sum(len(own) * pvariance(own) for own in logs.values())


def _within(title: str, common: str) -> str:
    return f"{title}: {common}" if common else title
