"""Classification tasks follow the `criterion.*` and `eval.*` keys."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch

from fedvul.core.fields import option, section
from fedvul.models.base import Output
from fedvul.models.batch import Batch, Examples
from fedvul.models.tasks.problem import Counts, Problem, Verdict
from fedvul.results.metrics.curves import Curve, Goal
from fedvul.results.metrics.figures import METRICS, Outcome, confusion_matrix, ratio


@dataclass(frozen=True)
class CriterionSettings:
    type: Literal["CrossEntropyLoss", "FocalLoss"] = option("CrossEntropyLoss", "The training loss.", per_client=True)
    class_weight: Literal["balanced", "none"] = option(
        "balanced",
        "`balanced` weighs a class by the inverse of its share of the federation's training data.",
        per_client=True,
    )
    gamma: float = option(2.0, "How strongly the focal loss discounts easy examples.", at_least=0, per_client=True)


@dataclass(frozen=True)
class EvalSettings:
    freq: int = option(1, "Validate every so many rounds, and after the last; 0 is after the last alone.", at_least=0)
    threshold: Goal = option(
        "mcc",
        "What a binary threshold is chosen for on validation; `fpr` keeps to max_fpr, and `half` is 0.5.",
        per_client=True,
    )
    max_fpr: float = option(
        0.05, "The false-positive budget of `eval.threshold fpr`.", at_least=0, at_most=1, per_client=True
    )
    metrics: tuple[str, ...] = option((), "Registered metrics to report beside the standard ones.", per_client=True)


@dataclass
class Classification(Problem):
    """This task tells classes apart by cross-entropy. Rounds are chosen by accuracy, and `f1` is the macro average."""

    criterion: CriterionSettings = section("criterion")  #: the `criterion.*` keys
    evaluation: EvalSettings = section("eval")  #: the `eval.*` keys

    def __post_init__(self) -> None:
        for name in self.evaluation.metrics:
            METRICS.get(name, "eval.metrics")

    def census(self, data: Examples) -> Counts:
        return {"classes": np.bincount(data.labels, minlength=len(self.classes))}

    def example_weights(self, labels: np.ndarray, census: Counts) -> np.ndarray:
        """Returns the class weights, whose mean over the training data is 1 so that the loss keeps its scale."""
        sizes = census["classes"]
        if self.criterion.class_weight == "none":
            return super().example_weights(labels, census)
        return (sizes.sum() / np.count_nonzero(sizes) / np.maximum(sizes[labels], 1)).astype(np.float32)

    def loss(self, output: Output, batch: Batch, census: Counts) -> torch.Tensor:
        loss = torch.nn.functional.cross_entropy(output.logits, batch.labels, reduction="none")
        if self.criterion.type == "FocalLoss":
            loss = loss * (-torch.expm1(-loss)).clamp(min=1e-12) ** self.criterion.gamma
        if self.criterion.class_weight == "none" and type(self).example_weights is Classification.example_weights:
            return loss
        weights = self.example_weights(batch.targets, census)
        return loss if (weights == 1).all() else loss * batch.tensor(weights)

    def tally(self, output: Output, data: Examples) -> Counts:
        return self._tally(output.logits, data.labels)

    def _tally(self, logits: torch.Tensor, labels: np.ndarray) -> Counts:
        loss = torch.nn.functional.cross_entropy(logits.double(), torch.from_numpy(labels), reduction="sum")
        return {
            "confusion": confusion_matrix(labels, logits.argmax(-1).numpy(), len(self.classes)),
            "loss": np.array([float(loss)]),
        }

    def blank_census(self) -> Counts:
        return {"classes": np.zeros(len(self.classes), np.int64)}

    def blank_tally(self) -> Counts:
        return self._tally(torch.zeros(0, len(self.classes)), np.zeros(0, np.int64))

    def examples_in(self, counts: Counts) -> int:
        return int(counts["confusion"].sum())

    def coarsened(self, counts: Counts, least: int) -> Counts:
        """Leaves out each class that has too few examples, and scales the loss so that its mean stays."""
        confusion = counts["confusion"] * (counts["confusion"].sum(axis=1, keepdims=True) >= least)
        if not confusion.any():
            return {}
        return counts | {"confusion": confusion, "loss": counts["loss"] * (confusion.sum() / self.examples_in(counts))}

    def judge(self, counts: Counts) -> Verdict:
        counts = counts or self.blank_tally()
        outcome = Outcome(counts["confusion"], Curve.of_scores(np.zeros(0), np.zeros(0, bool)), macro=True)
        found = {name: METRICS.get(name)().compute(outcome) for name in ("acc", "f1", *self.evaluation.metrics)}
        return Verdict(found["acc"], found | {"avg_loss": ratio(counts["loss"][0], self.examples_in(counts))}, None)

    def answers(self, output: Output) -> np.ndarray:
        return output.logits.argmax(-1).numpy()
