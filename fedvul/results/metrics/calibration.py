"""Calibration turns scores into probabilities, from the sum of the clients' validation histograms alone."""

from bisect import bisect_right
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np

from fedvul.core.errors import InputError
from fedvul.results.metrics.curves import LOWER_EDGES, Curve
from fedvul.results.metrics.figures import Figures, ratio

#: Thresholds are kept for these false-positive rates alone, so that a model does not carry every validation score.
BUDGETS = np.concatenate([np.arange(0, 10), np.arange(10, 300, 10), np.arange(300, 10_001, 100)]) / 10_000


class OperatingPoint(NamedTuple):
    threshold: float
    fpr: float | None
    recall: float | None
    precision: float | None

    @classmethod
    def of(cls, threshold: float, confusion: Any) -> "OperatingPoint":
        (tn, fp), (fn, tp) = confusion
        return cls(threshold, ratio(fp, fp + tn), ratio(tp, tp + fn), ratio(tp, tp + fp))


@dataclass(frozen=True)
class Calibration:
    """A calibration undoes what class weights or undersampling did to scores, since validation uses neither."""

    slope: float
    intercept: float
    safe: int  # validation functions
    vulnerable: int
    #: Each point is a budget, its threshold, and the false and true positives there. Budgets rise.
    points: list[list[float]]

    @classmethod
    def fit(cls, counts: np.ndarray) -> "Calibration | None":
        """Fits a `curves.histogram`, or returns None if it lacks one of the two classes."""
        safe, vulnerable = counts.sum(axis=1).tolist()
        if not (safe and vulnerable):
            return None
        return cls(*_platt(counts), safe, vulnerable, _points(Curve.of_histogram(counts)))

    @classmethod
    def of_card(cls, card: dict[str, Any], folder: object) -> "Calibration | None":
        """Reads the calibration from `card`, the content of the model.json in `folder`."""
        if (stored := card.get("calibration")) is None:
            return None
        try:
            points = np.array(stored["points"], float)
            found = cls(**stored | {"points": points.tolist()})
            finite = np.isfinite([found.slope, found.intercept, *points.ravel()]).all()
            rising = points.shape[1] == 4 and points[0, 0] == 0 and (np.diff(points[:, 0]) > 0).all()
            if finite and rising and found.slope >= 0 and min(found.safe, found.vulnerable) >= 1:
                return found
        except (TypeError, ValueError, LookupError):
            pass
        raise InputError(
            f"The model.json in {folder} is damaged: it has no usable calibration. Restore it from a copy."
        )

    def as_json(self) -> dict[str, Any]:
        return asdict(self)

    @property
    def prevalence(self) -> float:
        """Returns the share of vulnerable functions that the probabilities assume."""
        return self.vulnerable / (self.safe + self.vulnerable)

    def probability(self, scores: np.ndarray) -> np.ndarray:
        return _sigmoid(self.slope * _logits(scores) + self.intercept)

    def within(self, max_fpr: float) -> OperatingPoint:
        """Returns the best validation threshold within a false-positive budget, and how it did there."""
        if not 0 <= max_fpr <= 1:
            raise InputError(f"A false-positive budget is a share from 0 to 1, not {max_fpr}. Write 5% as 0.05.")
        _, threshold, fp, tp = self.points[bisect_right(self.points, max_fpr, key=lambda point: point[0]) - 1]
        return OperatingPoint.of(threshold, [[self.safe - fp, fp], [self.vulnerable - tp, tp]])


def calibration_figures(probabilities: np.ndarray, vulnerable: np.ndarray, groups: int = 10) -> Figures:
    """Returns the Brier score and the expected calibration error. Groups are of about equal size, and keep ties."""
    edges = np.quantile(probabilities, np.arange(1, groups) / groups)
    errors = probabilities - vulnerable
    surplus = np.bincount(np.searchsorted(edges, probabilities), errors)
    mean, brier, ece = probabilities.mean(), (errors**2).mean(), np.abs(surplus).sum() / len(errors)
    return {"mean": float(mean), "brier": float(brier), "ece": float(ece)}


def _platt(counts: np.ndarray) -> tuple[float, float]:
    """Fits Platt scaling (1999), whose softened targets keep the slope finite where the classes do not overlap."""
    from scipy.optimize import minimize

    bins = np.flatnonzero(counts.any(axis=0))
    safe, vulnerable = counts[:, bins].astype(float)
    shares = (safe + vulnerable) / counts.sum()
    hits = (safe / (safe.sum() + 2) + vulnerable * (vulnerable.sum() + 1) / (vulnerable.sum() + 2)) / counts.sum()
    logits = _logits(LOWER_EDGES[bins])
    centre = shares @ logits
    spread = np.sqrt(shares @ (logits - centre) ** 2) if len(bins) > 1 else np.inf
    inputs = np.stack([(logits - centre) / spread, np.ones(len(bins))])

    def loss(line: np.ndarray) -> tuple[float, np.ndarray]:
        odds = line @ inputs
        return shares @ np.logaddexp(0, odds) - hits @ odds, inputs @ (shares * _sigmoid(odds) - hits)

    # The slope may not fall below zero: a probability never reverses the ranking.
    bounds, tight = [(0, None), (None, None)], {"ftol": 1e-14, "gtol": 1e-10}
    slope, level = minimize(loss, np.zeros(2), jac=True, method="L-BFGS-B", bounds=bounds, options=tight).x
    return float(slope / spread), float(level - slope * centre / spread)


def _points(curve: Curve) -> list[list[float]]:
    """Computes `curve.best_threshold("fpr", budget)` for every budget at once, and drops the repeats."""
    false, true = curve.false_positives, curve.true_positives
    last = np.searchsorted(false / curve.negatives, BUDGETS, side="right") - 1
    middle, budgets = np.unique((np.searchsorted(true, true[last]) + last) // 2, return_index=True)
    return np.stack([BUDGETS[budgets], curve.thresholds[middle], false[middle], true[middle]], axis=1).tolist()


def _logits(scores: np.ndarray) -> np.ndarray:
    """Returns log-odds, clipped to the range that the histogram resolves."""
    scores = np.asarray(scores, float)
    with np.errstate(divide="ignore"):
        return (np.log(scores) - np.log1p(-scores)).clip(-30, 30)


def _sigmoid(logits: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -logits))
