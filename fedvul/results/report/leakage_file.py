"""leakage.json as a table, for the terminal and the page alike."""

from typing import Any

from fedvul.results.report.blocks import Table
from fedvul.results.report.wording import count, duration, figure, listed, metric_title, scaled

FILE = "leakage.json"
FORMAT_VERSION = 1


def tables(content: dict[str, Any]) -> list[Table]:
    return [table for table in (_findings_table(content), _price_table(content)) if table.rows]


def _run_titles(content: dict[str, Any]) -> dict[str, str]:
    return {arm: " + ".join(run["defences"]) or "no defence" for arm, run in content["runs"].items()}


def _findings_by_question(content: dict[str, Any]) -> list[dict[str, dict[str, Any]]]:
    """For each question, its finding in each run that has one."""
    found: dict[str, dict[str, dict[str, Any]]] = {}
    for arm, run in content["runs"].items():
        for finding in (finding for attack in run["attacks"].values() for finding in attack["findings"]):
            found.setdefault(finding["question"], {})[arm] = finding
    return list(found.values())


def _findings_table(content: dict[str, Any]) -> Table:
    titles, rows = _run_titles(content), []
    for found in _findings_by_question(content):
        first = next(iter(found.values()))
        about = (first["question"], first["party"], first["measure"], count(first["cases"]), figure(first["chance"]))
        rows.append((*about, *(_marked(found.get(arm)) for arm in titles)))
    caption = "* is above what a blind guess reaches 19 times in 20. An attack that fails is no proof of privacy."
    header = ("What is learned", "by a", "measure", "cases", "chance", *titles.values())
    return Table("Attacks", header, rows, caption, text_columns=3)


def _price_table(content: dict[str, Any]) -> Table:
    titles, first = _run_titles(content), next(iter(content["runs"].values()))
    metrics = [name for name in ("acc", "roc_auc") if first["test"].get(name) is not None]
    rows = [
        (
            titles[arm],
            *(figure(run["test"].get(name)) for name in metrics),
            count(run["rounds"]),
            duration(run["train_seconds"]),
            *(scaled(run[key], "B") for key in ("bytes_up", "bytes_down")),
        )
        for arm, run in content["runs"].items()
    ]
    header = ("Run", *(f"test {metric_title(name)}" for name in metrics), "rounds", "training", "up", "down")
    caption = "The runs differ in the defences alone." if len(rows) > 1 else "No defence is configured."
    return Table("Quality and cost", header, rows, caption + " The data is synthetic." * first["synthetic"])


def skipped_attacks(content: dict[str, Any]) -> list[str]:
    titles = _run_titles(content)
    skipped: dict[tuple[str, str], list[str]] = {}
    for arm, run in content["runs"].items():
        for name, attack in run["attacks"].items():
            if "skipped" in attack:
                skipped.setdefault((name, attack["skipped"]), []).append(titles[arm])
    return [
        f"Not tried: {name}{f' (with {listed(arms)})' * (len(arms) < len(titles))}, since {reason}."
        for (name, reason), arms in skipped.items()
    ]


def _marked(finding: dict[str, Any] | None) -> str:
    if not finding:
        return figure(None) + "  "
    return figure(finding["value"]) + (" *" if finding["value"] > finding["chance_bound"] + 1e-9 else "  ")
