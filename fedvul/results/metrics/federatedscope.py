"""FederatedScope's users find a summary's test figures under the result keys that they know."""

import numpy as np

from fedvul.results.metrics.fairness import deciles, lower_is_better
from fedvul.results.metrics.figures import Figures
from fedvul.results.summary import ClientResults


def result_groups(test: Figures, clients: list[ClientResults]) -> dict[str, Figures]:
    rows = [_named(client.test, client.test_samples) for client in clients if not client.unseen]
    mean, weighted, best = {}, {}, {}
    fairness: Figures = {}
    for key in dict.fromkeys(key for row in rows for key in row):
        values, sizes = np.array(sorted((row[key], row["test_total"]) for row in rows if key in row)).T
        mean[key] = float(values.mean())
        weighted[key] = mean[key] if key in ("test_total", "test_correct") else float(np.average(values, weights=sizes))
        best[key] = float(values[0 if lower_is_better(key) else -1])
        fairness |= {
            f"{key}_{suffix}": value for suffix, value in fairness_figures(values).items() if key != "test_total"
        }
    return {
        "client_summarized_weighted_avg": {**weighted},
        "client_summarized_avg": {**mean},
        "client_summarized_fairness": {**fairness},
        "client_best_individual": {**best},
        "server_global_eval": {**_named(test, sum(client.test_samples for client in clients))},
    }


def fairness_figures(ordered: np.ndarray) -> Figures:
    """Summarises values in rising order. With fewer than ten, the bottom tenth is the lowest one."""
    low, high, root = len(ordered) // 10, 9 * len(ordered) // 10, np.sqrt(np.square(ordered).mean())
    shares = (ordered + 1e-9) / (ordered + 1e-9).sum()
    return {
        "std": float(ordered.std()),
        "min": float(ordered[0]),
        "max": float(ordered[-1]),
        **deciles(ordered),
        "bottom10%": float(ordered[: max(1, low)].mean()),
        "top10%": float(ordered[high:].mean()),
        "cos1": float(ordered.mean() / root) if root else None,
        "entropy": float(-(shares * np.log(shares)).sum()) if ordered[0] >= 0 else None,
    }


def _named(figures: Figures, total: int) -> dict[str, float]:
    named = {name: value for name, value in figures.items() if value is not None}
    named |= {"total": total} if total else {}
    named |= {"loss": named["avg_loss"] * total} if "avg_loss" in named else {}
    if "acc" in named and named.keys().isdisjoint(("mse", "rouge_l", "mean_iou")):  # or it is not of all the examples
        named["correct"] = round(named["acc"] * total)
    return {f"test_{name}": value for name, value in named.items()}
