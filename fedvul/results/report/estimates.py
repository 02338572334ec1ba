"""The few figures that the page works out for itself."""

import numpy as np

from fedvul.results.report.folders import Run
from fedvul.results.report.wording import direction

_Z = 1.96
#: A run has converged once it is this close to its best validation figure, as a share of that figure.
TOLERANCE = 0.01


def auc_margin(auc: np.ndarray | float, positives: float, negatives: float) -> np.ndarray:
    """Half the width of a ROC-AUC's 95% interval, from the class sizes alone (Hanley and McNeil, 1982)."""
    # Their width falls to nothing at 0 and 1, however few the examples. So stay where the plus-four rule would.
    edge = 2 / (min(positives, negatives) + 4)
    auc = np.clip(auc, edge, 1 - edge)
    two_positives, two_negatives = auc / (2 - auc) - auc**2, 2 * auc**2 / (1 + auc) - auc**2
    variance = auc * (1 - auc) + (positives - 1) * two_positives + (negatives - 1) * two_negatives
    return _Z * np.sqrt(np.maximum(variance, 0) / (positives * negatives))


def prevalence(run: Run) -> float | None:
    """The share of the test split that is vulnerable, which the score of a constant answer gives away."""
    safe = run.summary["baselines"]["always_safe"]["acc"] if run.detects else None
    return None if safe is None else 1 - safe


def margin(run: Run, metric: str, value: np.ndarray | float, size: int | None) -> np.ndarray | None:
    """What chance in drawing `size` examples does to a figure, where that is known."""
    share = prevalence(run)
    if metric != "roc_auc" or not size or share is None or min(share, 1 - share) * size < 1:
        return None
    return auc_margin(value, share * size, (1 - share) * size)


def margin_on_test(run: Run, metric: str) -> float | None:
    value = run.test.get(metric)
    found = None if value is None else margin(run, metric, value, run.data.get("test"))
    return None if found is None else float(found)


def convergence(run: Run, metric: str) -> int | None:
    """The first round whose validation figure is within `TOLERANCE` of the best."""
    merits = {at: direction(metric) * value for at, value in run.curve(f"val_{metric}").items()}
    if len(merits) < 2:
        return None
    best = max(merits.values())
    return next(at for at, merit in merits.items() if merit >= best - TOLERANCE * abs(best))
