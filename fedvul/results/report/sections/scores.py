"""The exported model on the test split: its figures, the flaws that it finds, and its mistakes."""

from collections.abc import Iterator

import numpy as np

from fedvul.results.metrics.breakdowns import UNKNOWN_CWE
from fedvul.results.metrics.curves import Curve
from fedvul.results.metrics.figures import confusion_matrix
from fedvul.results.report import charts
from fedvul.results.report.blocks import Block, Chart, Section, Table
from fedvul.results.report.canvas import colours
from fedvul.results.report.charts import Series
from fedvul.results.report.estimates import prevalence
from fedvul.results.report.folders import Run, Runs
from fedvul.results.report.wording import UNDEFINED, capital, count, direction, figure, listed, percent

MOST_CWES = 15
_MOST_CLASSES = 20
_RECALLS = np.linspace(0.005, 1, 200)
_SUMMED_SCORE = (
    " The score is the sum of the CWEs' probabilities, which is also high where the model is unsure,"
    " so a weak model can lie below guessing."
)


def scores(runs: Runs) -> Section | None:
    if not (tested := runs.tested):
        return None
    run = runs.main
    lead = "Rounds were chosen on validation data, and tested once."
    lead += " A personalised model is tested on its own client's data only." * run.is_personal
    rows = {f"{arm} ({each.method})": each.test for arm, each in tested.items()}
    rows |= {
        f"{group} clients": run.summary["unseen"][group] for group in ("seen", "unseen") if run.summary.get("unseen")
    }
    rows |= {name.replace("_", " "): own for name, own in (run.summary.get("baselines") or {}).items()}
    metrics = sorted(run.test, key=lambda metric: metric != run.metric)  # a phone shows the first few
    cells = [(name, *(figure(own.get(metric)) for metric in metrics)) for name, own in rows.items()]
    lower = [run.title(metric) for metric in run.test if direction(metric) < 0]
    caption = f"Lower is better for {listed(lower)}. " * bool(lower)
    caption += "n/a is undefined." * any(UNDEFINED in row for row in cells)
    blocks = [Table("Test figures", ("Model", *map(run.title, metrics)), cells, caption)]
    if pairs := {arm: each.summary["pairs"] for arm, each in tested.items() if each.summary.get("pairs")}:
        outcomes = [name for name in next(iter(pairs.values())) if name != "count"]
        cells = [(arm, count(own["count"]), *(percent(own[name]) for name in outcomes)) for arm, own in pairs.items()]
        header = ("Model", "pairs", *(name.replace("_", " ") for name in outcomes))
        blocks.append(Table("Telling a flaw from its fix", header, cells))
    return Section("Scores", blocks, lead)


def weaknesses(runs: Runs) -> Section | None:
    found = {arm: run.summary["per_cwe"] for arm, run in runs.tested.items() if run.summary.get("per_cwe")}
    sizes = {cwe: entry["count"] for cwe, entry in (runs.main.summary.get("per_cwe") or {}).items()}
    if not found or not sizes.keys() - {UNKNOWN_CWE}:
        return None
    rates = {arm: [own.get(cwe, {}).get("rate") for cwe in sizes] for arm, own in found.items()}
    names = [f"{cwe} ({count(size)})" for cwe, size in sizes.items()][:MOST_CWES]
    series = [Series(arm, values[:MOST_CWES]) for arm, values in rates.items()]
    caption = "In brackets, the vulnerable test functions: a rate from a few of them says little."
    caption += f" The {MOST_CWES} largest of {len(sizes)} CWEs." * (len(sizes) > MOST_CWES)
    blocks: list[Block] = [Chart("cwe", "Detection rate", charts.bars(names, series, "detected"), caption)]
    if {"alone", "federated"} <= rates.keys():
        gains = 100 * (np.array(rates["federated"], float) - np.array(rates["alone"], float))[:MOST_CWES]
        svg = charts.dots(names, [Series("federated", gains)], "percentage points", ("alone", 0))
        caption = "Each model has its own threshold, so a higher rate may come with more false alarms."
        blocks.append(Chart("cwe-gain", "Gain over training alone", svg, caption))
    rows = [(cwe, count(sizes[cwe]), *map(percent, own)) for cwe, *own in zip(sizes, *rates.values(), strict=True)]
    blocks.append(Table("Detection rate for every CWE", ("First CWE", "functions", *rates), rows, folded=True))
    meaning = "given exactly that class" if runs.main.task == "cwe" else "flagged"
    return Section("Each CWE", blocks, f"The share of each CWE's vulnerable functions that were {meaning}.")


def mistakes(runs: Runs) -> Section | None:
    blocks = list(mistake_charts(runs))
    return Section("Mistakes", blocks) if blocks else None


def mistake_charts(runs: Runs) -> Iterator[Chart]:
    run, share = runs.main, prevalence(runs.main)
    arms = zip(runs.tested.items(), colours(list(runs.tested)), strict=True)
    if share is not None and 0 < share < 1:
        series = [_precision(arm, each, colour) for (arm, each), colour in arms if "score" in each.predictions]
        if series:
            svg = charts.curves(series, "recall", "precision", reference=("guessing", share), square=True)
            caption = "Vulnerable against safe, at every threshold."
            caption += _SUMMED_SCORE * (run.task == "cwe")
            caption += " A ring marks the exported threshold." * any(one.marked for one in series)
            caption += " Alone is the clients' mean, in a band from the worst to the best." * any(
                one.low is not None for one in series
            )
            yield Chart("precision-recall", "Precision and recall", svg, caption)
    labels, classes = run.predictions.get("label"), run.summary.get("classes") or ()
    whole = all(run.predictions.get(name, np.zeros(0)).dtype.kind in "iu" for name in ("label", "prediction"))
    if labels is not None and whole and len(classes) > 1 and _one_task(run):
        yield _confusion(run, labels, list(classes), named=len(runs) > 1)


def _one_task(run: Run) -> bool:
    """Clients can have tasks or layouts of their own, and then class numbers mean different things."""
    classes = {tuple(client.get("train_classes") or ()) for client in run.clients}
    return len(classes) <= 1 and run.summary.get("own_models") != "mean"


def _precision(arm: str, run: Run, colour: str) -> Series:
    """At fixed recalls, so that the clients' curves can be averaged and a large test split makes no large file."""
    scored = run.predictions
    models = [scored["client"] == each["client"] for each in run.clients] if run.arm == "alone" else [slice(None)]
    precisions = []
    for rows in models:
        curve = Curve.of_scores(scored["score"][rows], scored["label"][rows] > 0)
        at = np.searchsorted(curve.true_positives, _RECALLS * curve.positives - 1e-9)
        precisions.append(curve.true_positives[at] / (curve.true_positives[at] + curve.false_positives[at]))
    each = np.array(precisions)
    if len(each) > 1:
        return Series(arm, each.mean(0), _RECALLS, each.min(0), each.max(0), colour=colour)
    recall, precision = run.test.get("recall"), run.test.get("precision")
    marked = (recall, precision) if run.summary.get("threshold") is not None and recall and precision else None
    return Series(arm, each[0], _RECALLS, marked=marked, colour=colour)


def _confusion(run: Run, labels: np.ndarray, classes: list[str], named: bool) -> Chart:
    counts = confusion_matrix(labels, run.predictions["prediction"], len(classes))
    shares = counts / np.maximum(counts.sum(1, keepdims=True), 1)
    shown = np.sort(np.argsort(-counts.sum(1), kind="stable")[:_MOST_CLASSES])
    names, cells = [classes[index] for index in shown], np.ix_(shown, shown)
    caption = "A row is a true class. The stronger the colour, the more of that row."
    caption += " Summed over the clients' own models." * (run.arm == "alone")
    caption += f" The {len(names)} largest of {len(classes)} classes." * (len(names) < len(classes))
    title = capital(f"{run.arm} " * named + "confusion matrix")
    return Chart("confusion", title, charts.heat_map(names, names, counts[cells], shares[cells], "predicted"), caption)
