"""What the vulnerability tasks share. Class 0 is safe, and every other class is vulnerable."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch

from fedvul.core.fields import scratch, section
from fedvul.data.samples import Samples
from fedvul.metrics.curves import Curve, histogram
from fedvul.metrics.figures import METRICS, Figures, Outcome, confusion_matrix, figures, ratio
from fedvul.models.base import Output
from fedvul.models.batch import Batch
from fedvul.problems.settings import CriterionSettings, EvalSettings
from fedvul.trainer.examples import Examples
from fedvul.trainer.problem import Counts, Problem, Verdict

#: The label of a row that the task leaves out.
LEFT_OUT = -1


def vulnerability_scores(logits: torch.Tensor) -> np.ndarray:
    """The probability of any class but safe, in float64 so that confident scores stay distinct."""
    logits = logits.double()
    return (logits[:, 1:].logsumexp(-1) - logits[:, 0]).sigmoid().numpy()


@dataclass
class Detection(Problem):
    criterion: CriterionSettings = section("criterion")
    evaluation: EvalSettings = section("eval")
    classes: tuple[str, ...] = scratch(tuple)

    #: A thresholded task decides by the score; any other by the likeliest class, and averages over classes.
    thresholded: ClassVar[bool]

    def __post_init__(self) -> None:
        for name in self.evaluation.metrics:
            METRICS.get(name, "eval.metrics")

    def find_classes(self, samples: Samples) -> tuple[str, ...]:
        raise NotImplementedError

    def agreed_classes(self) -> tuple[str, ...]:
        """The classes that the config alone decides, for sites and a server that cannot see each other's data."""
        return self.find_classes(Samples.of([]))

    def labels(self, samples: Samples) -> np.ndarray:
        """Each row's index into `classes`, or LEFT_OUT."""
        raise NotImplementedError

    def census(self, data: Examples) -> Counts:
        return {"classes": np.bincount(data.labels, minlength=len(self.classes))}

    def example_weights(self, labels: np.ndarray, census: Counts) -> np.ndarray:
        """Their mean over the training data is 1, so they do not change the scale of the loss."""
        sizes = census["classes"]
        if self.criterion.class_weight == "none":
            return super().example_weights(labels, census)
        return (sizes.sum() / np.count_nonzero(sizes) / np.maximum(sizes[labels], 1)).astype(np.float32)

    def loss(self, output: Output, batch: Batch, census: Counts) -> torch.Tensor:
        loss = torch.nn.functional.cross_entropy(output.logits, batch.labels, reduction="none")
        if self.criterion.type == "FocalLoss":
            loss = loss * (-torch.expm1(-loss)).clamp(min=1e-12) ** self.criterion.gamma
        return loss * batch.tensor(self.example_weights(batch.targets, census))

    def tally(self, output: Output, data: Examples) -> Counts:
        return self._tally(output.logits, data.labels)

    def _tally(self, logits: torch.Tensor, labels: np.ndarray) -> Counts:
        loss = torch.nn.functional.cross_entropy(logits.double(), torch.from_numpy(labels), reduction="sum")
        return {
            "scores": histogram(vulnerability_scores(logits), labels > 0),
            "confusion": confusion_matrix(labels, logits.argmax(-1).numpy(), len(self.classes)),
            "loss": np.array([float(loss)]),
        }

    def blank_census(self) -> Counts:
        return {"classes": np.zeros(len(self.classes), np.int64)}

    def blank_tally(self) -> Counts:
        nobody = np.zeros(0, np.int64)
        return self._tally(torch.zeros(0, len(self.classes)), nobody)

    def judge(self, counts: Counts) -> Verdict:
        if not counts:
            return Verdict(None, {}, 0.5 if self.thresholded else None)
        threshold = None
        if self.thresholded:
            curve = Curve.of_histogram(counts["scores"])
            threshold = curve.best_threshold(self.evaluation.threshold, self.evaluation.max_fpr)
        loss = ratio(counts["loss"][0], counts["confusion"].sum())
        found = self.counted_figures(counts, threshold) | {"avg_loss": loss}
        merit = found["roc_auc" if self.thresholded else "f1"]
        # Validation data of one class has no ROC-AUC in any round, so its rounds are compared by loss.
        return Verdict(-(loss or 0.0) if merit is None else merit, found, threshold)

    def counted_figures(self, counts: Counts, threshold: float | None) -> Figures:
        curve = Curve.of_histogram(counts["scores"])
        found = self._figures(counts["confusion"] if threshold is None else curve.confusion(threshold), curve)
        del found["vd_s"]  # it turns on single scores in the tail, which a histogram does not resolve
        return found

    def baselines(self, sizes: np.ndarray) -> dict[str, Figures]:
        """What answering one class scores on classes of these sizes; among CWEs, "vulnerable" is the commonest."""
        answers = {"always_vulnerable": 1 + int(sizes[1:].argmax()), "always_safe": 0}
        flat = Curve.of_histogram(np.array([[sizes[0]], [sizes[1:].sum()]]), np.zeros(1))
        columns = np.eye(len(sizes), dtype=np.int64)
        return {name: self._figures(np.outer(sizes, columns[answer]), flat) for name, answer in answers.items()}

    def predictions(self, logits: torch.Tensor, threshold: float | None) -> np.ndarray:
        if threshold is None:
            return logits.argmax(-1).numpy()
        return (vulnerability_scores(logits) >= threshold).astype(np.int64)

    def exact_figures(self, labels: np.ndarray, predictions: np.ndarray, scores: np.ndarray) -> Figures:
        confusion = confusion_matrix(labels, predictions, len(self.classes))
        return self._figures(confusion, Curve.of_scores(scores, labels > 0))

    def _figures(self, confusion: np.ndarray, curve: Curve) -> Figures:
        return figures(Outcome(confusion, curve, macro=not self.thresholded), self.evaluation.metrics)
