"""What could mislead in the data, and who holds which part of it."""

from collections import Counter
from typing import Any

import numpy as np

from fedvul.results.report import charts
from fedvul.results.report.blocks import Block, Chart, Notes, Section, Table
from fedvul.results.report.folders import Run, Runs
from fedvul.results.report.wording import count, counted

_MOST_CLIENTS, _MOST_COLUMNS = 40, 14
_HOLDINGS = {"train_classes": ("classes", "By class"), "train_cwes": ("cwes", "Vulnerable functions, by CWE")}


def audit(runs: Runs) -> Section | None:
    summary = runs.main.summary
    if "warnings" not in summary:
        return None
    notes = [Notes(summary["warnings"], warning=True)] if summary["warnings"] else []
    found = "These could make a score mislead." if notes else "The quick checks before training gave no warning."
    return Section("Audit", notes, f"{found} `fedvul data audit` checks more, and every row.")


def holdings(runs: Runs) -> Section | None:
    run = runs.main
    if not run.clients:
        return None
    blocks: list[Block] = [*heat_maps(run)]
    splits = [split for split in ("train", "val", "test") if f"{split}_samples" in run.clients[0]]
    rows = [(client_name(each), *(count(each[f"{split}_samples"]) for split in splits)) for each in run.clients]
    blocks.append(Table("Examples at each client", ("Client", *splits), rows, folded=bool(blocks) or len(rows) > 12))
    sizes = [client["train_samples"] for client in run.clients]
    each = count(sizes[0]) if min(sizes) == max(sizes) else f"from {count(min(sizes))} to {count(max(sizes))}"
    lead = f"{counted(sum(sizes), 'training example')} at {counted(len(sizes), 'client')}: {each} each."
    return Section("Who holds which data", blocks, lead)


def heat_maps(run: Run) -> list[Chart]:
    largest = sorted(run.clients, key=lambda client: -client["train_samples"])[:_MOST_CLIENTS]
    shown = [client for client in run.clients if client in largest]
    found = []
    for key, (name, title) in _HOLDINGS.items():
        totals = Counter[str]()
        for client in run.clients:
            totals.update(client.get(key) or {})
        if not (totals := +totals):
            continue
        kept = dict(totals.most_common(_MOST_COLUMNS))
        columns = sorted(kept, key=lambda column: (len(column), column))  # as numbers, and safe first
        counts = np.array([[client.get(key, {}).get(column, 0) for column in columns] for client in shown])
        shares = counts / [totals[column] for column in columns]
        # An even split must look pale and even, so the scale reaches at least three times the even share.
        shades = shares / max(shares.max(), min(1, 3 / len(run.clients)))
        caption = "Training examples. The stronger the colour, the more of that column the client holds."
        caption += f" The {len(shown)} largest clients of {len(run.clients):,}." * (len(shown) < len(run.clients))
        caption += f" The {len(columns)} largest columns of {len(totals):,}." * (len(columns) < len(totals))
        svg = charts.heat_map(list(map(client_name, shown)), columns, counts, shades)
        found.append(Chart(f"holdings-{name}", title, svg, caption))
    return found


def client_name(client: dict[str, Any]) -> str:
    return f"{client['name']}{' (unseen)' * bool(client.get('unseen'))}"
