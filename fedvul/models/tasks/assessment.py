"""A model's exact results on labelled functions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from fedvul.data.samples import Samples
from fedvul.models.base import Output
from fedvul.models.batch import Examples
from fedvul.models.tasks.detection import Detection
from fedvul.models.tasks.problem import Problem
from fedvul.results.metrics.breakdowns import detection_by_cwe, first_cwe, pair_outcomes
from fedvul.results.metrics.fairness import gap, spread
from fedvul.results.metrics.figures import Figures


@dataclass(frozen=True)
class Assessment:
    problem: Detection
    samples: Samples
    labels: np.ndarray
    predictions: np.ndarray
    scores: np.ndarray

    def figures(self, rows: np.ndarray | slice = slice(None)) -> Figures:
        return self.problem.exact_figures(self.labels[rows], self.predictions[rows], self.scores[rows])

    def baselines(self) -> dict[str, Figures]:
        return self.problem.baselines(np.bincount(self.labels, minlength=len(self.problem.classes)))

    def breakdowns(self) -> dict[str, Any]:
        vulnerable = self.labels > 0
        cwes = [first_cwe(cwes) for cwes in self.samples.table["cwes"].filter(vulnerable).to_pylist()]
        return {
            "per_cwe": detection_by_cwe(cwes, (self.predictions == self.labels)[vulnerable]),
            "pairs": pair_outcomes(self.samples.table["pair"].to_pylist(), vulnerable, self.predictions > 0),
        }

    def collapse(self) -> str | None:
        """A warning when every function gets the same answer."""
        if len(self.predictions) < 2 or len(np.unique(self.predictions)) > 1:
            return None
        return (
            f"The model predicts one class, {self.problem.classes[self.predictions[0]]}, for all "
            f"{len(self.predictions):,} functions. Train longer, or try another train.optimizer.lr or eval.threshold."
        )

    def table(self) -> pa.Table:
        names = np.array(self.problem.classes)
        columns = {"id": self.samples.table["id"], "label": self.labels, "prediction": self.predictions}
        return pa.table(columns | {"predicted_class": names[self.predictions], "score": self.scores})


@dataclass(frozen=True)
class CountedAssessment:
    """The same for any other problem, whose tallies are exact."""

    problem: Problem
    data: Examples
    output: Output
    ids: np.ndarray  # of every row that `data` could hold: its place in the data set

    @property
    def labels(self) -> np.ndarray:
        return self.data.labels

    def figures(self, rows: np.ndarray | slice = slice(None)) -> Figures:
        rows = np.arange(len(self.data))[rows]
        output = Output(*(part[rows] for part in self.output))
        counts = self.problem.tally(output, self.data.take(rows)) if len(rows) else self.problem.blank_tally()
        return self.problem.counted_figures(counts, None)

    def baselines(self) -> dict[str, Figures]:
        return {}

    def breakdowns(self) -> dict[str, Any]:
        return {"per_cwe": {}, "pairs": None}

    def collapse(self) -> None:
        return None

    def table(self) -> pa.Table:
        answers = self.problem.answers(self.output) if len(self.data) else []
        return pa.table({"id": self.ids[self.data.rows], "label": self.labels.tolist(), "prediction": answers})


def joined(parts: Sequence[Any], rows: Sequence[np.ndarray], samples: Samples, problem: Any) -> Any:
    """One assessment, in the order of `samples`, out of several models' assessments of their own `rows` of it."""
    everyone = np.concatenate(rows)
    order = everyone.argsort()
    if isinstance(parts[0], CountedAssessment):
        logits = torch.cat([part.output.logits for part in parts if len(part.data)])[order]
        data = replace(parts[0].data, rows=everyone[order])
        return CountedAssessment(problem, data, Output(logits, logits), parts[0].ids)
    columns = zip(*((part.labels, part.predictions, part.scores) for part in parts), strict=True)
    held = samples.where(np.isin(np.arange(len(samples)), everyone))
    return Assessment(problem, held, *(np.concatenate(column)[order] for column in columns))


def fairness(clients: list[Figures], sizes: list[int]) -> dict[str, Figures]:
    return {name: spread(name, [client[name] for client in clients], sizes) for name in clients[0]}


def unseen_gap(
    assessment: Assessment | CountedAssessment, rows: Mapping[int, np.ndarray], unseen: set[int]
) -> dict[str, Figures]:
    """Pooled figures on the test rows of the clients that trained and of those held out, and their difference."""
    seen, held_out = (
        assessment.figures(np.concatenate([rows[client] for client in rows if (client in unseen) == wanted]))
        for wanted in (False, True)
    )
    return {"seen": seen, "unseen": held_out, "gap": gap(seen, held_out)}
