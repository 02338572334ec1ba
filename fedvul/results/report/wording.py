"""Figures and their names, as a reader sees them."""

import re
from collections.abc import Sequence

from fedvul.results.metrics.fairness import lower_is_better

UNDEFINED = "n/a"

_TITLES = {
    "acc": "accuracy",
    "f1": "F1",
    "mcc": "MCC",
    "roc_auc": "ROC-AUC",
    "pr_auc": "PR-AUC",
    "vd_s": "VD-S",
    "avg_loss": "loss",
    "mse": "MSE",
    "rmse": "RMSE",
    "mae": "MAE",
}
_CHOOSES_ROUNDS = {"binary": "roc_auc", "cwe": "f1"}
_TIME_UNITS = ((86400, "days"), (3600, "h"), (60, "min"))
_BARE_VALUE = re.compile(r"[-+]?\.?\d[-+.\de]*|true|false")


def metric_title(name: str, macro: bool = False) -> str:
    return "macro " * (macro and name in ("precision", "recall", "f1")) + _TITLES.get(name, name)


def label_title(axis: str, label: str) -> str:
    """A number or a switch says nothing without its key: alpha 0.5."""
    return f"{axis.rpartition('.')[2]} {label}" if _BARE_VALUE.fullmatch(label) else label


def headline_metric(task: str, known: Sequence[str]) -> str:
    """What the task chooses its rounds by, or else its first figure that is not the loss."""
    preferred = [name for name in known if name == _CHOOSES_ROUNDS.get(task)]
    return next(iter(preferred + sorted(known, key=lambda name: "loss" in name)), "")


def direction(metric: str) -> int:
    """1 where higher is better, and -1 where lower is."""
    return -1 if lower_is_better(metric) else 1


def figure(value: float | None, sign: str = "") -> str:
    return UNDEFINED if value is None else f"{value:{sign}z,.{3 if abs(value) < 1000 else 0}f}"


def percent(share: float | None) -> str:
    return UNDEFINED if share is None else f"{share:.0%}"


def count(value: float | None) -> str:
    return UNDEFINED if value is None else f"{round(value):,}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def scaled(value: float | None, unit: str = "") -> str:
    """To three digits with an SI prefix: 1.05 MB."""
    if value is None:
        return UNDEFINED
    power = sum(abs(value) >= 999.5 * 1000**step for step in range(6))
    return f"{value / 1000**power:.3g} {' kMGTPE'[power].strip()}{unit}".strip()


def duration(seconds: float | None) -> str:
    if seconds is None:
        return UNDEFINED
    size, unit = next((pair for pair in _TIME_UNITS if seconds >= 2 * pair[0]), (1, "s"))
    return f"{seconds / size:,.{1 if seconds >= 1 else 2}f} {unit}"


def listed(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]
