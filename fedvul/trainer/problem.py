"""What the trainer and the round protocol need to know of the thing being learned."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from fedvul.core.registry import Plugin, Registry
from fedvul.models.base import Output
from fedvul.models.batch import Batch
from fedvul.trainer.examples import Examples

#: Named arrays that mean the same when several clients' are added up.
Counts = dict[str, np.ndarray]


def add_counts(left: Counts, right: Counts) -> Counts:
    return left | {name: left[name] + value if name in left else value for name, value in right.items()}


class Verdict(NamedTuple):
    merit: float | None  # picks the round; higher is better, and None means that there was no data
    figures: dict[str, float | None]
    threshold: float | None


@dataclass
class Problem(Plugin):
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

    def judge(self, counts: Counts) -> Verdict:
        raise NotImplementedError


PROBLEMS = Registry[Problem]("task", "fedvul.problems")
register_problem = PROBLEMS.register
