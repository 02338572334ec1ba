"""What the trainer and the round protocol need to know of the thing being learned."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from fedvul.core.errors import InputError
from fedvul.core.fields import scratch, section
from fedvul.core.plugins import Plugin, Registry
from fedvul.data.samples import Samples
from fedvul.models.base import ModelSettings, Output
from fedvul.models.batch import Batch, Examples
from fedvul.models.tasks.assessment import Assessment
from fedvul.results.metrics.figures import Figures

#: Named arrays that mean the same when several clients' are added up.
Counts = dict[str, np.ndarray]


def add_counts(left: Counts, right: Counts) -> Counts:
    return left | {name: left[name] + value if name in left else value for name, value in right.items()}


class Verdict(NamedTuple):
    merit: float | None  # picks the round; higher is better, and None means that there was no data
    figures: dict[str, float | None]
    threshold: float | None
    calibration: dict[str, Any] | None = None  # as JSON, to be exported with the threshold


@dataclass
class Problem(Plugin):
    _: KW_ONLY
    model: ModelSettings = section("model")
    classes: tuple[str, ...] = scratch(tuple)  # a name for each output of the network

    def agreed_classes(self) -> tuple[str, ...]:
        """The classes that the config alone decides, for sites and a server that cannot see each other's data."""
        if not self.model.out_channels:
            raise InputError(f"data.task {self.name}: the sites must agree on model.out_channels beforehand. Set it.")
        return tuple(map(str, range(self.model.out_channels)))

    def labels_of(self, samples: Samples) -> np.ndarray:
        """Returns what this task predicts for each row."""
        return samples.targets()

    def knows(self, labels: np.ndarray) -> np.ndarray:
        """Returns a mask of the rows that this task does not leave out."""
        return np.ones(len(labels), bool)

    def assessment_of(self, samples: Samples, data: Examples, output: Output, threshold: float | None) -> Assessment:
        """Returns exact results, from the network's output on `data`."""
        return Assessment(self, samples, data, output)

    def census(self, data: Examples) -> Counts:
        """What the loss needs to know of the training data, such as class sizes. Whole numbers count examples."""
        return {}

    def example_weights(self, labels: np.ndarray, census: Counts) -> np.ndarray:
        return np.ones(len(labels), np.float32)

    def loss(self, output: Output, batch: Batch, census: Counts) -> torch.Tensor:
        """One value an example."""
        raise NotImplementedError

    def tally(self, output: Output, data: Examples) -> Counts:
        """What a client reveals of a model's results on its data."""
        raise NotImplementedError

    def blank_census(self) -> Counts:
        """Zeros in the form of a census. A client's must have these names, shapes and dtypes."""
        return {}

    def blank_tally(self) -> Counts:
        """Likewise, for a tally."""
        return {}

    def examples_in(self, counts: Counts) -> int:
        return int(counts["total"].sum())

    def judge(self, counts: Counts) -> Verdict:
        """`counts` is a sum of tallies, or empty when nobody has data."""
        raise NotImplementedError

    def counted_figures(self, counts: Counts, threshold: float | None) -> Figures:
        """The figures of a model whose threshold, if it has one, is already chosen."""
        return self.judge(counts).figures

    def counted_baselines(self, counts: Counts) -> dict[str, Figures]:
        """What answering without a model would score on the same data, by the answer's name."""
        return {}

    def answers(self, output: Output) -> Sequence[Any] | np.ndarray:
        """For predictions.parquet: one value an example."""
        return output.logits[:, 0].numpy()


PROBLEMS = Registry[Problem]("task", "fedvul.models.tasks")
register_problem = PROBLEMS.register
