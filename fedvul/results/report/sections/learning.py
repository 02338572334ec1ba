"""How the figures moved, round by round."""

import numpy as np

from fedvul.results.report import charts
from fedvul.results.report.blocks import Block, Chart, Notes, Section
from fedvul.results.report.canvas import colours
from fedvul.results.report.charts import Series
from fedvul.results.report.estimates import TOLERANCE, convergence, margin
from fedvul.results.report.folders import Run, Runs
from fedvul.results.report.wording import capital, counted, direction, listed, percent

_MOST_REJECTIONS = 10


def learning(runs: Runs) -> Section | None:
    metric = next((run.metric for run in (runs.main, *runs.values()) if run.metric), "")
    titles = {
        f"val_{metric}": f"validation {runs.main.title(metric)}",
        "val_avg_loss": "validation loss",
        "train_avg_loss": "training loss",
    }
    blocks: list[Block] = []
    for key, title in titles.items():
        arms = zip(runs.items(), colours(list(runs)), strict=True)
        if series := [_series(arm, run, key, colour) for (arm, run), colour in arms if run.curve(key)]:
            name = "learning" if key == f"val_{metric}" else f"learning-{key.partition('_')[0]}-loss"
            blocks.append(Chart(name, capital(title), charts.curves(series, "round", title), _caption(series, key)))
    if rejected := [f"Round {at['round']}: {why}" for at in runs.main.history for why in at.get("rejected", ())]:
        more = len(rejected) - _MOST_REJECTIONS
        rest = [f"And {counted(more, 'more update')} left out, in metrics.jsonl."] * (more > 0)
        blocks.append(Notes(rejected[:_MOST_REJECTIONS] + rest, warning=True))
    return Section("Learning curves", blocks, _convergence(runs, metric)) if blocks else None


def validated_name(arm: str, run: Run) -> str:
    """A client alone is validated on its own data, which flatters it beside its test figure."""
    return f"{arm} (own data)" if run.arm == "alone" else arm


def _series(arm: str, run: Run, key: str, colour: str) -> Series:
    curve, chosen = run.curve(key), run.summary.get("best_round", 0)
    values = np.array(list(curve.values()))
    validators = [client for client in run.clients if not client.get("unseen")]
    half = margin(run, key.removeprefix("val_"), values, sum(each.get("val_samples", 0) for each in validators))
    low, high = (None, None) if half is None else ((values - half).clip(0), (values + half).clip(max=1))
    validated, own_rounds = key.startswith("val_"), run.arm == "alone" or run.is_personal
    marked = (chosen, curve[chosen]) if validated and chosen in curve and not own_rounds else None
    return Series(validated_name(arm, run) if validated else arm, values, list(curve), low, high, marked, colour)


def _caption(series: list[Series], key: str) -> str:
    if not key.startswith("val_"):
        return "The mean over the examples trained on in each round."
    parts = {
        "The band is the 95% interval for this much validation data.": any(one.low is not None for one in series),
        "A ring marks the exported round.": any(one.marked for one in series),
    }
    return " ".join(text for text, applies in parts.items() if applies)


def _convergence(runs: Runs, metric: str) -> str:
    rounds = {arm: at for arm, run in runs.items() if (at := convergence(run, metric))}
    if not rounds:
        return ""
    when = listed([f"round {at}" + f" ({arm})" * (len(runs) > 1) for arm, at in rounds.items()])
    text = f"Validation {runs.main.title(metric)} first came within {percent(TOLERANCE)} of its best in {when}."
    *earlier, last = [direction(metric) * value for value in runs.main.curve(f"val_{metric}").values()] or [0]
    if earlier and last > max(earlier):
        text += f" The {runs.main.arm} run's last round was its best, so more rounds may help."
    return text
