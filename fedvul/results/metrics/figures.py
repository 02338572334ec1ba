"""Each reported figure is a metric plug-in. It follows from counts, and is None where it is undefined."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from fedvul.core.plugins import Plugin, Registry
from fedvul.results.metrics.curves import Curve

Figures = dict[str, float | None]


@dataclass(frozen=True)
class Outcome:
    confusion: np.ndarray  # [true class, predicted class]; class 0 is safe
    curve: Curve  # vulnerable against safe
    macro: bool = False  # whether precision, recall and F1 are averaged over the classes

    @property
    def actual(self) -> np.ndarray:
        return self.confusion.sum(axis=1).astype(float)

    @property
    def predicted(self) -> np.ndarray:
        return self.confusion.sum(axis=0).astype(float)

    def hits_over(self, totals: np.ndarray) -> float | None:
        """Divides the vulnerable class's hits by its total, or averages that ratio over the classes that occur."""
        hits = self.confusion.diagonal()
        if not self.macro:
            return ratio(hits[1], totals[1])
        occurring = self.actual + self.predicted > 0
        return ratio((hits[totals > 0] / totals[totals > 0]).sum(), occurring.sum())


def confusion_matrix(labels: np.ndarray, predictions: np.ndarray, classes: int) -> np.ndarray:
    cells = labels.astype(int) * classes + predictions.astype(int)
    return np.bincount(cells, minlength=classes**2).reshape(classes, classes)


def ratio(numerator: float, denominator: float) -> float | None:
    return float(numerator / denominator) if denominator else None


@dataclass
class Metric(Plugin):
    def compute(self, outcome: Outcome) -> float | None:
        raise NotImplementedError


METRICS = Registry[Metric]("metric", __name__)
register_metric = METRICS.register
STANDARD = ("acc", "precision", "recall", "f1", "mcc", "roc_auc", "pr_auc", "vd_s")


def figures(outcome: Outcome, extra: Iterable[str] = ()) -> Figures:
    return {name: METRICS.get(name, "eval.metrics")().compute(outcome) for name in (*STANDARD, *extra)}


@register_metric("acc")
class Accuracy(Metric):
    """The share of functions given their true class."""

    def compute(self, outcome: Outcome) -> float | None:
        return ratio(outcome.confusion.trace(), outcome.confusion.sum())


@register_metric("precision")
class Precision(Metric):
    """Of the vulnerable class, or the macro average over CWEs and safe."""

    def compute(self, outcome: Outcome) -> float | None:
        return outcome.hits_over(outcome.predicted)


@register_metric("recall")
class Recall(Metric):
    """Of the vulnerable class, or the macro average over CWEs and safe."""

    def compute(self, outcome: Outcome) -> float | None:
        return outcome.hits_over(outcome.actual)


@register_metric("f1")
class F1(Metric):
    """Of the vulnerable class, or the macro average over CWEs and safe."""

    def compute(self, outcome: Outcome) -> float | None:
        return outcome.hits_over((outcome.actual + outcome.predicted) / 2)


@register_metric("mcc")
class Matthews(Metric):
    """Matthews correlation: 0 is chance, whatever the class balance."""

    def compute(self, outcome: Outcome) -> float | None:
        actual, predicted = outcome.actual, outcome.predicted
        total = actual.sum()
        variances = (total**2 - actual @ actual) * (total**2 - predicted @ predicted)
        return ratio(outcome.confusion.trace() * total - actual @ predicted, np.sqrt(variances))


@register_metric("roc_auc")
class RocAuc(Metric):
    """The chance that a vulnerable function outscores a safe one."""

    def compute(self, outcome: Outcome) -> float | None:
        return outcome.curve.roc_auc()


@register_metric("pr_auc")
class PrAuc(Metric):
    """Average precision of vulnerable against safe."""

    def compute(self, outcome: Outcome) -> float | None:
        return outcome.curve.pr_auc()


@register_metric("vd_s")
class VulnerabilityDetectionScore(Metric):
    """PrimeVul's VD-S: the miss rate at 0.5% false positives. Lower is better."""

    def compute(self, outcome: Outcome) -> float | None:
        return outcome.curve.miss_rate(0.005)
