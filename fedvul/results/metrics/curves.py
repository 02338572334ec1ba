"""A curve measures how well scores rank, from the exact scores or from histograms that clients can sum."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

Goal = Literal["mcc", "f1", "acc", "fpr", "half"]

BINS = 32768
# Edges are spaced on asinh of the logit: fine near 0.5, where a young model puts every score, and still
# distinct near 0 and 1, where a confident one does. The middle edge is exactly 0.5.
_LOGITS = 0.02 * np.sinh(np.arange(-BINS // 2, BINS // 2) / (BINS // 2) * np.arcsinh(30 / 0.02))
LOWER_EDGES = np.concatenate([[0.0], 1 / (1 + np.exp(-_LOGITS[1:]))])


def histogram(scores: np.ndarray, vulnerable: np.ndarray) -> np.ndarray:
    """Counts probabilities in fixed bins: row 0 for safe functions, row 1 for vulnerable ones."""
    bins = np.searchsorted(LOWER_EDGES, scores, side="right") - 1
    return np.bincount(bins + BINS * vulnerable.astype(int), minlength=2 * BINS).reshape(2, BINS).astype(np.int32)


def pooled(counts: np.ndarray, least: int) -> np.ndarray:
    """Joins a histogram's neighbouring bins into groups of `least` functions or more, each put in its mean bin."""
    sizes, result = counts.sum(axis=0), np.zeros_like(counts)
    below, start, done = sizes.cumsum(), 0, 0
    while done < below[-1]:
        end = int(below.searchsorted(done + least)) + 1
        if end > len(sizes) or below[-1] - below[end - 1] < least:  # The rest is too small for a group of its own.
            end = len(sizes)
        centre = round(np.average(np.arange(start, end), weights=sizes[start:end]))
        result[:, centre] = counts[:, start:end].sum(axis=1)
        start, done = end, below[end - 1]
    return result


@dataclass(frozen=True)
class Curve:
    """A curve counts the functions that score at least each threshold, from "flag nothing" downward."""

    thresholds: np.ndarray
    true_positives: np.ndarray
    false_positives: np.ndarray

    @classmethod
    def of_scores(cls, scores: np.ndarray, vulnerable: np.ndarray) -> "Curve":
        values, bins = np.unique(scores, return_inverse=True)
        counts = np.bincount(bins + len(values) * vulnerable.astype(int), minlength=2 * len(values))
        return cls.of_histogram(counts.reshape(2, len(values)), values)

    @classmethod
    def of_histogram(cls, counts: np.ndarray, lower_edges: np.ndarray = LOWER_EDGES) -> "Curve":
        flagged = np.pad(counts[:, ::-1].astype(float), ((0, 0), (1, 0))).cumsum(axis=1)
        return cls(np.append(np.nextafter(1, 2), lower_edges[::-1]), flagged[1], flagged[0])

    @property
    def positives(self) -> float:
        return float(self.true_positives[-1])

    @property
    def negatives(self) -> float:
        return float(self.false_positives[-1])

    def roc_auc(self) -> float | None:
        if not (self.positives and self.negatives):
            return None
        heights = (self.true_positives[1:] + self.true_positives[:-1]) / 2
        return float(np.diff(self.false_positives) @ heights / (self.positives * self.negatives))

    def pr_auc(self) -> float | None:
        """Returns average precision, the step-wise area. Interpolating between the points would overstate it."""
        if not (self.positives and self.negatives):
            return None
        precision = self.true_positives / np.maximum(self.true_positives + self.false_positives, 1)
        return float(np.diff(self.true_positives) @ precision[1:] / self.positives)

    def miss_rate(self, max_fpr: float) -> float | None:
        """Returns the share of vulnerable functions missed within a false-positive budget."""
        if not (self.positives and self.negatives):
            return None
        return float(1 - self._within_budget(max_fpr).max() / self.positives)

    def confusion(self, threshold: float) -> np.ndarray:
        last = np.flatnonzero(self.thresholds >= threshold)[-1]
        tp, fp = self.true_positives[last], self.false_positives[last]
        return np.array([[self.negatives - fp, fp], [self.positives - tp, tp]], dtype=np.int64)

    def best_threshold(self, goal: Goal, max_fpr: float = 0.0) -> float:
        """Returns the threshold that serves `goal` best here, or 0.5 when the data cannot say."""
        if goal == "half" or not (self.positives and self.negatives):
            return 0.5
        quality = self._within_budget(max_fpr) if goal == "fpr" else self._quality(goal)
        first = int(quality.argmax())
        worse = np.flatnonzero(quality[first:] < quality[first])
        last = first + (worse[0] if len(worse) else len(quality) - first) - 1
        # It takes the middle of a plateau, so that new data is not judged on the very edge of one validation score.
        return float(self.thresholds[(first + last) // 2])

    def _within_budget(self, max_fpr: float) -> np.ndarray:
        return np.where(self.false_positives / self.negatives <= max_fpr, self.true_positives, -1)

    def _quality(self, goal: Goal) -> np.ndarray:
        tp, fp = self.true_positives, self.false_positives
        fn, tn = self.positives - tp, self.negatives - fp
        if goal == "f1":
            return 2 * tp / (2 * tp + fp + fn)
        if goal == "acc":
            return tp + tn
        return (tp * tn - fp * fn) / np.sqrt(np.maximum((tp + fp) * (tn + fn), 1))  # MCC, less a constant factor
