"""Fairness describes how a figure is spread over the clients."""

from collections.abc import Sequence

import numpy as np

from fedvul.results.metrics.figures import Figures

_FAULTS = {"vd", "loss", "error", "mse", "rmse", "mae", "regret", "perplexity", "fpr", "fnr"}


def lower_is_better(name: str) -> bool:
    """Decides by the words in a figure's name, so that it also serves val_ and test_ figures and those of plug-ins."""
    return not _FAULTS.isdisjoint(name.split("_"))


def spread(name: str, values: Sequence[float | None], weights: Sequence[float]) -> Figures:
    """Summarises the clients for which the figure `name` is defined; `clients` says how many those are."""
    defined = [(value, weight) for value, weight in zip(values, weights, strict=True) if value is not None]
    if not defined:
        return {"clients": 0} | dict.fromkeys(("mean", "weighted_mean", "std", "worst", "bottom_decile", "top_decile"))
    ordered, sizes = np.array(sorted(defined)).T
    return {
        "clients": len(ordered),
        "mean": float(ordered.mean()),
        "weighted_mean": float(np.average(ordered, weights=sizes)),
        "std": float(ordered.std()),
        "worst": float(ordered[-1 if lower_is_better(name) else 0]),
        **deciles(ordered),
    }


def deciles(ordered: np.ndarray) -> Figures:
    """Picks the deciles by position, as FederatedScope does: of ten clients, the second lowest and the highest."""
    return {"bottom_decile": float(ordered[len(ordered) // 10]), "top_decile": float(ordered[9 * len(ordered) // 10])}


def aligned(each: Sequence[Figures]) -> list[Figures]:
    """Gives every client every metric's name, with None for a metric that only other clients have."""
    names = dict.fromkeys(name for entry in each for name in entry)
    return [names | entry for entry in each]


def mean_figures(each: Sequence[Figures]) -> Figures:
    """Returns each figure's mean over the entries where it is defined."""
    return {name: spread(name, [entry[name] for entry in each], [1] * len(each))["mean"] for name in each[0]}


def gap(seen: Figures, unseen: Figures) -> Figures:
    """Returns each figure on the clients that trained, less the same on those that were held out."""
    pairs = {name: (value, unseen[name]) for name, value in seen.items()}
    return {name: None if left is None or right is None else left - right for name, (left, right) in pairs.items()}


def fairness(clients: list[Figures], sizes: list[int]) -> dict[str, Figures]:
    return {name: spread(name, [client[name] for client in clients], sizes) for name in clients[0]} if clients else {}
